"""One fetch. Each hop is put to the policies, and goes to the very address that was checked."""

import functools
import ipaddress
import os
import socket
import ssl
import sys
from collections.abc import AsyncIterable, Mapping
from pathlib import Path
from typing import cast

import attrs
import httpx
import orjson
import trio

from callboard.actors.plugins.models.endpoint import proxy_for
from callboard.actors.plugins.models.failures import cause
from callboard.actors.plugins.policies.rules import plain_host
from callboard.actors.plugins.tools.web import Config, Fetch, Kept, Page
from callboard.actors.plugins.world.core.variables import without_secrets
from callboard.actors.seams.tools import PRE_EXECUTE, Allow, Ask, Call, Deny, Verdict
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused

REDIRECTS = 10
PAGE = 40_000
"""Characters."""
KEPT, KEPT_S = 4, 600
"""How many long pages are kept to read on in, and for how long."""
_HEADERS = {
    "User-Agent": "Callboard",
    "Accept": "text/markdown, text/html, text/*, */*;q=0.5",
    "Accept-Encoding": "gzip",
}
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.sixtofour or (ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None)
        if inner or address.is_site_local or int(address) < 1 << 32:
            return bool(inner and is_public(inner))
    return address.is_global and not address.is_multicast


def written_private(url: str) -> str | None:
    """Why it is refused unless a rule names it, if that shows without looking a name up."""
    parsed = httpx.URL(url)
    if (host := plain_host(parsed.raw_host.decode()).strip("[]")) != "localhost":
        try:
            if is_public(ipaddress.ip_address(host)):
                return None
        except ValueError:
            return None
    return _private(parsed, host)


def _private(url: httpx.URL, address: str) -> str:
    rule = f"web_fetch({url.copy_with(host=address).netloc.decode()})"
    return f"{url.host} is at the private address {address}. Only the rule {rule} in `allow` permits that."


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Fetching:
    def __init__(self, config: Config, variables: Mapping[str, str], hooks: Hooks, call: Call) -> None:
        self._config, self._variables, self._hooks, self._call = config, variables, hooks, call

    async def page(self, kept: Kept) -> str:
        key, start = (self._call.agent.summary.session, self._call.args.url), max(self._call.args.offset, 0)
        page = kept.pop(key, None)
        if not (page and start and trio.current_time() < page.fetched + KEPT_S):
            page = await self._fetch(httpx.URL(self._call.args.url))
        if len(page.text) > PAGE:
            kept[key] = page
            for old in list(kept)[:-KEPT]:
                del kept[old]
        end = start + PAGE
        more = f"Read on with offset={end}, of {len(page.text):,} characters." * (len(page.text) > end)
        notes = [f"[{it}]" for it in (more, page.note) if it]
        return "\n\n".join([page.url, page.text[start:end] or "(There is no text.)", *notes])

    async def _fetch(self, url: httpx.URL) -> Page:
        with trio.move_on_after(self._config.timeout_s) as deadline:
            try:
                url, response, body = await self._follow(url)
            except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
                why = str(error) if isinstance(error, ValueError) else cause(error)
                raise Refused("failed", f"{url} could not be fetched: {why or type(error).__name__}") from None
            text, note = await self._read(url, response, body)
        if deadline.cancelled_caught:
            raise Refused("failed", f"{url} was not fetched within {self._config.timeout_s:g} s.")
        if not response.is_success:
            raise Refused("failed", f"{url} answered {response.status_code}.\n{(text or '')[:2000]}".strip())
        if text is None:
            raise Refused("failed", note)
        return Page(str(url), text, note, trio.current_time())

    async def _read(self, url: httpx.URL, response: httpx.Response, body: bytes) -> tuple[str | None, str]:
        about = {
            "url": str(url),
            "kind": response.headers.get("content-type", "").partition(";")[0].strip().lower(),
            "charset": response.charset_encoding,
            "packing": response.headers.get("content-encoding", "").lower(),
            "limit": self._config.max_bytes,
        }
        done = await trio.run_process(
            [sys.executable, "-P", Path(__file__).with_name("webpage.py")],
            stdin=orjson.dumps(about) + b"\n" + body,
            env=without_secrets(os.environ, ()),  # it parses a stranger's page
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        if done.returncode:
            why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
            return None, f"{url} could not be turned into text: {why}"
        text, note = orjson.loads(done.stdout)
        return text, note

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
            raise Refused("denied", _private(url, str(private)))
        return open_to_us

    async def _is_named(self, url: httpx.URL, address: Address) -> bool:
        written = plain_host(url.raw_host.decode()).strip("[]")
        host = written if written == "localhost" and address.is_loopback else str(address)
        verdict = await self._judge(url.copy_with(host=host))
        answered = isinstance(verdict, Ask) and host == written  # or it would not have come this far
        return not isinstance(verdict, Deny) and verdict.unconfined and (isinstance(verdict, Allow) or answered)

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
        body = bytearray()
        with trio.CancelScope() as enough:  # not by `break`, which would leave generators to be cleaned up late
            async for data in cast(AsyncIterable[bytes], response.stream):
                body += data[: self._config.max_bytes + 1 - len(body)]
                if len(body) > self._config.max_bytes:
                    enough.cancel()
        return bytes(body)
