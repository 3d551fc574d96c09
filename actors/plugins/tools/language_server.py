"""One language server for one session. Files can change by any means, so it is told what has before each question."""

import contextlib
import math
import os
import re
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import trio

from callboard.actors.jsonrpc import Stdio
from callboard.actors.plugins.tools.lsp import Language, Query
from callboard.actors.seams.world import Lost, Program, Workspace, WorldError
from callboard.storage.events import Json
from callboard.supervisor.cell import Cell, sole
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

MOST_OPEN, MOST_SHOWN, MOST_QUOTED = 30, 200, 30
"""Documents, results, and the files of them whose lines are quoted."""
SETTLE_S = 0.3
"""Some servers publish diagnostics in several rounds."""
MOST_OCCURRENCES = 20
"""Of a symbol on one line."""
MOST_TIMEOUTS = 3
"""In a row. The server is then taken to be hung, and no longer to be indexing."""
_EXTENSIONS = {
    "bibtex": "bib", "clojure": "clj cljc cljs", "coffeescript": "coffee", "c": "h", "cpp": "cc cxx c++ hh hpp hxx",
    "csharp": "cs", "diff": "patch", "elixir": "ex exs", "erlang": "erl hrl", "fsharp": "fs fsi fsx",
    "handlebars": "hbs", "haskell": "hs", "html": "htm", "javascript": "js cjs mjs", "javascriptreact": "jsx",
    "julia": "jl", "kotlin": "kt kts", "latex": "tex", "makefile": "mk", "markdown": "md", "objective-c": "m",
    "objective-cpp": "mm", "ocaml": "ml mli", "perl": "pl pm", "powershell": "ps1 psm1", "python": "py pyi pyw",
    "razor": "cshtml", "ruby": "rb", "rust": "rs", "shellscript": "sh bash zsh", "terraform": "tf",
    "typescript": "ts cts mts", "typescriptreact": "tsx", "yaml": "yml",
}  # fmt: skip
"""By language id, where that is not the extension itself."""
_WORD_EDGE = r"(?!(?<=\w)\w)"
_SEVERITIES = {1: "error", 2: "warning", 3: "note", 4: "hint"}
_LINE_END = re.compile(r"\r\n|\r|\n")
_CAPABILITIES = {
    "textDocument": {"publishDiagnostics": {"versionSupport": True}, "diagnostic": {}},
    "workspace": {"didChangeWatchedFiles": {"dynamicRegistration": True}, "workspaceFolders": True},
}


class Framing:
    """Between the protocol's headers and lines."""

    def __init__(self, program: Program) -> None:
        self._program, self._buffer = program, bytearray()

    async def send(self, lines: bytes) -> None:
        await self._program.send(b"".join(b"Content-Length: %d\r\n\r\n%b" % (len(it), it) for it in lines.splitlines()))

    async def receive(self) -> bytes:
        while True:
            head = re.search(rb"(?i)content-length: *(\d+)\r\n(?:.+\r\n)*?\r\n", self._buffer[:4096])
            if head and len(self._buffer) >= (end := head.end() + int(head[1])):
                body = bytes(self._buffer[head.end() : end])
                del self._buffer[:end]
                return body.replace(b"\n", b" ") + b"\n"
            if len(self._buffer) > (1 << 28 if head else 4096):
                raise WorldError("It does not speak the Language Server Protocol.")
            self._buffer += await self._program.receive()


def _uri(path: str) -> str:
    return f"file://{quote(path)}"


def _path(uri: str) -> str:
    return unquote(urlsplit(uri).path) if uri.startswith("file:") else uri


def language_id(path: str) -> str:
    extension = os.path.basename(path).rpartition(".")[2].lower()
    return next((name for name, known in _EXTENSIONS.items() if extension in known.split()), extension)


def _columns(line: str, symbol: str) -> list[int]:
    """Wherever it is a whole word, in UTF-16 units."""
    last = max((it.start() for it in re.finditer(r"\w+", symbol)), default=0)  # of `a.b`, it is b that is meant
    starts = [it.start() for it in re.finditer(_WORD_EDGE + re.escape(symbol) + _WORD_EDGE, line)]
    if not starts:
        raise Refused("invalid", f"That line does not have {symbol!r} as a whole word. It is: {line[:300]}")
    if len(starts) > MOST_OCCURRENCES:
        raise Refused("invalid", f"That line has {symbol!r} over {MOST_OCCURRENCES} times. Add what comes before it.")
    return [len(line[: it + last].encode("utf-16-le")) // 2 for it in starts]


class LanguageServer:
    _stdio: Stdio

    def __init__(self, name: str, language: Language, world: Workspace) -> None:
        self.busy = 0
        self._name, self._language, self._world = name, language, world
        self._life, self._turn, self._changed = trio.CancelScope(), trio.Lock(), Signal()
        self._calls: set[trio.CancelScope] = set()
        self._able: Json | None = None
        self._failure = WorldError("It was stopped.")
        self._stamps: dict[str, str] | None = None
        self._open: dict[str, tuple[int, str]] = {}
        self._published: dict[str, list[Json]] = {}
        self._version, self._timeouts = 0, 0

    @property
    def over(self) -> bool:
        return self._life.cancel_called

    def stop(self) -> None:
        self._life.cancel()

    async def run(self, _: Cell) -> None:
        program, root = None, _uri(self._world.place.cwd)
        handlers = dict.fromkeys(("client/registerCapability", "window/workDoneProgress/create"), _agree)
        try:
            with self._life:
                async with (
                    self._world.open_program(self._language.command, self._language.env) as program,
                    trio.open_nursery() as nursery,
                ):
                    self._stdio = stdio = Stdio((framing := Framing(program)).receive, framing.send)
                    nursery.start_soon(stdio.write)
                    nursery.start_soon(stdio.read, {**handlers, "textDocument/publishDiagnostics": self._hear}, nursery)
                    where = {
                        "processId": None,
                        "rootUri": root,
                        "workspaceFolders": [{"uri": root, "name": "workspace"}],
                    }
                    hello = await stdio.ask(
                        "initialize",
                        {**where, "capabilities": _CAPABILITIES, "initializationOptions": self._language.options},
                    )
                    stdio.notify("initialized", {})
                    self._able = hello["capabilities"]
                    self._changed.notify()
        except Exception as error:
            said = f" Its last words: {program.stderr}" if program and program.stderr else ""
            kind = Lost if isinstance(sole(error), Lost) else WorldError
            self._failure = kind(f"The language server for {self._name} has stopped. {sole(error)}{said}")
        finally:
            self.stop()
            for call in self._calls:
                call.cancel()

    async def answer(self, query: Query) -> str:
        self.busy += 1
        self._life.deadline, timeouts = math.inf, self._timeouts
        self._calls.add(scope := trio.move_on_after(self._language.timeout_s))
        try:
            with scope:
                await self._changed.until(lambda: self._able is not None)
                async with self._turn:
                    path, text = await self._catch_up(query.file_path)
                    diagnose = query.operation == "diagnostics"
                    found = await (self._diagnostics(path) if diagnose else self._locations(path, text, query))
                    self._timeouts = 0
                    return found
        finally:
            self.busy -= 1
            self._calls.discard(scope)
            if not self.busy:
                self._life.deadline = trio.current_time() + self._language.idle_s
        if self.over:
            raise self._failure
        self._timeouts += self._timeouts == timeouts  # calls that waited together count once
        late = f"The language server has not answered in {self._language.timeout_s:g} s"
        if self._timeouts < MOST_TIMEOUTS:
            raise WorldError(f"{late}. It may be indexing.")
        self.stop()
        raise WorldError(f"{late}, {MOST_TIMEOUTS} times in a row. It was stopped, and the next call starts another.")

    async def _catch_up(self, given: str) -> tuple[str, str]:
        path = await self._world.resolve(given)
        text, stamps = await self._world.read(path), await self._world.stamps(self._language.extensions)
        before = stamps if self._stamps is None else self._stamps
        moved = [it for it in stamps.keys() | before.keys() if stamps.get(it) != before.get(it)]
        self._stamps = stamps
        for old in [it for it in self._open if it != path and it in moved] + list(self._open)[:-MOST_OPEN]:
            if old != path and old in self._open:
                del self._open[old]
                self._stdio.notify("textDocument/didClose", {"textDocument": {"uri": _uri(old)}})
        if moved:
            changes = [{"uri": _uri(it), "type": 3 if it not in stamps else 2 if it in before else 1} for it in moved]
            self._stdio.notify("workspace/didChangeWatchedFiles", {"changes": changes})
            self._published.clear()
        if path not in self._published or self._open.get(path, (0, None))[1] != text:
            self._version += 1
            document = {"uri": _uri(path), "version": self._version}
            self._published.pop(path, None)
            if path in self._open:
                self._stdio.notify(
                    "textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]}
                )
            else:
                document |= {"languageId": self._language.language_id or language_id(given), "text": text}
                self._stdio.notify("textDocument/didOpen", {"textDocument": document})
            self._open[path] = self._version, text
        return path, text

    async def _hear(self, params: Json) -> Json:
        path = _path(params["uri"])
        if path in self._open and params.get("version") in (None, self._open[path][0]):
            self._published[path] = params["diagnostics"]
            self._changed.notify()
        return {}

    async def _diagnostics(self, path: str) -> str:
        if self._able and self._able.get("diagnosticProvider"):
            found = (await self._stdio.ask("textDocument/diagnostic", {"textDocument": {"uri": _uri(path)}}))["items"]
        else:
            if path not in self._published:
                await self._changed.until(lambda: path in self._published)
                await trio.sleep(SETTLE_S)
            found = self._published[path]
        ranked = sorted((it.get("severity") or 1, it["range"]["start"]["line"], it["message"]) for it in found)
        shown = self._shown(path)
        lines = [f"{shown}:{line + 1}: {_SEVERITIES.get(severity)}: {text[:1000]}" for severity, line, text in ranked]
        return _listed(lines, len(lines)) or "It finds nothing wrong."

    async def _locations(self, path: str, text: str, query: Query) -> str:
        lines = _LINE_END.split(text)
        if not (query.symbol and query.line and 1 <= query.line <= len(lines)):
            raise Refused("invalid", f"Give a symbol, and its line from 1 to {len(lines)}.")
        answers: list[Json] = []
        refusals = []
        for column in _columns(lines[query.line - 1], query.symbol):
            params = {"textDocument": {"uri": _uri(path)}, "position": {"line": query.line - 1, "character": column}}
            params |= {"context": {"includeDeclaration": True}} if query.operation == "references" else {}
            try:
                answer: Any = await self._stdio.ask(f"textDocument/{query.operation}", params) or []
                answers += answer if isinstance(answer, list) else [answer]
            except Refused as refusal:  # as some do for a word in a string
                refusals.append(refusal)
        if refusals and not answers:
            raise refusals[0]
        places = sorted(
            {
                (
                    _path(it.get("uri") or it["targetUri"]),
                    (it.get("range") or it["targetSelectionRange"])["start"]["line"],
                )
                for it in answers
            }
        )
        sources = {path: lines}
        for other in list(dict.fromkeys(it for it, _ in places[:MOST_SHOWN] if it != path))[:MOST_QUOTED]:
            with contextlib.suppress(WorldError):
                sources[other] = _LINE_END.split(await self._world.read(other))
        quoted = (
            f"{self._shown(it)}:{at + 1}: {''.join(sources.get(it, [])[at : at + 1]).strip()[:300]}"
            for it, at in places
        )
        return _listed(list(quoted), len(places)) or f"It finds no {query.operation}."

    def _shown(self, path: str) -> str:
        return path.removeprefix(os.path.join(self._world.place.cwd, ""))


def _listed(lines: list[str], count: int) -> str:
    return "\n".join(lines[:MOST_SHOWN] + [f"[The first {MOST_SHOWN} of {count:,}.]"] * (count > MOST_SHOWN))


async def _agree(_: Json) -> Json:
    return {}
