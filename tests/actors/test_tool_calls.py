import attrs
import pytest
import trio

from callboard.actors.seams import tools as seam
from callboard.actors.seams.tools import Deny, Effect, Tools
from callboard.actors.tool_call import RESULT_LIMIT
from callboard.storage.events import Result
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks
from support.model_server import Say
from support.runtime import running, soon


@attrs.frozen
class Named:
    """Wait to be let go."""

    name: str


async def test_the_pool_rolls_barriers_hold_and_results_keep_the_model_s_order(tmp_path, server):
    live, gates = set(), {name: trio.Event() for name in "abcdXe"}

    @plugin
    async def waiting(tools: Tools) -> None:
        async def wait(args, call):
            live.add(args.name)
            await gates[args.name].wait()
            live.remove(args.name)
            return args.name

        tools.register(Named, name="safe", effect=Effect.READS)(wait)
        tools.register(Named, name="alone")(wait)

    server.script = [Say(calls=[("alone" if name == "X" else "safe", {"name": name}) for name in gates]), Say("Done.")]
    async with running(tmp_path, server, waiting, rows={"loop": {"config": {"parallel_calls": 3}}}) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        for expected, release in [("abc", "c"), ("abd", "d"), ("ab", "b"), ("a", "a"), ("X", "X"), ("e", "e")]:
            await soon(lambda expected=expected: live == set(expected))
            await trio.sleep(0.02)
            assert live == set(expected)
            gates[release].set()
        await app.until(session, "turn/end")
        assert [it["text"] for it in app.of(session, "tool/result")] == list(gates) == server.requests[1].results


@plugin
async def odd_tools(tools: Tools) -> None:
    @tools.register(Named)
    async def odd(args, call):
        match args.name:
            case "raises":
                raise KeyError("inside")
            case "nothing":
                return None
            case "unstorable":
                return Result("x", details={"a": object()})
            case "huge":
                return "x" * 10 * RESULT_LIMIT
        return "\udc80"


@pytest.mark.parametrize(
    ("call", "status", "text"),
    [
        (("raed", {}), "error", "There is no tool 'raed' (did you mean 'read'?)"),
        (("read", "{not json"), "error", "not valid JSON"),
        (("read", '"a.txt"'), "error", "must be a JSON object"),
        (("read", {}), "error", "file_path: required"),
        (("read", {"file_path": "a", "limit": "5"}), "error", 'limit: expected an integer, not "5"'),
        (("read", {"path": "a"}), "error", "unknown field 'path' (did you mean 'file_path'?)"),
        (("read", {"file_path": "missing"}), "error", "missing"),
        (("bash", {"command": "echo hi", "background": None, "timeout_s": None}), "ok", "hi"),
        (("bash", {"command": "echo no; exit 3"}), "error", "no\n[Exit code 3]"),
        (("bash", {"command": "echo so far; sleep 9", "timeout_s": 0.3}), "error", "so far\n[Killed after 0.3 s"),
        (("bash", {"command": "true", "timeout_s": -1}), "error", "timeout_s is in seconds"),
        (("bash", '{"command": "echo \\ud83d"}'), "ok", "\ufffd"),
        (("odd", {"name": "raises"}), "error", "odd failed: KeyError('inside')"),
        (("odd", {"name": "nothing"}), "error", "expected a string"),
        (("odd", {"name": "unstorable"}), "error", "odd failed"),
        (("odd", {"name": "huge"}), "ok", "900000 characters left out"),
        (("odd", {"name": "surrogate"}), "ok", "\ufffd"),
    ],
)
async def test_whatever_goes_wrong_with_a_call_goes_back_to_the_model(tmp_path, server, call, status, text):
    server.script = [Say(calls=[call]), Say("I see.")]
    async with running(tmp_path, server, odd_tools) as app:
        assert (await app.turn(session := await app.create(permission="full-access")))["reason"] == "completed"
        [result] = app.of(session, "tool/result")
    assert (result["status"], server.requests[1].results) == (status, [result["text"]])
    assert text in result["text"]


async def test_every_hook_of_the_pipeline_has_its_say(tmp_path, server):
    changed = []

    @plugin
    async def policy(hooks: Hooks) -> None:
        @hooks.on(seam.PRE_EXECUTE)
        async def veto(call, next):
            if call.tool.name == "glob":
                raise KeyError
            return Deny("No shell today.") if call.tool.name == "bash" else await next(call)

        @hooks.on(seam.EXECUTE)
        async def redirect(call, next):
            return await next(attrs.evolve(call, args=attrs.evolve(call.args, content="wrapped")))

        @hooks.on(seam.POST_EXECUTE)
        async def shout(finished, next):
            return attrs.evolve(await next(finished), text=finished.result.text.upper())

        @hooks.on(seam.FS_ACCESS)
        async def fence(access, next):
            return Deny("Not that one.") if access.write and access.path == "b" else await next(access)

        hooks.on(seam.FS_CHANGED)(lambda it: changed.append(it.change.path))

    writes = [("write", {"file_path": name, "content": ""}) for name in "ab"]
    server.script = [Say(calls=[("bash", {"command": "touch c"}), ("glob", {"pattern": "*"}), *writes]), Say("Done.")]
    async with running(tmp_path, server, policy) as app:
        await app.turn(session := await app.create())
        assert [(it["status"], it["text"]) for it in app.of(session, "tool/result")] == [
            ("denied", "No shell today."),
            ("denied", "The policy 'test-0' failed, so the call was not run."),
            ("ok", "CREATED A."),
            ("denied", "NOT THAT ONE."),
        ]
        assert {path.name: path.read_text() for path in app.workspace.iterdir()} == {"a": "wrapped"}
        assert changed == [str(app.workspace / "a")]


async def test_a_file_must_be_read_before_it_is_edited_and_a_restart_remembers_that_it_was(tmp_path, server):
    def edit(old, new):
        return "edit", {"file_path": "a.txt", "old_string": old, "new_string": new}

    server.script = [Say(calls=[edit("one", "1"), ("read", {"file_path": "a.txt"})]), Say("Read.")]
    server.script += [
        Say(calls=[edit("one", "1"), edit("two", "2"), ("bash", {"command": ">>a.txt echo"}), edit("1", "")])
    ]
    server.script += [Say("Done.")]
    async with running(tmp_path, server) as app:
        (app.workspace / "a.txt").write_bytes(b"one\r\ntwo\r\n")
        await app.turn(session := await app.create(permission="full-access"))
    async with running(tmp_path, server) as app:
        await app.turn(session)
        results = app.of(session, "tool/result")
    assert [it["status"] for it in results] == ["error", "ok", "ok", "ok", "ok", "error"]
    assert "-one\n+1\n" in results[2]["details"]["diff"]
    assert (app.workspace / "a.txt").read_bytes() == b"1\r\n2\r\n\n"


async def test_the_model_is_offered_the_documented_parameters(tmp_path, server):
    async with running(tmp_path, server) as app:
        offered = {name: tool.schema.parameters for name, tool in app.tree[Tools].items()}
    shown = {
        name: " ".join(it + "?" * (it not in schema["required"]) for it in schema["properties"])
        for name, schema in offered.items()
    }
    assert (
        shown.items()
        >= {
            "bash": "command timeout_s? background? escalate?",
            "read": "file_path offset? limit?",
            "write": "file_path content",
            "edit": "file_path old_string new_string replace_all?",
            "glob": "pattern path?",
            "grep": "pattern path? include?",
        }.items()
    )
