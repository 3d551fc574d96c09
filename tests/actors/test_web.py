"""`web_fetch`, against a server of our own on loopback and a stand-in resolver. No name leads anywhere else."""

import contextlib
import gzip
import http.server
import ipaddress
import socket
import ssl
import threading

import pytest
import trio
import trustme

from callboard.actors.plugins.policies import rules
from callboard.actors.plugins.tools import fetching, webpage
from callboard.supervisor.refusal import Refused
from support.model_script import Say
from support.runtime import running

PAGE = """<html><head><title>Café</title><meta charset="latin-1"><style>p {}</style></head><body><nav>Menu</nav>
<h1>Top</h1><script>alert(1)</script><p>See <a href="next">snake_case</a>.</p><pre>a  b</pre></body></html>"""
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PUBLIC, PRIVATE = "127.0.0.1", "127.0.0.2"


class Resolver(trio.abc.HostnameResolver):
    def __init__(self):
        self.fickle = [PUBLIC, PRIVATE]

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        names = {b"docs.test": PUBLIC, b"other.test": PUBLIC, b"inside.test": PRIVATE}
        if not (address := self.fickle.pop(0) if host == b"fickle.test" else names.get(host)):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0))]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(f"{self.server.server_address[0]} {self.headers['host'].split(':')[0]}")
        path, _, target = self.path.partition("?")
        status, headers, body = {
            "/page": (200, {"content-type": "text/html"}, PAGE.encode("latin-1")),
            "/to": (302, {"location": target}, b""),
            "/round": (302, {"location": "/round"}, b""),
            "/bomb": (200, {"content-encoding": "gzip"}, gzip.compress(b"a" * 5_000_000 * (path == "/bomb"), 1)),
            "/image": (200, {"content-type": "image/png"}, PNG),
            "/forbidden": (403, {"content-type": "image/png"}, PNG),
            "/slow": (200, {"content-length": "99"}, b"a"),
        }.get(path, (404, {}, b"Not here."))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)
            self.rfile.read(path == "/slow")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(address, port=0, seen=None, tls=None):
    with http.server.ThreadingHTTPServer((address, port), Site) as site:
        site.seen, site.socket = (
            [] if seen is None else seen,
            tls.wrap_socket(site.socket, True) if tls else site.socket,
        )
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        try:
            yield site
        finally:
            site.shutdown()


@pytest.fixture
async def site(monkeypatch):
    """One address of loopback stands for the public internet, and the next for a private network."""
    trio.socket.set_custom_hostname_resolver(Resolver())
    monkeypatch.setattr(fetching, "is_public", lambda address: str(address) == PUBLIC)
    with serving(PUBLIC) as public, serving(PRIVATE, public.server_port, public.seen):
        yield public


async def fetch(tmp_path, server, urls, port, timeout_s=30, **rules):
    server.script = [Say(calls=[("web_fetch", {"url": it.replace("PORT", str(port))}) for it in urls]), Say("So.")]
    rows = {"permissions": {"config": rules}, "tool-web": {"config": {"timeout_s": timeout_s, "max_bytes": 100_000}}}
    async with running(tmp_path, server, rows=rows) as app:
        await app.turn(session := await app.create(permission="full-access"))
        return [it["text"].replace(str(port), "PORT") for it in app.of(session, "tool/result")]


async def test_a_page_is_readable_text_within_limits(tmp_path, server, site):
    expected = {
        "to?/page": "http://docs.test:PORT/page\n\nCafé\n\n# Top\n\n"
        "See [snake_case](http://docs.test:PORT/next).\n\n```\na  b\n```",
        "bomb": "of 100,000 characters.]\n\n[Only its first 100,000 bytes were fetched.]",
        "image": "image/png, which cannot be read as text.",
        "forbidden": "answered 403.",
        "round": "more than 10 times.",
        "none": "answered 404.\nNot here.",
        "to?file:///etc/passwd": "without a user's name",
    }
    urls = [f"http://docs.test:PORT/{it}" for it in expected]
    found = await fetch(tmp_path, server, urls, site.server_port, allow=["web_fetch(docs.test)"])
    assert [text[-len(end) :] for text, end in zip(found, expected.values(), strict=True)] == list(expected.values())
    [slow] = await fetch(tmp_path, server, ["http://docs.test:PORT/slow"], site.server_port, 0.2, allow=["web_fetch"])
    assert slow.endswith("within 0.2 s.")


async def test_reading_on_does_not_fetch_again_but_starting_over_does(tmp_path, server, site):
    url = f"http://docs.test:{site.server_port}/bomb"
    server.script = [*(Say(calls=[("web_fetch", {"url": url, "offset": it})]) for it in (0, 40_000, 0)), Say("So.")]
    async with running(tmp_path, server, rows={"permissions": {"config": {"allow": ["web_fetch"]}}}) as app:
        await app.turn(session := await app.create())
        assert "offset=80000, of 3,000,000" in app.of(session, "tool/result")[1]["text"] and len(site.seen) == 2


async def test_nobody_is_asked_about_a_private_address_in_vain(tmp_path, server, site):
    named = {PRIVATE: PRIVATE, "127.2": PRIVATE, f"[::ffff:{PRIVATE}]": PRIVATE, "LocalHost.": "localhost"}
    found = await fetch(tmp_path, server, [f"http://{it}:PORT/" for it in named], site.server_port)
    assert all(f"web_fetch({it}:PORT)" in text for it, text in zip(named.values(), found, strict=True))
    server.script = [Say(calls=[("web_fetch", {"url": f"http://{PRIVATE}:{site.server_port}/page"})]), Say("So.")]
    config = {"ask": ["web_fetch"], "allow": [f"web_fetch({PRIVATE})"]}
    async with running(tmp_path, server, rows={"permissions": {"config": config}}) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.sessions.answer(session, (await app.until(session, "approval/asked"))["approval"], True)
        assert "# Top" in (await app.until(session, "tool/result"))["text"]


async def test_a_private_address_is_refused_however_it_is_reached_unless_a_rule_names_it(tmp_path, server, site):
    direct = [f"http://{host}:PORT/page" for host in ("inside.test", PRIVATE, f"[::ffff:{PRIVATE}]")]
    urls = [*direct, *(f"http://docs.test:PORT/to?{it}" for it in direct), "http://fickle.test:PORT/to?/page"]
    found = await fetch(
        tmp_path, server, urls, site.server_port, allow=["web_fetch", "web_fetch(*)", "web_fetch(inside.test)"]
    )
    assert all(f"private address {PRIVATE}" in it for it in found) and not any(PRIVATE in it for it in site.seen)
    found = await fetch(
        tmp_path, server, urls[3:5], site.server_port, allow=["web_fetch(*.test)", f"web_fetch({PRIVATE})"]
    )
    assert all("# Top" in it for it in found) and f"{PRIVATE} inside.test" in site.seen


async def test_each_host_needs_approval_also_after_a_redirect(tmp_path, server, site):
    docs, other = (f"http://{it}.test:{site.server_port}" for it in ("docs", "other"))
    urls = (f"{docs}/page", f"{docs.upper()}/to?{other}/page", f"{other}/page")
    server.script = [*(Say(calls=[("web_fetch", {"url": it})]) for it in urls), Say("So.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(permission="full-access"), "Go.")
        asked = await app.until(session, "approval/asked")
        assert asked["preview"] == urls[0] and not site.seen
        await app.sessions.answer(session, asked["approval"], True, remember=True)
        asked = await app.until(session, "approval/asked", 2)
        assert asked["preview"] == urls[2] and "on another host" in app.of(session, "tool/result")[1]["text"]
        assert site.seen == [f"{PUBLIC} docs.test"] * 2


async def test_a_certificate_is_checked_against_the_name(tmp_path, server, site, monkeypatch):
    authority, theirs, ours = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("docs.test").configure_cert(theirs)
    authority.configure_trust(ours)
    monkeypatch.setattr(fetching, "_tls", lambda: ours)
    with serving(PUBLIC, tls=theirs) as secure:
        urls = ["docs.test:PORT/page", "https://other.test:PORT/page"]
        good, bad = await fetch(tmp_path, server, urls, secure.server_port, allow=["web_fetch"])
    assert "# Top" in good and "not valid for 'other.test'" in bad and len(secure.seen) == 1


def read(body, kind="text/html", charset=None, packing="", limit=100_000):
    return webpage.read(body, "http://docs.test/a/b", kind, charset, packing, limit)


@pytest.mark.parametrize("kind", ["text/html", "text/plain", "application/octet-stream", ""])
def test_text_is_decoded_as_browsers_do(kind):
    assert read("Größe ".encode() + b"\xff", kind, "utf-8") == ("Größe \ufffd", "")
    assert read("“a” €5".encode("cp1252"), kind, "iso-8859-1") == ("“a” €5", "")
    assert read("朱镕基".encode("gbk"), kind, "gb2312") == ("朱镕基", "")
    assert read("é".encode("utf-16"), kind, "latin1") == read("é".encode(), kind, "bogus") == ("é", "")
    for charset in "utf-8", None:
        assert read("日本語".encode(), kind, charset, limit=8) == ("日本", "Only its first 8 bytes were fetched.")


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<head><title>T</title><body><h1>Top</h1><p>a<p>b", "T\n\n# Top\n\na\n\nb"),
        ("<ul><li>a<li>b</ul><table><tr><th>x<th>y<tr><td>1<td>2", "- a\n- b\n\n| x | y |\n| --- | --- |\n| 1 | 2 |"),
        ('<base href="/v2/"><a href="http://[b">b</a> <a href=x>x</a>', "[b](http://[b) [x](http://docs.test/v2/x)"),
        ('<base href="http://[b"><a href=x>x</a>', "[x](http://docs.test/a/x)"),
        ("10<sup>3</sup> H<sub>2</sub>O <img alt=Plan src=a.png>", "10^3^ H~2~O Plan"),
        ("<pre>a\n\n\n  b</pre>", "```\na\n\n\n  b\n```"),
        ("<table><td>1<td><pre>a\n\n  b</pre>", "1\n\n```\na\n\n  b\n```"),
        (
            "<table class=a><td colspan=2 style=b>x<tr><td>1<td>2",
            '<table><tbody><tr><td colspan="2">x</td></tr><tr><td>1</td><td>2</td></tr></tbody></table>',
        ),
        pytest.param("<div>" * 5000 + "deep", "deep", id="deep"),
    ],
)
def test_html_becomes_markdown(html, text):
    assert read(html.encode()) == (text, "")


def test_what_is_not_declared_as_text_is_judged_by_its_bytes():
    assert read(b"echo <b>", "application/x-sh") == ("echo <b>", "")
    assert read(b"<!DOCTYPE html><p>a", "") == ("a", "")
    assert read(PNG, "") == (None, "It is binary data, which cannot be read as text.")
    assert read(b"%PDF-1.4", "application/pdf")[0] is None


def test_what_is_missing_is_noted():
    packed = gzip.compress(b"one ") + gzip.compress(b"two")
    assert read(packed, packing="gzip") == ("one two", "")
    assert read(packed[:-12], packing="gzip") == (
        "one",
        "Its gzip data is cut short or damaged, so text may be missing.",
    )
    text, note = read(b"<base href=/%s/>" % (b"a" * 200) + b"<a href=x>x</a>" * 50, limit=1000)
    assert (len(text), note) == (4000, "Only its first 4,000 characters were kept.")


@pytest.mark.parametrize(
    ("pattern", "url"),
    [
        ("LocalHost", "http://localhost.:81/"),
        ("*.Docs.Test.", "https://a.docs.test/"),
        ("*.BÜCHER.test", "https://a.bücher.test/"),
        ("xn--bcher-kva.test", "https://Bücher.test/"),
        ("docs.test:443", "https://docs.test/"),
        ("docs.test:*", "http://docs.test/"),
        ("[0:0::1]:81", "http://[::1]:81/"),
        ("[FD00:*", "http://[fd00:0::1]/"),
        ("127.0.0.2", "http://0x7f.2/"),
    ],
)
def test_a_rule_matches_its_host_in_any_spelling(pattern, url):
    rule = [rules.Rule.parse(f"web_fetch({pattern})")]
    subject, other = (rules.host("web_fetch", fetching.Fetch(it).url) for it in (url, "other.test"))
    assert subject.caught_by(rule) and subject.allowed_by(rule)
    assert not other.caught_by(rule) and not other.allowed_by(rule)


@pytest.mark.parametrize(
    ("pattern", "meant"),
    [
        ("http://localhost:81/*", "localhost:81"),
        ("localhost:81/small", "localhost:81"),
        ("domain:localhost", "localhost"),
        (".docs.test", "*.docs.test"),
        ("::1", "[::1]"),
        ("10.0.0.0/16", "10.0.*"),
        *((it, "example.com") for it in ("10.0.3", "1.2.3.456", "a.test:70000", "a.test, b.test", "bü*.test")),
    ],
)
def test_a_rule_that_can_never_match_is_refused_with_the_right_form(pattern, meant):
    with pytest.raises(Refused) as refusal:
        rules.Rule.parse(f"web_fetch({pattern})")
    assert f'"web_fetch({meant})"' in str(refusal.value)


def test_which_addresses_are_public():
    private = "0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.0.9 172.16.0.1 192.168.0.1 224.0.0.1 :: ::1 ::7f00:1"
    private += " fc00::1 fe80::1 fec0::1 ff02::1 64:ff9b::a00:1 2002:7f00:1::"
    assert not [it for it in private.split() if fetching.is_public(ipaddress.ip_address(it))]
    assert all(fetching.is_public(ipaddress.ip_address(it)) for it in ("1.2.3.4", "2a00::1", "64:ff9b::102:304"))
