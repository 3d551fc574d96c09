"""Named tokens, logging in, and TLS."""

import contextlib
import http.client
import json
import re
import ssl
import threading
from urllib.parse import urlsplit

import pytest
import trustme
from websockets.exceptions import ConnectionClosed, InvalidStatus

from support.daemon import RpcError, of
from support.model_server import Say


def holder(home, name, *options):
    made = home.run("token", "create", name, *options)
    assert made.returncode == 0, made.stderr
    return home.connect(made.stdout.strip())


def forbidden(client, method, **params):
    try:
        client.call(method, **params)
    except RpcError as error:
        return error.code == "forbidden"
    return False


def test_a_token_reaches_only_what_it_was_made_for(home, server):
    server.script = lambda seen: Say("Secret plans.")
    owner, schema = home.serve(), json.loads(home.run("schema").stdout)
    mine, other = owner.create(home.workspace), owner.create(home.workspace)
    watcher, guest = holder(home, "watcher"), holder(home, "guest", "--control", "--session", mine[:8])
    owner.turn(other), owner.turn(mine)
    for method, about in schema["methods"].items():
        fields = schema["$defs"][about["params"]["$ref"].rpartition("/")[2]]
        samples = {"allow": True, "access": "watch", "planning": True, "action": "pause"}
        params = {name: samples.get(name, "x") for name in fields["required"]}
        if "session" in fields["properties"]:
            params["session"] = other
            assert forbidden(guest, method, **params), method
        elif about["needs"] in ("manage", "owner") or method == "daemon/status":
            assert forbidden(guest, method, **params), method
        assert forbidden(watcher, method, **params) == (about["needs"] != "watch"), method
    assert [it["session"] for it in guest.call("session/list")["sessions"]] == [mine]
    assert {it["session"] for it in guest.call("session/search", query="secret")["hits"]} == {mine}
    assert {it["key"] for it in guest.call("daemon/usage", by="session")["lines"]} == {mine}
    guest.call("list/watch")
    owner.turn(other), owner.turn(mine)
    while mine not in guest.listed:
        guest.receive()
    assert list(guest.listed) == [mine]
    assert forbidden(guest, "session/configure", session=mine, permission="full-access")
    assert not forbidden(guest, "session/configure", session=mine, permission="read-only")
    assert forbidden(holder(home, "all", "--control"), "token/create", name="mine", access="control")


def test_the_log_says_who_did_what_and_revoking_closes_connections(home, server):
    server.script = [
        Say(calls=[("bash", {"command": "true", "escalate": "Please."})]),
        Say("Hm", hold=threading.Event()),
    ]
    owner = home.serve()
    session = owner.create(home.workspace)
    tokens = {name: owner.call("token/create", name=name, access="control")["token"] for name in ("ann", "bo", "cy")}
    ann, bo, cy = map(home.connect, tokens.values())
    ann.call("session/prompt", session=session, text="Go.")
    bo.call("approval/answer", session=session, approval=owner.until(session, "approval/asked")["approval"], allow=True)
    owner.until(session, "step/start", 2)
    cy.call("session/cancel", session=session)
    events = owner.read(session)
    assert [of(events, it)[0]["by"] for it in ("inbox/add", "approval/answered", "turn/cancel")] == list(tokens)
    assert not any(it in (home.path / "tokens.json").read_text() for it in tokens.values())
    owner.call("token/revoke", name="ann")
    with contextlib.suppress(ConnectionClosed):
        ann.send("session/prompt", session=session, text="Too late.")
    assert home.run("token", "revoke", "bo").returncode == 0
    for client in (ann, bo):
        with pytest.raises(ConnectionClosed) as closed:
            client.receive()
        assert closed.value.rcvd.code == 4401
    assert len(of(cy.read(session), "inbox/add")) == 1
    assert "Traceback" not in home.errors.read_text()
    home.restart()
    with pytest.raises(InvalidStatus, match="401"):
        home.connect(tokens["ann"])
    assert home.connect(tokens["cy"]).call("daemon/options")["token"]["name"] == "cy"
    assert [it.split()[0] for it in home.run("token", "list").stdout.splitlines()] == ["cy"]
    assert [home.run("token", "create", it).returncode for it in ("cy", "owner", "a b")] == [2, 2, 2]


def get(home, target, **headers):
    connection = http.client.HTTPConnection(urlsplit(home.notice()["url"]).netloc, timeout=10)
    connection.request("GET", target, headers=headers)
    response = connection.getresponse()
    connection.close()
    return response


def test_the_printed_link_logs_in_and_does_not_hold_the_token(home):
    home.serve().call("session/list")
    link = urlsplit(re.search(r"Console: (\S+)", home.errors.read_text())[1])
    assert home.notice()["token"] not in home.errors.read_text()
    response = get(home, f"{link.path}?{link.query}")
    cookie, *terms = response.headers["set-cookie"].split("; ")
    path = "/ws/" + response.headers["location"].removeprefix("/#at=")
    assert {f"Path={path}", "HttpOnly", "SameSite=Strict"} <= set(terms)
    assert (get(home, path, Cookie=cookie).status, get(home, path).status) == (426, 401)
    later = re.sub(r"=\d", "=9", link.query)
    assert [get(home, f"/login?{it}").headers["location"] for it in (later, "code=1-a")] == ["/#expired"] * 2
    assert "default-src 'none'" in get(home, "/").headers["content-security-policy"]
    assert get(home, "/static/../__init__.py").status == 404


def test_tls_is_served_and_a_renewed_certificate_is_taken_up(home, tmp_path):
    def issue():
        (authority := trustme.CA()).configure_trust(context := ssl.create_default_context())
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
        issued.private_key_pem.write_to_path(tmp_path / "key.pem")
        return context

    home.tls = issue()
    session = home.serve("--cert", "../cert.pem", "--key", "../key.pem").create(home.workspace)
    assert home.notice()["url"].startswith("wss://127.0.0.1:")
    with pytest.raises((OSError, http.client.HTTPException)):
        get(home, "/healthz")
    home.tls = issue()
    assert home.connect().call("session/get", session=session)["head"] == 1
    assert home.run("cancel", session).stdout == "No turn was running.\n"
    remote = {"CALLBOARD_URL": home.notice()["url"], "CALLBOARD_TOKEN": home.notice()["token"]}
    assert "certificate verify failed" in home.run("cancel", session, env=remote).stderr
    assert "Traceback" not in home.errors.read_text()


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (["--host", "0.0.0.0"], "in the clear"),
        (["--cert", "none.pem"], "No such file"),
        (["--host", "box"], "IP address"),
    ],
)
def test_an_unsafe_or_broken_listener_is_refused(home, options, why):
    done = home.run("serve", "--port", "0", *options)
    assert done.returncode == 2 and why in done.stderr


def test_behind_a_proxy_any_name_is_served_but_only_to_its_own_https_origin(home):
    home.patch("[rows.websocket.config]\nmax_connections = 12")
    home.serve("--behind-proxy", "--public-url", "https://agents.example/")
    assert home.run("link").stdout.startswith("https://agents.example/login?code=")
    public = {"Host": "agents.example", "Authorization": f"Bearer {home.notice()['token']}"}
    origins = ("https://agents.example", "http://agents.example", "https://other.example")
    assert [get(home, "/ws", **public, Origin=it).status for it in origins] == [426, 403, 403]
    assert get(home, "/login", **public).headers["set-cookie"].endswith("; Secure")
    with pytest.raises(InvalidStatus, match="503"):
        for _ in range(12):
            home.connect()
