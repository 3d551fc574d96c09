"""`callboard serve`, through another websocket library."""

import http.client
import json
import socket
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed

from support.daemon import RpcError, of
from support.model_server import Say

UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
UPGRADE["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ=="


def test_only_a_client_with_the_token_and_our_own_host_and_origin_gets_in(home):
    client = home.serve()
    own, token = urlsplit(home.notice()["url"]).netloc, home.notice()["token"]
    bearer = {"Authorization": f"Bearer {token}"}

    def status(headers, path="/ws"):
        connection = http.client.HTTPConnection(own, timeout=10)
        connection.request("GET", path, headers=headers)
        found = connection.getresponse().status
        connection.close()
        return found

    assert (home.path / "daemon.json").stat().st_mode & 0o777 == 0o600
    assert status({}, "/healthz") == 200
    assert status({}, "/elsewhere") == 404
    assert status(bearer) == 426
    assert status(UPGRADE) == status(UPGRADE | {"Authorization": "Bearer wrong"}) == 401
    assert status(UPGRADE, f"/ws?token={token}") == 401
    for foreign in ({"Origin": "https://example.com"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert status(UPGRADE | bearer | foreign) == 403
    for host in ("example.com", "127.0.0.1.example.com", "\xff"):
        assert status(UPGRADE | bearer | {"Host": host}) == 403
    assert status(UPGRADE | bearer) == 101
    assert status(UPGRADE | {"Cookie": f"a=b; callboard_token={token}", "Origin": f"http://{own}"}) == 101
    with socket.create_connection(own.split(":")) as raw:
        raw.sendall(b"\x16\x03\x01 nonsense\r\n\r\n")
        assert raw.recv(100).startswith(b"HTTP/1.1 400")
    assert client.call("session/list") == {"sessions": [], "next": None}


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def test_a_bad_request_gets_a_clear_error_and_the_connection_goes_on(home):
    client = home.serve()
    session = client.create(home.workspace)
    client.until(session, "session/settings")
    for frame, number, message in [
        ("{", -32700, "not valid JSON"),
        ("[" * 100_000, -32700, "not valid JSON"),
        (b"{}", -32600, "text frames"),
        ("[]", -32600, "one object"),
        ('{"id": 1, "method": "session/list"}', -32600, '"jsonrpc": "2.0"'),
        (request("session/lst"), -32601, "did you mean 'session/list'"),
        (request("session/create"), -32602, "cwd: required"),
        (request("session/list", limit=0), -32602, "'limit' must be >= 1"),
        (request("session/prompt", session=session, text=7), -32602, "text: expected a string, not 7"),
        (request("session/prompt", session=session, text=""), -32602, "empty"),
        (request("session/prompt", session=session, text="x" * 4_000_001), -32602, "the limit is 4,000,000"),
        (request("session/prompt", session=session, text="a", mode="now"), -32602, "one of queue, steer, inject"),
        (
            request("session/prompt", session=session, text="a", images=[{"media_type": "image/png", "data": "AAAA"}]),
            -32602,
            "not a PNG",
        ),
        (request("session/prompt", session="\ud83d", text="a"), -32001, "no session"),
        (request("session/cancel", session="nope"), -32001, "no session"),
        (request("session/watch", session=session, after=99), -32003, "Reload"),
        (request("session/read", session=session, after=1, after_time=1.5), -32003, "Reload"),
        (request("session/read", session=session, after=2**63), -32602, "after"),
        (request("approval/answer", session=session, approval="x", allow=True), -32001, "No approval"),
    ]:
        client.socket.send(frame)
        error = client.receive()["error"]
        assert error["code"] == number, error
        assert message in error["message"]
    assert client.call("session/read", session=session, after=0)["head"] == 1
    assert "Traceback" not in home.errors.read_text()


def test_an_oversized_or_broken_frame_closes_only_its_own_connection(home):
    bystander = home.serve()
    for send, code in [
        (lambda ws: ws.send("x" * (17 << 20)), 1009),
        (lambda ws: ws.send(b"\xff", text=True), 1007),
        (lambda ws: ws.socket.sendall(b"\x8f\x80abcd"), 1002),
    ]:
        ws = home.connect().socket
        with pytest.raises(ConnectionClosed) as closed:
            send(ws)
            ws.recv(20)
        assert closed.value.rcvd.code == code
        assert closed.value.rcvd.reason
    assert bystander.call("session/list")["sessions"] == []


def test_a_turn_goes_on_with_no_client_and_a_cursor_resumes_at_every_event(home, server):
    server.script = [
        Say(chunks=list("abc"), gap=0.01, calls=[("glob", {"pattern": "*"})]),
        Say(chunks=list("def"), gap=0.01),
    ]
    unbroken, sender = home.serve(), home.connect()
    session = unbroken.create(home.workspace)
    sender.call("session/prompt", session=session, text="Go.")
    sender.close()
    pieced = []
    while not of(pieced, "turn/end"):
        client = home.connect()
        cursor = {"after": len(pieced), "after_time": pieced[-1]["time"]} if pieced else {"after": 0}
        client.call("session/watch", session=session, **cursor)
        pieced.append(client.receive()["params"]["events"][0])
        client.close()
    unbroken.until(session, "turn/end")
    assert pieced == unbroken.events[session] == unbroken.read(session)
    assert unbroken.call("session/read", session=session, after=2, limit=3)["events"] == pieced[2:5]


def test_requests_sent_without_waiting_keep_their_order(home, server):
    server.script = lambda seen: Say("Yes.", hold=threading.Event())
    client = home.serve()
    session = client.create(home.workspace)
    sent = [client.send("session/prompt", session=session, text=str(n // 2), key=str(n // 2)) for n in range(60)]
    hit = client.call("session/cancel", session=session)
    ids = [client.reply(it)["input"] for it in sent]
    assert ids[::2] == ids[1::2]
    events = client.read(session)
    ran = [it["input"] for it in of(events, "user/message")]
    assert ran + [it["input"] for it in hit["withdrawn"]] == ids[::2]


def test_watching_from_now_unwatching_and_paging_the_list(home, server):
    server.script = [Say("One."), Say("Two.")]
    client, late = home.serve(), home.connect()
    sessions = [client.create(home.workspace) for _ in range(5)]
    head = late.call("session/watch", session=sessions[0])["head"]
    late.turn(sessions[0])
    assert late.events[sessions[0]][0]["seq"] == head + 1
    late.call("session/unwatch", session=sessions[0])
    client.until(sessions[0], "turn/end")
    client.turn(sessions[0])
    page = late.call("session/list", limit=3)
    assert len(of(late.events[sessions[0]], "turn/end")) == 1
    rest = late.call("session/list", before=page["next"])
    assert ([it["session"] for it in page["sessions"] + rest["sessions"]], rest["next"]) == (sessions[::-1], None)


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def test_a_stalled_watcher_costs_little_slows_nobody_and_catches_up(home, server):
    server.script = lambda seen: Say(chunks=["x" * 500] * 25_000)
    keen, stalled = home.serve(), [home.connect(max_queue=1) for _ in range(20)]
    session = keen.create(home.workspace)
    for client in stalled:
        client.send("session/watch", session=session, after=0)
    before = resident_mb(home.daemon.pid)
    assert keen.turn(session)["reason"] == "completed"  # over 12 MB of events for each watcher
    assert resident_mb(home.daemon.pid) - before < 100
    stalled[0].until(session, "turn/end")
    assert stalled[0].events[session] == keen.events[session]
    for client in stalled:
        client.socket.socket.shutdown(socket.SHUT_RDWR)


def test_a_second_daemon_and_a_taken_port_are_refused_by_name(home):
    client = home.serve()
    second = home.run("serve", "--port", "0")
    assert second.returncode == 1
    assert f"pid {home.daemon.pid}) already serves {home.path}" in second.stderr
    assert home.notice()["pid"] == home.daemon.pid
    port = urlsplit(home.notice()["url"]).port
    third = home.run("serve", "--port", port, env={"CALLBOARD_HOME": str(home.path) + "2"})
    assert (third.returncode, f"Cannot listen on port {port}" in third.stderr) == (2, True)
    with pytest.raises(RpcError, match="no session"):
        client.call("session/read", session="x", after=0)
