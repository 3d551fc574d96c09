"""Each command's arguments, and the module that runs it."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from callboard import __version__

Parser = argparse.ArgumentParser
Fill = Callable[[Parser], object]
_COMMANDS: dict[str, tuple[str, str, tuple[Fill, ...]]] = {}


def parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser(prog="callboard", description="An agent runtime for work that must not be lost.")
    parser.add_argument("--version", action="version", version=f"callboard {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in argv[:1] if argv and argv[0] in _COMMANDS else _COMMANDS:  # making them all would slow every start
        summary, module, fills = _COMMANDS[name]
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(command=name, module=module, patch=[], profile=None)
        for fill in fills:
            fill(added)
    return parser.parse_args(argv)


def _command(name: str, module: str, summary: str, *fills: Fill) -> None:
    _COMMANDS[name] = summary, module, fills


def _count(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not (text.isascii() and text.isdigit() and least <= int(text) < 10**9):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} up")
        return int(text)

    return count


def _flag(name: str, meaning: str) -> Fill:
    return lambda it: it.add_argument(name, action="store_true", help=meaning)


def _option(name: str, value: str, meaning: str, kind: Callable[[str], object] = str, default: object = None) -> Fill:
    return lambda it: it.add_argument(name, metavar=value, help=meaning, type=kind, default=default)


def _argument(name: str, meaning: str, kind: Callable[[str], object] = str, count: str | None = None) -> Fill:
    return lambda it: it.add_argument(name, metavar=name.upper(), help=meaning, type=kind, nargs=count)


def _configured(it: Parser) -> None:
    it.add_argument("--profile", metavar="NAME", help="the bundles and plugins to run with")
    it.add_argument("--patch", type=Path, action="append", metavar="FILE", help="one more layer of settings")


_SESSION = _argument("session", "its id, or the start of that")
_ONLY = _option("--session", "ID", "only this session")
_JSON = _flag("--json", "print JSON, one object a line")
_DUMP = _flag("--dump-config", "print the configuration, and exit")


def _run(it: Parser) -> None:
    it.add_argument("prompt", nargs="?", default="", help="the task, or - to read it from standard input")
    it.add_argument("--session", metavar="ID", help="continue this session")
    it.add_argument("--json", action="store_true", help="print the session's events, one a line")
    it.add_argument("--image", type=Path, action="append", default=[], metavar="FILE", help="show the model an image")
    it.add_argument("--preset", metavar="NAME", help="narrow a new session to this preset")
    it.add_argument("--cwd", metavar="FOLDER", help="work there, as on a far machine that has other paths")
    it.add_argument(
        "--goal", nargs="?", const="", metavar="TEXT", help="take turns until this is done; exit 0 if it is"
    )
    it.add_argument("--check", metavar="COMMAND", help="it must pass before the goal is done")
    it.add_argument("--max-turns", type=_count(1), metavar="N", help="for the goal (default: 50)")
    it.add_argument("--max-tokens", type=_count(1), metavar="N", help="for the goal, children's included")


def _schedule(it: Parser) -> None:
    actions = it.add_subparsers(dest="action", required=True)
    create, show, delete = (
        actions.add_parser("create", help="send a prompt later, once or again and again"),
        actions.add_parser("list", help="list those that are still to come"),
        actions.add_parser("delete", help="take one back"),
    )
    for action in (create, show, delete):
        _SESSION(action)
        _JSON(action)
    create.add_argument("prompt", metavar="PROMPT", help="or - to read it from standard input")
    when = create.add_mutually_exclusive_group(required=True)
    when.add_argument("--after", type=float, metavar="SECONDS")
    when.add_argument("--at", metavar="TIME", help="such as 2031-05-04T09:30")
    when.add_argument("--cron", metavar="FIELDS", help="such as '30 9 * * 1-5'")
    create.add_argument("--timezone", metavar="ZONE", help="such as Europe/Berlin (default: the daemon's)")
    delete.add_argument("schedule", metavar="SCHEDULE", help="its id, or the start of that")


def _serve(it: Parser) -> None:
    it.add_argument("--port", type=int, metavar="N", help="0 picks a free one (default: 7420)")
    it.add_argument("--host", metavar="ADDRESS", help="any but loopback needs TLS (default: 127.0.0.1)")
    it.add_argument("--cert", dest="certificate", type=os.path.abspath, metavar="FILE", help="serve TLS with this")
    it.add_argument("--key", dest="key_file", type=os.path.abspath, metavar="FILE", help="the certificate's key")
    it.add_argument("--behind-proxy", action="store_true", default=None, help="a proxy provides TLS")
    it.add_argument("--public-url", metavar="URL", help="what browsers call it, for the link that logs in")


def _chat(it: Parser) -> None:
    it.add_argument("prompt", nargs="?", help="a first prompt")
    which = it.add_mutually_exclusive_group()
    which.add_argument("--session", metavar="ID", help="go on with this session")
    which.add_argument("-c", "--continue", dest="latest", action="store_true", help="go on with this folder's latest")
    which.add_argument("--preset", metavar="NAME", help="narrow a new session to this preset")


def _send(it: Parser) -> None:
    it.add_argument("session", metavar="SESSION", help="its id, the start of that, or `new` for one in this folder")
    it.add_argument("text", metavar="TEXT", help="the prompt, or - to read it from standard input")
    it.add_argument("--mode", choices=("queue", "steer", "inject"), default="queue")
    it.add_argument("--key", help="sending the same key again adds nothing")
    it.add_argument("--wait", action="store_true", help="print the answer, and exit 0 only if its turn completed")


def _approve(it: Parser) -> None:
    it.add_argument("approval", metavar="APPROVAL", nargs="?", help="needed only if more than one is waiting")
    answer = it.add_mutually_exclusive_group()
    answer.add_argument("--deny", action="store_true")
    answer.add_argument("--remember", action="store_true", help="allow the like for the rest of the session")
    it.add_argument("--message", default="", metavar="TEXT", help="why it is denied, or the answer to a question")


def _token(it: Parser) -> None:
    actions = it.add_subparsers(dest="action", required=True)
    (create := actions.add_parser("create", help="print a new token, which only watches by default")).add_argument(
        "name"
    )
    create.add_argument("--control", action="store_true", help="let it prompt, approve and cancel too")
    _ONLY(create)
    _JSON(actions.add_parser("list", help="list the named tokens"))
    actions.add_parser("revoke", help="end a token, and close its connections").add_argument("name")


def _plugin(it: Parser) -> None:
    actions = it.add_subparsers(dest="action", required=True)
    add = actions.add_parser("add", help="install a plugin, or a new version of one")
    add.add_argument("source", help="a path, a git URL, a package's name or a .py file")
    actions.add_parser("remove", help="take one out, and keep its data").add_argument("name")
    _JSON(actions.add_parser("list", help="list those that were added"))
    for action in actions.choices.values():
        action.add_argument("--profile", action="append", metavar="NAME", help="by default, those of run and serve")


def _trust(it: Parser) -> None:
    it.add_argument("folder", type=Path, nargs="?", default=Path(), help="the project (default: this folder)")
    it.add_argument("--revoke", action="store_true", help="take the trust back")


def _usage(it: Parser) -> None:
    it.add_argument("--by", choices=("session", "day", "model", "total"), action="append")


def _export(it: Parser) -> None:
    it.add_argument("--format", choices=("jsonl", "markdown"), default="jsonl")


def _limit(usual: int) -> Fill:
    return _option("--limit", "N", f"at most this many (default: {usual})", _count(1), usual)


_ARCHIVED = _flag("--archived", "list the archived ones instead")
_AFTER = _option("--after", "SEQ", "begin past this event, and with 0 at the start (default: from now)", _count(0))
_UNTIL = _flag("--until-idle", "exit once the session has nothing more to do")
_KEEP = _flag("--keep-queue", "let waiting input run")
_QUERY = _argument("query", "words that must all be there; put a phrase in double quotes", count="+")
_AT = _option("--at", "SEQ", "the last event to share", int)
_TITLE = _argument("title", "of up to 200 characters")
_UNDO = _flag("--undo", "put it back")
_STEP = _argument("step", "N for the session's Nth step, or TURN.STEP")
_SOURCE = _argument("file", "or - for standard input")
_CWD = _option("--cwd", "FOLDER", "where it works from now on")
_BACKUP = _argument("file", "a backup to check instead", Path, "?")

_command("run", "run", "Do one task in the current folder.", _run, _configured, _DUMP)
_command("chat", "chat", "Talk with the agent, through the daemon if there is one.", _chat, _configured)
_command("serve", "serve", "Run the daemon and its console.", _serve, _configured, _DUMP)
_command("acp", "acp", "Serve an editor, by the Agent Client Protocol on stdio.", _configured)
_command("link", "access", "Print a link that logs in to the console.")
_command("sessions", "scripting", "List sessions, newest first.", _ARCHIVED, _limit(50), _JSON)
_command("watch", "scripting", "Follow a session of the daemon.", _SESSION, _AFTER, _UNTIL, _JSON)
_command("send", "scripting", "Send a prompt to a session of the daemon.", _send, _JSON)
_command("cancel", "scripting", "Cancel a session's turn.", _SESSION, _KEEP, _JSON)
_command("approve", "scripting", "Answer an approval.", _SESSION, _approve, _JSON)
_command("schedule", "schedule", "Create, list or delete a session's schedules.", _schedule)
_command("search", "sessions", "Search what was said and done.", _QUERY, _ONLY, _limit(20), _JSON, _configured)
_command("fork", "sessions", "Make a session that goes on from this one.", _SESSION, _AT, _configured)
_command("compact", "sessions", "Replace the older part of a session's context with a summary.", _SESSION, _configured)
_command("rename", "sessions", "Give a session a title.", _SESSION, _TITLE, _configured)
_command("archive", "sessions", "Take a session off the list.", _SESSION, _UNDO, _configured)
_command("delete", "sessions", "Delete a session. Its forks stay whole.", _SESSION, _configured)
_command("export", "transfer", "Print a session.", _SESSION, _export, _configured)
_command("import", "transfer", "Make a session of exported JSONL.", _SOURCE, _CWD, _configured)
_command("explain", "transfer", "Print a step's request, and how it follows the last.", _SESSION, _STEP, _configured)
_command("usage", "usage", "Show tokens and cost by session, day and model.", _ONLY, _usage, _JSON, _configured)
_command("status", "status", "Show the daemon's supervision tree.", _JSON)
_command("token", "access", "Create, list or revoke named tokens.", _token)
_command("plugin", "plugin", "Add, remove or list plugins.", _plugin)
_command("trust", "trust", "Let a project's .mcp.json run.", _trust)
_command("schema", "schema", "Print the websocket protocol's JSON Schema.")
_command("demo", "demo", "Watch a scripted model fix a test while its daemon is killed. Needs no key.")
_command("doctor", "doctor", "Check the configuration, keys, sandbox and log.", _configured)
_command("backup", "backup", "Copy the log, also while it is in use.", _argument("file", "where to put the copy", Path))
_command("verify", "verify", "Check that every session in the log is whole.", _BACKUP)
