import socket
import threading

import httpx
import pytest
import trio

from callboard.actors.plugins.models import link
from callboard.actors.plugins.models.endpoint import proxy_for
from callboard.actors.plugins.models.sockets import PIECE
from support.model_conversation import open_conversation
from support.model_readings import Reading
from support.model_server import Say
from support.model_streams import delta


async def test_http_chunks_that_arrive_together_are_one_chunk(server, tmp_path, provider):
    server.script = [Say(calls=[("read", {"path": "a" * 20})], reasoning="two halves")]
    async with open_conversation(server, tmp_path, provider) as talk:
        reading = await talk.ask("go")
    assert (len(reading.chunks("reasoning")), len(reading.chunks("tool-call"))) == (1, 1)


async def test_text_is_emitted_as_it_comes_and_a_cancel_hangs_up(server, tmp_path, provider):
    class Cancelling(Reading):
        async def emit(self, item):
            await super().emit(item)
            if self.text:
                scope.cancel()

    server.script = [Say("so far", hold=threading.Event()), Say("next")]
    async with open_conversation(server, tmp_path, provider) as talk:
        with trio.CancelScope() as scope:
            await talk.ask("go", reading := Cancelling())
        assert reading.text == "so far"
        assert await trio.to_thread.run_sync(server.requests[0].hung_up.wait, 10)
        assert (await talk.ask("again")).text == "next"


async def test_an_error_from_emit_comes_out_as_itself(server, tmp_path):
    class Full(Reading):
        async def emit(self, item):
            raise OSError("disk full")

    server.script = [Say("so far", hold=threading.Event())]
    async with open_conversation(server, tmp_path) as talk:
        with pytest.raises(OSError, match="disk full"):
            await talk.ask("go", Full())


async def test_silence_is_a_timeout(server, tmp_path):
    server.script = [Say(hold=threading.Event())]
    async with open_conversation(server, tmp_path, idle_timeout_s=0.05) as talk:
        assert (await talk.ask("go")).code == "TIMEOUT"


async def test_a_reply_may_outlast_the_idle_deadline_while_anything_arrives(server, tmp_path):
    server.script = [Say(chunks=[""] * 60 + ["late"], gap=0.01)]
    async with open_conversation(server, tmp_path, idle_timeout_s=0.5) as talk:
        assert (await talk.ask("go")).text == "late"


async def test_a_body_held_open_after_its_terminator_does_not_hang(server, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "LINGER_S", 0.01)
    server.script = [Say(raw=delta(content="hi") + b"data: [DONE]\n", hold=threading.Event()), Say("next")]
    async with open_conversation(server, tmp_path) as talk:
        assert (await talk.ask("go")).code is None
        assert (await talk.ask("again")).text == "next"


async def test_a_cut_fails_only_a_reply_that_had_not_finished(server, tmp_path, provider):
    server.script = [Say("half", cut=True), Say(raw=delta("stop", content="whole"), cut=True)]
    async with open_conversation(server, tmp_path, provider) as talk:
        cut = await talk.ask("go")
        talk.use("openai/scripted")
        whole = await talk.ask()
    assert (cut.text, cut.code, whole.text, whole.code) == ("half", "NETWORK", "whole", None)


@pytest.mark.parametrize("size", [1, PIECE])
async def test_a_connection_closed_as_it_is_reused_is_no_failure(server, tmp_path, size):
    def reply(seen):
        if seen.connection == 1 and len(seen.user_texts) == 2:
            raise ConnectionResetError
        return Say("ok")

    server.script = reply
    async with open_conversation(server, tmp_path) as talk:
        assert [(await talk.ask(text * size)).text for text in ("one", "two")] == ["ok", "ok"]
        server.drop_connections()
        assert (await talk.ask("three")).text == "ok"
    assert server.requests[-1].user_texts == ["one" * size, "two" * size, "three"]


async def test_a_refused_connection_names_the_address(server, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        async with open_conversation(server, tmp_path, base_url=f"http://{address}") as talk:
            failure = (await talk.ask("go")).outcome
    assert failure.code == "NETWORK"
    assert address in failure.message and "refused" in failure.message


async def test_an_error_is_one_short_line_without_the_key(server, tmp_path):
    body = f"Bad key\n\x1b[2J{server.key}" + "x" * 200_000
    server.script = [Say(status=429, error_body=body, headers={"Retry-After": "3"}, hold=threading.Event())]
    async with open_conversation(server, tmp_path) as talk:
        failure = (await talk.ask("go")).outcome
    assert (failure.code, failure.retry_after_s) == ("RATE_LIMIT", 3)
    assert failure.message.startswith("HTTP 429: Bad key [2J[redacted]x") and len(failure.message) < 700


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (b"<html>\n<title>Sign in</title></html>", "MALFORMED", "web page: Sign in"),
        (b'{\n"choices": []\n}', "MALFORMED", "plain JSON"),
        (b'{"error": {"message": "Insufficient Balance"}}', "QUOTA", "Insufficient Balance"),
        (b"", "NETWORK", "ended before"),
    ],
)
async def test_a_200_that_is_no_stream_says_what_it_is(server, tmp_path, body, code, words):
    server.script = [Say(raw=body)]
    async with open_conversation(server, tmp_path) as talk:
        failure = (await talk.ask("go")).outcome
    assert failure.code == code and words in failure.message


async def test_a_redirect_is_not_followed(server, tmp_path):
    server.script = [Say(status=307, headers={"location": f"{server.url}/elsewhere"})]
    async with open_conversation(server, tmp_path) as talk:
        failure = (await talk.ask("go")).outcome
    assert (failure.code, len(server.requests)) == ("BAD_REQUEST", 1)
    assert "/elsewhere" in failure.message


async def test_no_cookie_or_other_header_is_added(server, tmp_path):
    server.script = [Say("a", headers={"set-cookie": "a=b"}), Say("b")]
    async with open_conversation(server, tmp_path, headers={"X-Team": "blue"}) as talk:
        await talk.ask("one")
        await talk.ask("two")
    expected = "accept accept-encoding authorization content-length content-type host user-agent x-team"
    assert " ".join(sorted(server.requests[-1].headers)) == expected


async def test_a_proxy_carries_the_request(server, tmp_path):
    server.expect_refusals = True
    variables = {"HTTP_PROXY": server.url, "DEEPSEEK_BASE_URL": "http://model.invalid/v1/"}
    async with open_conversation(server, tmp_path, variables=variables) as talk:
        await talk.ask("go")
    assert server.requests[0].dialect == "http://model.invalid/v1/chat/completions"


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://api.example", True),
        ("https://a.inside.example", False),
        ("https://10.1.2.3", False),
        ("https://localhost:8000", False),
        ("https://127.0.0.2", False),
        ("https://[::1]:8000", False),
        ("http://api.example", False),
    ],
)
def test_which_urls_go_through_the_proxy(url, proxied):
    variables = {"HTTPS_PROXY": "proxy.example:3128", "no_proxy": ".inside.example, 10.0.0.0/8"}
    assert proxy_for(httpx.URL(url), variables) == ("http://proxy.example:3128" if proxied else None)
