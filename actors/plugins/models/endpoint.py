"""Where requests go, and the way there."""

import functools
import ipaddress
import ssl
import urllib.request
from collections.abc import Mapping

import attrs
import httpcore
import httpx

from callboard.actors.plugins.models.sockets import BeforeWait, Transport
from callboard.supervisor.refusal import Refused


@attrs.frozen
class Endpoint:
    url: httpx.URL
    proxy: httpx.URL | None = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.field(repr=False)
    key: str | None = attrs.field(repr=False)

    @property
    def name(self) -> str:
        """For messages. The rest of a URL can hold secrets."""
        return self.url.netloc.decode() + (f" (through {self.proxy.netloc.decode()})" if self.proxy else "")

    @functools.cached_property
    def head(self) -> httpx.Headers:
        return httpx.Headers({"host": self.url.netloc.decode(), **self.headers})

    def open(self, before_wait: BeforeWait) -> Transport:
        """Below httpx's client there are no cookies, no redirects and no reading of the environment."""
        proxy = None
        if self.proxy:
            parsed, tls = httpx.Proxy(self.proxy), _tls(trusting=True) if self.proxy.scheme == "https" else None
            proxy = httpcore.Proxy(str(parsed.url), parsed.raw_auth, ssl_context=tls)
        return Transport(_tls(trusting=self.url.scheme == "https"), proxy, before_wait)


@functools.cache
def _tls(*, trusting: bool) -> ssl.SSLContext:
    """Loading the roots of trust takes 40 ms, and httpx would do it for each transport, even for plain HTTP."""
    try:
        return httpx.create_ssl_context() if trusting else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    except OSError as error:
        reason = f"the trusted certificates cannot be loaded ({error}). Check SSL_CERT_FILE."
    raise httpx.ConnectError(reason)


def parse_url(text: str, source: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            url.raw_host.decode().encode("idna")  # as the resolver will
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise Refused("config", f"{source} must be a URL that begins with http:// or https://.")


def proxy_for(url: httpx.URL, variables: Mapping[str, str]) -> httpx.URL | None:
    def setting(name: str) -> str:
        return (variables.get(name.lower()) or variables.get(name) or "").strip()

    name = next((name for name in (f"{url.scheme.upper()}_PROXY", "ALL_PROXY") if setting(name)), None)
    if not name or _within(url.host, ["127.0.0.0/8", "::1", "0.0.0.0"]) or f".{url.host}".endswith(".localhost"):
        return None
    exempt = setting("NO_PROXY")
    by_name = urllib.request.proxy_bypass_environment(url.netloc.decode(), {"no": exempt})  # type: ignore[attr-defined]
    if by_name or _within(url.host, exempt.split(",")):
        return None
    return parse_url(setting(name) if "://" in setting(name) else f"http://{setting(name)}", name)


def _within(host: str, networks: list[str]) -> bool:
    for network in networks:
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
        except ValueError:
            continue
    return False
