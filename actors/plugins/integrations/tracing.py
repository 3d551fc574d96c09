"""OpenTelemetry traces in the GenAI conventions: one for each turn, with its steps, model attempts and tool calls.

Spans follow the commits of this process. Only a model attempt is timed by a hook, since no event marks its start.
"""

import itertools
import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import attrs
import trio

from callboard.actors.seams.agent import STREAM, Stream
from callboard.actors.seams.models import Failure, Reply
from callboard.storage.codec import dumps
from callboard.storage.events import (
    AssistantMessage,
    Event,
    Forked,
    Json,
    Result,
    StepEnd,
    StepStart,
    ToolCall,
    ToolHeld,
    ToolResult,
    ToolStart,
    TurnEnd,
    TurnResume,
    TurnStart,
    Usage,
    UserMessage,
)
from callboard.storage.log import Log
from callboard.storage.rows import Entry
from callboard.storage.transcript import Message, Request
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.supervisor.refusal import Refused

try:
    from opentelemetry.context import Context
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
except ImportError as missing:
    raise Refused(
        "config", "Tracing needs the extra `otel`: install Callboard again, with [otel] after its path."
    ) from missing

logger = logging.getLogger("callboard")

TEXT = 16_000
"""Characters of one piece of content."""
_KINDS = (TurnStart, TurnResume, TurnEnd, StepStart, StepEnd, ToolCall, ToolStart, ToolHeld, ToolResult)
_TRACED = {kind.type.encode() for kind in _KINDS}
_PROVIDERS = {"openai-responses": "openai"}


@attrs.frozen
class Config:
    endpoint: str | None = None
    """The whole URL for OTLP over HTTP, ending in `/v1/traces`. By default the `OTEL_*` variables say."""
    content: bool = False
    """Whether spans carry prompts, replies, tools' arguments and results, and the text of errors."""
    flush_s: float = attrs.field(default=3, validator=[attrs.validators.ge(0), attrs.validators.le(8)])
    """How long a stop waits for the collector to take the last spans."""


@attrs.define
class Trace:
    """The open spans of one session's turn."""

    session: str
    turn: Span
    step: Span | None = None
    calls: dict[str, ToolCall] = attrs.Factory(dict)
    running: dict[str, Span] = attrs.Factory(dict)
    held: set[str] = attrs.Factory(set)


class Spans:
    def __init__(self, log: Log, tracer: Tracer, content: bool) -> None:
        self._log, self._tracer, self._content = log, tracer, content
        self._traces: dict[int, Trace] = {}

    def committed(self, key: int, entries: Sequence[Entry]) -> None:
        if entries[0].seq == 1 or entries[0].type == Forked.type.encode():
            return  # the commit that makes a session holds the history of an import or a fork, and no work
        for entry in entries:
            if entry.type in _TRACED:
                self._apply(key, entry.seq, entry.event(), int(entry.time * 1e9))

    def _apply(self, key: int, seq: int, event: Event, at: int) -> None:
        if isinstance(event, TurnStart):
            self._close(key, at)  # the turn before was ended by another process
        trace = self._trace(key, at)
        match event:
            case TurnStart():
                trace.turn.set_attribute("callboard.turn", event.turn)
            case TurnResume():
                trace.turn.set_attribute("callboard.resumed", True)
            case StepStart():
                self._step(trace, at)
            case ToolCall():
                trace.calls[event.call] = event
            case ToolStart():
                self._tool(key, seq, event.call, at)
            case ToolHeld():
                self._finish_tool(key, seq, event.call, event.result, at)
                trace.held.add(event.call)
            case ToolResult() if event.call not in trace.held:
                self._finish_tool(key, seq, event.call, Result(event.text, event.status), at)
            case StepEnd():
                (step := self._step(trace, at)).set_attribute("callboard.step", event.step)
                step.end(at)
                self._traces[key] = Trace(trace.session, trace.turn)
            case TurnEnd():
                trace.turn.set_attributes({"callboard.turn": event.turn, "callboard.reason": event.reason})
                if event.error:
                    self._fail(trace.turn, event.error.code, event.error.message)
                self._traces.pop(key).turn.end(at)

    async def attempt(self, stream: Stream, next: Next[Stream, Reply | Failure]) -> Reply | Failure:
        model, trace = stream.request.model, self._trace(self._log.reader.key(stream.agent.summary.session), None)
        about: Json = {
            "gen_ai.provider.name": _PROVIDERS.get(model.provider, model.provider),
            "gen_ai.request.model": model.name,
        }
        trace.turn.set_attributes(about)
        about |= {"gen_ai.request.max_tokens": model.max_tokens} if model.max_tokens else {}
        span = self._start(trace.session, self._step(trace, None), "chat", model.name, None, about)
        try:
            if isinstance(outcome := await next(stream), Failure):
                self._fail(span, outcome.code, outcome.message)
                finish = "error"
            else:
                finish = "length" if outcome.truncated else "tool_call" if outcome.calls else "stop"
            span.set_attribute("gen_ai.response.finish_reasons", [finish])
            if self._content and (turn := stream.agent.state.turn) and turn.step:
                span.set_attributes(_exchange(stream.request, turn.step.streamed("text"), finish))
            return outcome
        except BaseException as error:
            self._fail(span, type(error).__name__, "")
            raise
        finally:
            if (turn := stream.agent.state.turn) and turn.step and turn.step.usage:
                span.set_attributes(_tokens(turn.step.usage))
            span.end()

    def close(self) -> None:
        for key in list(self._traces):
            self._close(key, None)

    def _close(self, key: int, at: int | None) -> None:
        if trace := self._traces.pop(key, None):
            for span in filter(None, (*trace.running.values(), trace.step, trace.turn)):
                span.set_attribute("callboard.unfinished", True)
                span.end(at)

    # Each of the next three starts its span if need be: a restart or a reload joins a turn halfway.

    def _trace(self, key: int, at: int | None) -> Trace:
        if key not in self._traces:
            session = self._log.reader.summaries("id = ?", key)[0][1].session
            turn = self._start(session, None, "invoke_agent", "callboard", at, {"gen_ai.agent.name": "callboard"})
            self._traces[key] = Trace(session, turn)
        return self._traces[key]

    def _step(self, trace: Trace, at: int | None) -> Span:
        if trace.step is None:
            about = {"gen_ai.conversation.id": trace.session}
            trace.step = self._tracer.start_span("step", _under(trace.turn), attributes=about, start_time=at)
        return trace.step

    def _tool(self, key: int, seq: int, call: str, at: int) -> Span:
        trace, reader = self._traces[key], self._log.reader
        if call not in trace.calls:
            earlier = itertools.chain(*reader.of_types(key, reader.step_boundary(key, seq), seq, [ToolCall]))
            trace.calls |= {it.call: it for it in map(Entry.event, earlier) if isinstance(it, ToolCall)}
        if call not in trace.running:
            asked = trace.calls.get(call) or ToolCall(call, "unknown", {})
            about = {"gen_ai.tool.name": asked.name, "gen_ai.tool.call.id": call, "gen_ai.tool.type": "function"}
            if self._content:
                about["gen_ai.tool.call.arguments"] = _json(asked.arguments)[:TEXT]
            step = self._step(trace, at)
            trace.running[call] = self._start(trace.session, step, "execute_tool", asked.name, at, about)
        return trace.running[call]

    def _finish_tool(self, key: int, seq: int, call: str, result: Result, at: int) -> None:
        span = self._tool(key, seq, call, at)
        if self._content:
            span.set_attribute("gen_ai.tool.call.result", result.text[:TEXT])
        if result.status != "ok":
            self._fail(span, result.status, "")
        self._traces[key].running.pop(call).end(at)

    def _start(self, session: str, parent: Span | None, operation: str, of: str, at: int | None, about: Json) -> Span:
        about = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": session, **about}
        kind = SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL
        return self._tracer.start_span(f"{operation} {of}", _under(parent), kind, about, start_time=at)

    def _fail(self, span: Span, code: str, message: str) -> None:
        span.set_attribute("error.type", code)
        # A provider's message can quote the request, or its key.
        said = self._log.seal(UserMessage(message))[0] if self._content else None
        span.set_status(StatusCode.ERROR, said.text if isinstance(said, UserMessage) else None)


def _under(parent: Span | None) -> Context:
    """Never the current context, which belongs to whatever program embeds the runtime."""
    return set_span_in_context(parent, Context()) if parent else Context()


def _json(value: Any) -> str:
    return dumps(value).decode()


def _tokens(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.total - usage.output,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
    }


def _text(text: str) -> list[Json]:
    return [{"type": "text", "content": text[:TEXT]}] if text else []


def _message(it: Message) -> Json:
    if isinstance(it, ToolResult):
        return {"role": "tool", "parts": [{"type": "tool_call_response", "id": it.call, "response": it.text[:TEXT]}]}
    return {"role": "user", "parts": _text(it.text)}


def _exchange(request: Request, reply: str, finish: str) -> dict[str, str]:
    """Of the input, only what is new since the last reply: the whole history at each step would be quadratic."""
    new = list(itertools.takewhile(lambda it: not isinstance(it, AssistantMessage), reversed(request.messages)))
    return {
        "gen_ai.system_instructions": _json(_text(request.system)),
        "gen_ai.input.messages": _json([_message(it) for it in reversed(new)]),
        "gen_ai.output.messages": _json([{"role": "assistant", "parts": _text(reply), "finish_reason": finish}]),
    }


@plugin
async def tracing(cell: Cell, config: Config, log: Log, hooks: Hooks) -> None:
    if config.endpoint is not None and urlsplit(config.endpoint).scheme not in ("http", "https"):
        raise Refused("config", f"The tracing endpoint must be an http or https URL, not {config.endpoint!r}.")
    exporter = await trio.to_thread.run_sync(OTLPSpanExporter, config.endpoint)  # it loads certificates
    resource = Resource.create({"service.name": "callboard"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))

    async def flush() -> None:
        with trio.move_on_after(config.flush_s) as scope:
            await trio.to_thread.run_sync(provider.shutdown, abandon_on_cancel=True)
        if scope.cancelled_caught:
            logger.warning("The last spans are dropped: the collector did not take them in %g s", config.flush_s)
            exporter.shutdown()  # type: ignore[no-untyped-call]  # ends its retries, and so its thread

    spans = Spans(log, provider.get_tracer("callboard"), config.content)
    cell.defer(flush)
    cell.defer(spans.close)
    cell.defer(log.tap(spans.committed))
    hooks.on(STREAM)(spans.attempt)
