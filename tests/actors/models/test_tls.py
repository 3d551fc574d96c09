"""HTTPS, directly and through a proxy, with a relay that ends TLS in front of the scripted server."""

import contextlib
import ssl
from functools import partial

import pytest
import trio
import trustme

from callboard.actors.plugins.models import endpoint
from support.model_conversation import open_conversation
from support.model_server import Say
from support.runtime import running


async def relay(server, authority, trail, stream):
    async def pump(source, sink):
        async for data in source:
            await sink.send_all(data)
        nursery.cancel_scope.cancel()

    if await stream.socket.recv(7, trio.socket.MSG_PEEK) == b"CONNECT":
        trail.append((await stream.receive_some()).decode())
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
    else:
        trail.append("direct")
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    secure = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
    with contextlib.suppress(ExceptionGroup):
        plain = await trio.open_tcp_stream("127.0.0.1", int(server.url.rpartition(":")[2]))
        async with plain, trio.open_nursery() as nursery:
            nursery.start_soon(pump, secure, plain)
            nursery.start_soon(pump, plain, secure)


@pytest.mark.parametrize(("proxied", "trusted"), [(False, True), (True, True), (False, False)])
async def test_https(tmp_path, server, nursery, monkeypatch, proxied, trusted):
    authority, trail = trustme.CA(), []
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "roots.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    monkeypatch.setattr(endpoint, "_tls", endpoint._tls.__wrapped__)
    [listener] = await nursery.start(
        partial(trio.serve_tcp, partial(relay, server, authority, trail), 0, host="127.0.0.1")
    )
    address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
    env = {
        "DEEPSEEK_BASE_URL": f"https://{'model.test' if proxied else address}/deepseek",
        "HTTPS_PROXY": f"me:pw@{address}",
    }
    server.script = [Say(chunks=list("secure"), gap=0.002), Say("again")]
    async with running(tmp_path, server, env=env, rows={"retry": {"disabled": True}}) as app:
        ended = await app.turn(session := await app.create())
        if not trusted:
            assert "certificate verify failed" in ended["error"]["message"]
            assert not server.requests
            return
        await app.turn(session)
        assert [it["text"] for it in app.of(session, "assistant/message")] == ["secure", "again"]
    [only] = trail
    assert only.startswith("CONNECT model.test:443 ") and "Basic bWU6cHc=" in only if proxied else only == "direct"


async def test_a_long_request_hears_an_early_refusal(tmp_path, server, nursery, monkeypatch):
    async def refuse(stream):
        async with trio.SSLStream(stream, tls, server_side=True, https_compatible=True) as secure:
            await secure.receive_some()
            await secure.send_all(b"HTTP/1.1 401 No\r\ncontent-length: 2\r\n\r\n{}")

    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "roots.pem")
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    monkeypatch.setattr(endpoint, "_tls", endpoint._tls.__wrapped__)
    [listener] = await nursery.start(partial(trio.serve_tcp, refuse, 0, host="127.0.0.1"))
    url = f"https://127.0.0.1:{listener.socket.getsockname()[1]}"
    async with open_conversation(server, tmp_path, base_url=url) as talk:
        assert (await talk.ask("x" * 20_000_000)).code == "AUTH"
