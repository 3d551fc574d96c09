"""One fetch. Each hop is put to the policies, and goes to the very address that was checked."""

import functools
import ipaddress
import re
import socket
import ssl
import zlib
from collections.abc import AsyncIterable, Mapping
from typing import cast

import attrs
import bs4
import httpx
import markdownify
import trio

from callboard.actors.plugins.models.endpoint import proxy_for
from callboard.actors.plugins.tools.web import Config, Fetch
from callboard.actors.seams.tools import PRE_EXECUTE, Allow, Call, Deny, Verdict
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused

REDIRECTS = 10
PAGE = 40_000
"""Characters."""
_HEADERS = {
    "User-Agent": "Callboard",
    "Accept": "text/markdown, text/html, text/*, */*;q=0.5",
    "Accept-Encoding": "gzip",
}
_TEXT = re.compile(r"text/.*|.*(json|xml|javascript|yaml|toml)|")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_UNREAD = ["script", "style", "noscript", "template", "svg", "iframe", "nav", "head"]
Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.sixtofour or (ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None)
        if inner or address.is_site_local or int(address) < 1 << 32:
            return bool(inner and is_public(inner))
    return address.is_global and not address.is_multicast


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Fetching:
    def __init__(self, config: Config, variables: Mapping[str, str], hooks: Hooks, call: Call) -> None:
        self._config, self._variables, self._hooks, self._call = config, variables, hooks, call

    async def page(self) -> str:
        url, start = httpx.URL(self._call.args.url), max(self._call.args.offset, 0)
        with trio.move_on_after(self._config.timeout_s) as deadline:
            try:
                url, response, body = await self._follow(url)
            except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, zlib.error) as error:
                raise Refused("failed", f"{url} could not be fetched: {str(error) or type(error).__name__}") from None
            text = await trio.to_thread.run_sync(
                _readable, url, response, body[: self._config.max_bytes], abandon_on_cancel=True
            )
        if deadline.cancelled_caught:
            raise Refused("failed", f"{url} was not fetched within {self._config.timeout_s:g} s.")
        if not response.is_success:
            raise Refused("failed", f"{url} answered {response.status_code}.\n{text[:2000]}")
        notes = [f"[Read on with offset={start + PAGE}, of {len(text):,} characters.]"] * (len(text) > start + PAGE)
        notes += [f"[Only its first {self._config.max_bytes:,} bytes were fetched.]"] * (
            len(body) > self._config.max_bytes
        )
        return "\n\n".join([str(url), text[start : start + PAGE] or "(There is no text.)", *notes])

    async def _follow(self, url: httpx.URL) -> tuple[httpx.URL, httpx.Response, bytes]:
        allowed = {url.netloc}
        for _ in range(REDIRECTS + 1):
            if url.netloc not in allowed and not isinstance(verdict := await self._judge(url), Allow):
                advice = verdict.reason if isinstance(verdict, Deny) else "Fetch that, and the user is asked."
                raise Refused("denied", f"It redirects to {url}, on another host. {advice}")
            response, body = await self._get(url)
            if not response.has_redirect_location:
                return url, response, body
            url = httpx.URL(Fetch(str(url.join(response.headers["location"]))).url)
        raise Refused("failed", f"It redirects more than {REDIRECTS} times.")

    async def _judge(self, url: httpx.URL) -> Verdict:
        async def allow(_: Call) -> Allow:
            return Allow()

        return await self._hooks.waterfall(PRE_EXECUTE, attrs.evolve(self._call, args=Fetch(str(url))), allow)

    async def _addresses(self, url: httpx.URL, proxied: bool) -> list[str]:
        try:
            found = await trio.socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if not proxied:
                raise
            return []  # where only the proxy can look names up
        addresses = [ipaddress.ip_address(it[4][0]) for it in found]
        addresses = list(dict.fromkeys(getattr(it, "ipv4_mapped", None) or it for it in addresses))
        open_to_us = [str(it) for it in addresses if is_public(it) or await self._is_named(url, it)]
        if not open_to_us or (proxied and len(open_to_us) < len(addresses)):
            private = next(it for it in addresses if str(it) not in open_to_us)
            rule = f"web_fetch({url.copy_with(host=str(private)).netloc.decode()})"
            raise Refused(
                "denied", f"{url.host} is at the private address {private}. Only the rule {rule} allows that."
            )
        return open_to_us

    async def _is_named(self, url: httpx.URL, address: Address) -> bool:
        host = url.host if url.host == "localhost" and address.is_loopback else str(address)
        return await self._judge(url.copy_with(host=host)) == Allow(unconfined=True)

    async def _get(self, url: httpx.URL) -> tuple[httpx.Response, bytes]:
        proxy, failure = proxy_for(url, self._variables), None
        addresses = await self._addresses(url, bool(proxy))
        async with httpx.AsyncHTTPTransport(_tls(), proxy=proxy) as transport:
            for target in [url] if proxy else [url.copy_with(host=it) for it in addresses]:
                more = {"sni_hostname": url.raw_host.decode(), "timeout": {"connect": self._config.timeout_s / 3}}
                request = httpx.Request(
                    "GET", target, headers=_HEADERS | {"Host": url.netloc.decode()}, extensions=more
                )
                try:
                    response = await transport.handle_async_request(request)
                except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                    failure = error
                else:
                    return response, b"" if response.has_redirect_location else await self._body(response)
        raise failure or AssertionError

    async def _body(self, response: httpx.Response) -> bytes:
        kind, packing = _kind(response), response.headers.get("content-encoding", "identity").lower()
        if not _TEXT.fullmatch(kind) or packing not in ("identity", "gzip"):
            raise Refused(
                "failed", f"It is {kind if packing == 'identity' else packing}, which cannot be read as text."
            )
        body, unpacker = bytearray(), zlib.decompressobj(31)
        with trio.CancelScope() as enough:  # not by `break`, which would leave generators to be cleaned up late
            async for data in cast(AsyncIterable[bytes], response.stream):
                if (room := self._config.max_bytes + 1 - len(body)) > 0:
                    body += unpacker.decompress(data, room) if packing == "gzip" else data[:room]
                if len(body) > self._config.max_bytes:
                    enough.cancel()
        return bytes(body)


def _kind(response: httpx.Response) -> str:
    return str(response.headers.get("content-type", "").partition(";")[0].strip().lower())


def _readable(url: httpx.URL, response: httpx.Response, body: bytes) -> str:
    html = "html" in _kind(response)
    text = (
        bs4.UnicodeDammit(
            body, [*filter(None, [response.charset_encoding])], is_html=html, user_encodings=["utf-8"]
        ).unicode_markup
        or ""
    )
    if not html:
        return text
    page = bs4.BeautifulSoup(text, "html.parser")
    title = page.title.get_text(strip=True) if page.title else ""
    for tag in page.find_all(_UNREAD):
        tag.decompose()
    for link in page.find_all("a", href=True):
        try:
            link["href"] = str(url.join(str(link["href"])))
        except httpx.InvalidURL:
            del link["href"]
    try:
        text = markdownify.MarkdownConverter(
            heading_style="ATX", strip=["img"], escape_underscores=False, escape_asterisks=False
        ).convert_soup(page)
    except RecursionError:
        text = page.get_text("\n")
    return re.sub(r"\n\s*\n", "\n\n", f"{title}\n\n{text}").strip()
