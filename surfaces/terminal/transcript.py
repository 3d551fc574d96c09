"""One session's events, as what goes to the scrollback and what is still under way."""

from collections.abc import Iterator
from typing import Any

import attrs
from rich.console import Group, RenderableType

from callboard.storage import events as e
from callboard.storage.work import Goal, Plan
from callboard.surfaces.following import QUESTION
from callboard.surfaces.progress import standing
from callboard.surfaces.protocol import Request
from callboard.surfaces.protocol.sessions import Overview
from callboard.surfaces.terminal import cards
from callboard.surfaces.terminal.markdown import Show, Stream
from callboard.surfaces.terminal.paint import clipped, indented, marked, plain
from callboard.surfaces.terminal.questions import Question, approval, verdict

_KEPT = 2000
"""Characters of live output and reasoning, of which only the end is shown."""
_SOURCES = {"parent": "From the parent: ", "schedule": "Scheduled: ", "user": ""}
"""The origins of prompts. Messages of any other are context for the model."""
_ERRANDS = ("subagent-", "goal-")
_ENDINGS = {
    "cancelled": "Cancelled.",
    "rejected": "The prompt was rejected.",
    "max-tokens": "The reply was cut off at the model's output limit.",
    "budget": "The turn has used up its budget.",
    "interrupted": "The turn was interrupted.",
}


class Transcript:
    def __init__(self, session: str, settings: e.Settings, show: Show) -> None:
        self.session, self.settings, self._show = session, settings, show
        self.activity: str | None = None
        """What the turn is doing, if there is one."""
        self.queue: dict[str, e.Input] = {}
        self.questions: dict[str, Question[Request[Any]]] = {}
        """Those that wait for a person, by approval. The answer is a request to send."""
        self.errands: dict[str, e.JobStart] = {}
        """Those that were seen to start, and have not ended."""
        self.tokens = self.window = 0
        self._stream = Stream(show)
        self._said: list[str] = []
        self._thought: str | None = ""
        """None once the reply has gone on from its reasoning."""
        self._calls: dict[str, e.ToolCall] = {}
        self._output: dict[str, str] = {}
        self._asked: dict[str, e.ApprovalAsked] = {}

    def restore(self, now: Overview, past: list[e.Event]) -> None:
        """Show the last events. What is waiting may be older than they are, so the overview has the last word."""
        if first := next((it for it in past if isinstance(it, e.Settings)), None):
            self.settings = first
        for event in past:
            self.apply(event)
        self.settings = e.Settings(now.summary.cwd, now.summary.model, now.summary.permission)
        self.queue = {it.input: it for it in now.queue}
        for asked in now.approvals:
            self.apply(asked)

    def live(self) -> Iterator[tuple[RenderableType, bool]]:
        """What is not finished, each with whether an empty line goes before it."""
        lines = [it for it in (self._thought or "").split("\n") if it.strip()][-3:]
        for at, line in enumerate(lines):
            yield plain(line[-240:], "dim italic"), not at
        if tail := self._stream.tail():
            yield tail
        for call, output in self._output.items():
            if call in self._calls:
                yield cards.running(self._calls[call], output), True

    def apply(self, event: e.Event) -> None:
        for part in (self._reply, self._tools, self._inbox, self._turn, self._work, self._session):
            part(event)

    def _note(self, text: str, style: str = "yellow") -> None:
        self._show(marked("·", plain(text, style), style), True)

    def _reply(self, event: e.Event) -> None:
        match event:
            case e.Chunk(kind="reasoning") if self._thought is not None:
                self._thought, self.activity = (self._thought + event.text)[-_KEPT:], "Thinking"
            case e.Chunk(kind="text"):
                self._thought, self.activity = None, "Writing"
                self._said.append(event.text)
                self._stream.feed(event.text)
            case e.Chunk(kind="tool-call"):
                self.activity = "Writing a tool call"
            case e.AssistantMessage():
                if not event.text.startswith(said := "".join(self._said)):  # we came in after its start
                    said = ""
                    self._end_reply()
                self._stream.feed(event.text[len(said) :])
                self._end_reply()
                self.tokens = event.usage.total if event.usage else self.tokens
                self._calls = {it.call: it for it in event.tool_calls}

    def _end_reply(self) -> None:
        self._stream.close()
        self._stream, self._said, self._thought = Stream(self._show), [], ""

    def _tools(self, event: e.Event) -> None:
        match event:
            case e.ApprovalAsked():
                self._asked[event.approval], self.questions[event.approval] = event, approval(self.session, event)
            case e.ApprovalAnswered() if self.questions.pop(event.approval, None):
                asked = self._asked.pop(event.approval) if event.session else self._asked[event.approval]
                mark = ":" if asked.name == QUESTION and event.message else "."
                self._note(f"{verdict(asked, event)}{_by(event.by)}{mark} {event.message}".strip())
            case e.ToolStart():
                self._output[event.call], self.activity = "", "Running"
            case e.ToolOutput():
                self._output[event.call] = (self._output.get(event.call, "") + event.text)[-_KEPT:]
            case e.ToolHeld() | e.ToolResult():
                own = [it for it in self._asked.values() if it.call == event.call and not it.session]
                for it in own:
                    self.questions.pop(it.approval, None)
                self._output.pop(event.call, None)
                if isinstance(event, e.ToolResult):
                    previews, call = (
                        [self._asked.pop(it.approval).preview for it in own],
                        self._calls.pop(event.call, None),
                    )
                    told = event.status == "ok" or (own and event.status == "denied")
                    if not (call and call.name in cards.TOLD_OTHERWISE and told):
                        self._show(cards.finished(call, event, previews[-1] if previews else None), True)

    def _inbox(self, event: e.Event) -> None:
        match event:
            case e.Input() if event.origin in e.PROMPTERS:
                self.queue[event.input] = event
            case e.InputEdit() if event.input in self.queue:
                edited = {event.input: attrs.evolve(self.queue[event.input], text=event.text, mode=event.mode)}
                self.queue = edited | self.queue | edited if event.first else self.queue | edited
            case e.Withdrawal():
                for taken in filter(None, (self.queue.pop(it, None) for it in event.inputs)):
                    self._note(f"Taken back{_by(event.by)}: {clipped(taken.text, 10)}", "dim")
            case e.StepStart():
                self.queue = {name: it for name, it in self.queue.items() if name not in event.inputs}
            case e.UserMessage() if event.origin in _SOURCES:
                images = f" [{len(event.images)} image{'s' * (len(event.images) > 1)}]" * bool(event.images)
                self._prompt(_SOURCES[event.origin], event.text, images)
            case e.UserMessage(origin="subagent"):
                head, _, answer = event.text.partition("\n")
                said = [indented(plain(clipped(answer, cards.OUTPUT_LINES), "dim"))] * bool(answer.strip())
                self._show(Group(marked("●", plain(head, "bold"), "magenta"), *said), True)
            case e.Forked() | e.Imported():
                self.queue, self.errands = {}, {}
                self.questions = {name: it for name, it in self.questions.items() if not self._asked[name].session}

    def _prompt(self, source: str, text: str, after: str = "") -> None:
        words = plain("") + plain(source, "magenta") + plain(clipped(text, 40, None) + after, "bold")
        self._show(marked("›", words, "bold cyan"), True)

    def _turn(self, event: e.Event) -> None:
        match event:
            case e.TurnStart() | e.StepStart():
                self.activity = "Working"
            case e.TurnCancel():
                self.activity = "Cancelling"
            case e.StepRetry():
                self._end_reply()
                self._note(f"{event.error.message} Retrying in {event.delay_s:.1f} s.")
                self.activity = "Retrying"
            case e.TurnResume():
                self._note("The turn was resumed after a restart.")
            case e.TurnEnd():
                self._end_reply()
                self.activity, self._output = None, {}
                self.questions = {name: it for name, it in self.questions.items() if self._asked[name].session}
                if event.reason != "completed":
                    ending = _ENDINGS.get(event.reason, "The turn failed.")
                    why = f" {event.error.message}" if event.error else ""
                    self._note(ending + why, "yellow" if event.reason == "cancelled" else "red")

    def _work(self, event: e.Event) -> None:
        match event:
            case e.JobStart() if event.kind:
                self.errands[event.job] = event
            case e.JobEnd() if event.job in self.errands or event.job.startswith(_ERRANDS):
                start = self.errands.pop(event.job, None)
                if event.status == "cancelled" and event.job.startswith("subagent-") and not event.call:
                    self._note(f"The child “{start.title}” was stopped." if start else "A child was stopped.")
            case e.JobEnd():
                self._note(f"{event.job} has ended: {event.status}.", "dim")
            case Goal(text=""):
                self._note("The goal was cleared.", "dim")
            case Goal(status="active", turns=0):
                self._prompt("Goal: ", event.text)
            case Goal(status="active") if event.turns > 1:
                self._note(f"Turn {event.turns} of {event.max_turns} toward the goal.", "dim")
            case Goal(status="done"):
                self._note(f"{standing(event)} {event.note}", "green")
            case Goal() if event.status != "active":
                self._note(" ".join(filter(None, (standing(event), event.note, "To go on: /goal resume"))))
            case Plan() if not event.plan:
                self._note(f"Plan mode is {'on' if event.planning else 'off'}.", "dim")

    def _session(self, event: e.Event) -> None:
        match event:
            case e.Settings():
                if event.model != self.settings.model:
                    self._note(f"The model is now {event.model}.", "dim")
                if event.permission != self.settings.permission:
                    self._note(f"The permission is now {event.permission}.", "dim")
                self.settings = event
            case e.ModelChoice():
                self.window = event.context_window
            case e.Compacted():
                self.tokens = 0
                self._note(f"The context was {'summarised' if event.summary else 'pruned'}.")
            case e.Forked():
                self._note(f"Forked from {event.parent}.", "dim")
            case e.Damaged():
                self._note(f"An event ({event.was}) is damaged in the log.", "red")


def _by(token: str | None) -> str:
    return f" by {token}" if token and token != "owner" else ""
