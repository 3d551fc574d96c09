import http.server
import json
import signal
import sys
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from callboard.supervisor.refusal import Refused
from support.model_server import Say
from support.runtime import running, soon

MODULE = "callboard.actors.plugins.integrations.tracing"


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.raw += body
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.services.add(about(resource.resource)["service.name"])
            self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as made:
        made.spans, made.raw, made.services, made.status = [], b"", set(), 200
        made.url = f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.shutdown()


def rows(collector, **config):
    return {"traces": {"plugin": f"{MODULE}:tracing", "config": {"endpoint": f"{collector.url}/v1/traces", **config}}}


def about(span):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


def outline(spans, parent=b""):
    children = sorted((it for it in spans if it.parent_span_id == parent), key=lambda it: it.start_time_unix_nano)
    return [(it.name, about(it).get("error.type"), *outline(spans, it.span_id)) for it in children]


def named(collector, name):
    return [about(it) for it in collector.spans if it.name == name]


async def test_a_turn_is_one_trace_without_content_and_a_fork_adds_none(tmp_path, server, collector):
    calls = [("glob", {"pattern": "PRIVATE"}, "one"), ("missing", {}, "two")]
    server.script = [Say(status=503, error_body="PRIVATE"), Say("PRIVATE", calls=calls), Say("Done.")]
    async with running(tmp_path, server, provider="anthropic", rows=rows(collector)) as app:
        await app.turn(session := await app.create(), "PRIVATE")
        code = app.of(session, "step/retry")[0]["error"]["code"]
        await app.sessions.fork(session, next(it["seq"] for it in app.events(session) if it["type"] == "tool/call"))
    [(name, error, first, second)] = outline(collector.spans)
    assert (name, error, second) == ("invoke_agent callboard", None, ("step", None, ("chat scripted", None)))
    assert first[:4] == ("step", None, ("chat scripted", code), ("chat scripted", None))
    assert sorted(first[4:]) == [("execute_tool glob", None), ("execute_tool missing", "error")]
    assert {about(it)["gen_ai.conversation.id"] for it in collector.spans} == {session}
    assert named(collector, "execute_tool glob")[0]["gen_ai.tool.call.id"] == "one"
    chat = named(collector, "chat scripted")[-1]
    assert (chat["gen_ai.usage.input_tokens"], chat["gen_ai.usage.output_tokens"]) == (80, 7)
    assert b"PRIVATE" not in collector.raw


async def test_content_is_sent_if_asked_for_but_never_a_key(tmp_path, server, collector):
    server.script = [Say("Looking.", calls=[("glob", {"pattern": "*.py"})]), Say(status=400, error_body=server.key)]
    async with running(tmp_path, server, rows=rows(collector, content=True)) as app:
        await app.turn(await app.create(), "Find it.")
    chat = named(collector, "chat scripted")[0]
    assert json.loads(chat["gen_ai.input.messages"])[0]["parts"] == [{"type": "text", "content": "Find it."}]
    assert "Looking." in chat["gen_ai.output.messages"]
    assert named(collector, "execute_tool glob")[0]["gen_ai.tool.call.arguments"] == '{"pattern":"*.py"}'
    assert named(collector, "invoke_agent callboard")[0]["error.type"] == "BAD_REQUEST"
    assert server.key.encode() not in collector.raw


async def test_a_cancel_ends_every_span(tmp_path, server, collector):
    server.script = [Say("Well", hold=threading.Event())]
    async with running(tmp_path, server, rows=rows(collector)) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.until(session, "assistant/chunk")
        await app.sessions.cancel(session)
    assert outline(collector.spans) == [
        ("invoke_agent callboard", None, ("step", None, ("chat scripted", "Cancelled")))
    ]
    assert named(collector, "invoke_agent callboard")[0]["callboard.reason"] == "cancelled"


async def test_a_failing_collector_holds_up_nothing_and_leaves_no_thread(tmp_path, server, collector, caplog):
    server.script, collector.status = [Say("Done.")], 503
    async with running(tmp_path, server, rows=rows(collector, flush_s=0.1)) as app:
        assert (await app.turn(await app.create()))["reason"] == "completed"
    assert "The last spans are dropped" in caplog.text
    await soon(lambda: not any(it.name.startswith("Otel") for it in threading.enumerate()))


async def test_missing_packages_are_refused_by_the_name_of_the_extra(tmp_path, server, collector, monkeypatch):
    monkeypatch.delitem(sys.modules, MODULE, raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(Refused, match="the extra `otel`"):
        async with running(tmp_path, server, rows=rows(collector)):
            pass


def test_a_call_approved_after_a_crash_is_traced_as_the_standard_variables_say(home, server, collector):
    server.script = [Say(calls=[("bash", {"command": "true", "escalate": "To test."})]), Say("Done.")]
    home.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "mine"}
    home.patch(f'[rows.traces]\nplugin = "{MODULE}:tracing"')
    session = (client := home.serve()).create(home.workspace)
    client.call("session/prompt", session=session, text="Go.")
    approval = client.until(session, "approval/asked")["approval"]
    (client := home.restart()).call("session/watch", session=session, after=0)
    client.call("approval/answer", session=session, approval=approval, allow=True)
    client.until(session, "turn/end")
    home.stop(signal.SIGTERM)
    steps = ("step", None, ("execute_tool bash", None)), ("step", None, ("chat scripted", None))
    assert outline(collector.spans) == [("invoke_agent callboard", None, *steps)]
    assert collector.services == {"mine"}
