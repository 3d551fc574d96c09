"""What every world must do, unsandboxed and under each sandbox, through the seam alone.

Each test also runs over ssh, under its first sandbox; with EVERY_WORLD=1, under them all.
"""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from callboard.actors.plugins.world.core import scratch
from callboard.actors.plugins.world.core.output import END_BYTES
from callboard.actors.seams.world import Place, World, WorldError
from support.needs import need
from support.processes import alive, descendants, marker, sleepers, stubborn_tree
from support.runtime import running, soon

SANDBOXES = ["bubblewrap", "landlock"]
everywhere = pytest.mark.sandboxes([*SANDBOXES, "none"])
confined = pytest.mark.sandboxes(SANDBOXES)
SECRETS = {"SOME_TOKEN": "hush", "DB_PASSWORD": "hush", "DATABASE_URL": "pg://me:hush@db/x", "SSH_AUTH_SOCK": "/hush"}
SECRETS["JAVA_OPTS"] = "-Ddb.password=hush"
GIT = "git -c user.name=T -c user.email=t@example.com"


class Trial:
    def __init__(self, world, cwd, permission):
        self.world, self.cwd, self.permission, self.shown = world, cwd, permission, []

    def at(self, cwd, permission=None):
        return Trial(self.world, cwd, permission or self.permission)

    @property
    def space(self):
        return self.world.enter(Place("session", str(self.cwd), self.permission))

    async def run(self, command, timeout_s=20):
        async def show(text):
            self.shown.append(text)

        return await self.space.run(command, timeout_s, show, "call")

    async def ok(self, command):
        ended = await self.run(command)
        assert (ended.code, ended.notes) == (0, ()), ended.output
        return ended.output

    async def python(self, code):
        return await self.run(f"{sys.executable} -I - <<'END'\n{code}\nEND")


def pytest_generate_tests(metafunc):
    if "trial" in metafunc.fixturenames:
        kinds = next(it.args[0] for it in metafunc.definition.iter_markers("sandboxes"))
        far = kinds if os.environ.get("EVERY_WORLD") else kinds[:1]
        metafunc.parametrize(("sandbox", "link"), [*((it, "here") for it in kinds), *((it, "ssh") for it in far)])


@pytest.fixture
def trial(tmp_path, server, sandbox, link, request):
    sshd = request.getfixturevalue("sshd") if link == "ssh" else None

    @contextlib.asynccontextmanager
    async def opened(env=None, **config):
        env = {**SECRETS, "PLAIN": "kept", **(env or {})}
        if sshd:
            config |= sshd.world(tmp_path / "home")
            login = {"HOME": tmp_path, "PATH": os.environ["PATH"], **env}
            config["command"] += ["env", *(shlex.quote(f"{name}={it}") for name, it in login.items())]
            (tmp_path / "home/scratch").mkdir(parents=True, exist_ok=True)
            for code in sshd.folder.glob("code-*"):  # which an earlier test has had sent
                shutil.copytree(code, tmp_path / "home/scratch" / code.name, copy_function=os.link)
        async with running(
            tmp_path, server, rows={"world": {"config": {"sandbox": sandbox, **config}}}, env=env
        ) as app:
            world = app.tree[World]
            need((await world.sandbox()).name == sandbox, f"{sandbox} does not work on this machine")
            it = Trial(world, app.workspace, "full-access" if sandbox == "none" else "workspace-write")
            it.processes = lambda: descendants(sshd.pid if sshd else os.getpid())
            yield it
        for code in tmp_path.glob("home/scratch/code-*") if sshd and not any(sshd.folder.glob("code-*")) else ():
            code.rename(sshd.folder / code.name)

    return opened


def outside(command, cwd):
    need(shutil.which("git"), "git is not installed")
    variables = {"PATH": os.environ["PATH"], "HOME": str(cwd)}
    return subprocess.run(
        command, shell=True, cwd=cwd, env=variables, check=True, capture_output=True, text=True
    ).stdout


# Commands


@everywhere
async def test_a_command_gives_its_output_and_status(trial):
    async with trial() as it:
        ended = await it.run(r"pwd; echo err >&2; printf '\xff é'; exit 3")
        assert (ended.output, ended.code, ended.timed_out) == (f"{it.cwd}\nerr\n\ufffd é", 3, False)
        assert (await it.run("kill -9 $$")).code == 137
        assert await it.ok("yes | head -n 1; echo $PLAIN") == "y\nkept\n"
        assert await it.ok("ls /proc/self/fd") == "0\n1\n2\n3\n"
        for bad in ("echo \0", "#" * 200_000):
            with pytest.raises(WorldError, match="A command"):
                await it.run(bad)


@everywhere
@pytest.mark.parametrize("ending", ["cancel", "timeout", "exit"])
async def test_the_whole_tree_ends_with_its_command(trial, ending):
    command = stubborn_tree(mark := marker()).replace("wait", "until [ -e go ]; do sleep 0.01; done")
    async with trial() as it, trio.open_nursery() as nursery:
        async with trio.open_nursery() as inner:
            inner.start_soon(it.run, command, 1 if ending == "timeout" else 20)
            await soon(lambda: len(sleepers(mark)) == 4 and it.shown == ["up\n"])
            if ending == "cancel":
                inner.cancel_scope.cancel()
            elif ending == "exit":
                (it.cwd / "go").touch()
        assert not sleepers(mark)
        nursery.cancel_scope.cancel()


@everywhere
async def test_a_cancel_at_any_moment_of_the_start_leaves_nothing(trial):
    mark = marker()
    async with trial() as it:
        for tenths_of_a_millisecond in range(0, 200, 5):
            with trio.move_on_after(tenths_of_a_millisecond / 10_000):
                await it.run(stubborn_tree(mark))
            assert not sleepers(mark)
        assert await it.ok("echo fine") == "fine\n"


@everywhere
@pytest.mark.parametrize(
    "command",
    ["cat", "read -r line", "cat /dev/tty", "setsid sleep 300 &", "yes >&2 & sleep 0.05", "exec >&- 2>&-; sleep 0.05"],
)
async def test_no_descriptor_can_hang_a_command(trial, command):
    async with trial() as it:
        assert not (await it.run(command, 10)).timed_out


@pytest.mark.sandboxes(["none"])
async def test_the_world_mends_itself_when_its_own_processes_are_killed(trial):
    async with trial() as it:
        with pytest.raises(WorldError, match="died"):
            await it.run(stubborn_tree(mark := marker()).replace("wait", "sleep 0.1; kill -9 $PPID; wait"))
        await soon(lambda: not sleepers(mark))
        assert await it.ok("kill -STOP $PPID; kill -IO $PPID; echo on") == "on\n"
        for pid in (family := it.processes()):
            with contextlib.suppress(ProcessLookupError):  # it has followed its parent
                os.kill(pid, signal.SIGKILL)
        await soon(lambda: not any(map(alive, family)))
        await trio.sleep(0.05)  # a far end's death takes a moment to be heard of
        assert await it.ok("echo again") == "again\n"


@everywhere
async def test_a_flood_of_output_is_spilled_under_a_cap_to_a_file_that_the_model_can_read(trial):
    async with trial() as it:
        output = await it.ok("seq 200000")
        path = output.split("All of it is in ")[1].split()[0]
        assert (output[:4], output[-7:], len(output) < 2 * END_BYTES + 300) == ("1\n2\n", "200000\n", True)
        assert "123456" in (await it.space.page(path, 123456, 1)).text
        assert "123456" in await it.space.grep("^123456$", path, None)
        assert (await it.ok(f"wc -l < {path}"), os.stat(path).st_mode & 0o777) == ("200000\n", 0o600)
        output = await it.ok("head -c 1000000000 /dev/zero; echo end")
        assert (output[-4:], os.path.getsize(path)) == ("end\n", scratch.SPILL_FILE_BYTES)
        assert len("".join(it.shown)) < 1_000_000
        peaks = [Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0] for pid in it.processes()]
        assert max(map(int, peaks)) < 40_000


def test_the_oldest_spills_make_room_and_stale_folders_go(tmp_path):
    for number in range(20):
        scratch.prepare(folder := str(tmp_path / f"s{number}"))
        with open(path := f"{folder}/output/call.txt", "wb") as file:
            file.truncate(scratch.SPILL_FILE_BYTES)
        os.utime(path, (number, number))
    scratch.make_room(str(tmp_path))
    assert sorted(int(path.parts[-3][1:]) for path in tmp_path.glob("*/output/*")) == list(range(5, 20))
    os.utime(tmp_path / "s9", (0, 0))
    scratch.sweep(str(tmp_path))
    assert (len(list(tmp_path.iterdir())), (tmp_path / "s9").exists()) == (19, False)


# Terminals and programs


@everywhere
async def test_a_terminal_shows_a_screen_takes_ctrl_c_and_owns_its_processes(trial):
    mark = marker()
    async with trial() as it:
        async with it.space.open_terminal("PS1='$ ' bash --norc", 9) as terminal:
            assert (await terminal.first()).text == "$"
            drawn = await terminal.exchange(
                r"printf '\e[2J\e[H\e[31mno\r字\e[0m%s\n' $TERM >/dev/tty" + "\r", 9, "linux"
            )
            assert drawn.text == "字linux\n$"
            flood = (await terminal.exchange(f"(setsid sleep {mark} &); seq 900; sleep {mark}\r", 9, "899")).text
            assert flood.startswith("[… ") and flood.endswith("\n899\n900") and len(sleepers(mark)) == 2
            assert (await terminal.exchange("\x03", 9, "$")).text.endswith("^C\n$") and len(sleepers(mark)) == 1
        assert not sleepers(mark)


@confined
async def test_a_terminal_and_a_program_are_confined(trial, tmp_path):
    async with trial() as it:
        outside("git init -q", it.cwd)
        async with it.space.open_terminal(
            "touch in ../out .git/hooks/pre-commit; echo $SOME_TOKEN.; cat", 9
        ) as terminal:
            assert "hush" not in (await terminal.first()).text
            assert not (it.cwd / ".git/hooks/pre-commit").exists()
        async with it.space.open_program(["sh", "-c", "touch program; cat"], {}) as program:
            sent, heard = b"x" * 3_000_000, b""
            async with trio.open_nursery() as nursery:
                nursery.start_soon(program.send, sent)
                while len(heard) < len(sent):
                    heard += await program.receive()
        assert heard == sent and not (tmp_path / "out").exists()
        assert sorted(path.name for path in it.cwd.iterdir()) == [".git", "in"]


# Files


@everywhere
async def test_file_tools_and_commands_see_the_same_files(trial):
    async with trial() as it:
        made = await it.space.write("src/a.py", "one\n", seen={}, token="1")
        edit = {"seen": {made.path: made.stamp}}
        assert "+two" in (await it.space.edit("src/a.py", "one", "two", False, token=None, **edit)).diff
        assert await it.ok("cat src/a.py") == "one\n"
        first = await it.space.edit("src/a.py", "one", "one two", False, token="2", **edit)
        assert await it.space.edit("src/a.py", "one", "one two", False, token="2", **edit) == first
        assert await it.space.read("src/a.py") == "one two\n"
        assert "src/a.py" in await it.space.glob("*.py", None)
        assert "one two" in await it.space.grep("two", None, None)
        temporary = (await it.ok("echo kept > $TMPDIR/t; echo -n $TMPDIR")) + "/t"
        assert await it.space.read(temporary) == await it.space.read("$TMPDIR/t") == "kept\n"
        with pytest.raises(WorldError, match="nope"):
            await it.space.page("nope", None, None)


@everywhere
async def test_a_search_can_be_cancelled_in_the_middle_of_a_regex(trial):
    async with trial() as it:
        (it.cwd / "a").write_text("a" * 100 + "!")
        await it.ok("true")
        before = set(it.processes())
        with trio.move_on_after(0.3) as scope:
            await it.space.grep("(?=a)(a+)+$", None, None)
        assert scope.cancelled_caught
        await soon(lambda: set(it.processes()) < before)


# Ordinary work


@everywhere
@pytest.mark.parametrize("where", ["workspace", "workspace/sub", "tree"])
async def test_git_commits_work_in_a_repository_its_subfolder_and_a_worktree(trial, tmp_path, where):
    async with trial() as it:
        outside(f"git init -q; mkdir sub; {GIT} commit -q --allow-empty -m one; git worktree add -q ../tree", it.cwd)
        await it.at(tmp_path / where).ok(f"touch new; git add new; {GIT} commit -qm two; git checkout -qb topic")
        assert outside("git log --format=%s", tmp_path / where) == "two\none\n"


@everywhere
async def test_git_init_clone_pytest_and_a_compiler_work(trial):
    need(shutil.which("cc") and shutil.which("git"), "cc or git is not installed")
    async with trial() as it:
        await it.ok("git init -q && git config user.name T && git config user.email t@example.com")
        await it.ok("echo 'int main() {return 0;}' > a.c && cc a.c && ./a.out && git add a.c && git commit -qm a")
        await it.ok("git clone -q . copy && git worktree add -q side && mv copy moved")
        (it.cwd / "test_a.py").write_text("def test_a(tmp_path):\n    (tmp_path / 'a').write_text('a')\n")
        assert "1 passed" in await it.ok(f"{sys.executable} -m pytest -q test_a.py")
        pair = (
            "import socket; a = socket.socket(socket.AF_UNIX); a.bind('s'); a.listen(); socket.socket(1).connect('s')"
        )
        if not any("Unix sockets" in gap for gap in (await it.world.sandbox()).gaps):
            assert (await it.python(pair)).code == 0


# Confinement


async def denied(operation):
    with pytest.raises(WorldError) as error:
        await operation
    return error.value.denied


@confined
async def test_nothing_outside_can_be_written_and_links_do_not_help(trial, tmp_path):
    (victim := tmp_path / "victim").write_text("whole")
    async with trial() as it:
        (it.cwd / "link").symlink_to(victim)
        (it.cwd / "up").symlink_to(tmp_path)
        assert await it.ok("cat link") == await it.space.read("link") == "whole"
        for command in (
            ">> ../victim",
            "> link",
            "touch up/new",
            "rm ../victim",
            "mv ../victim .",
            "ln ../victim hard",
        ):
            assert (await it.run(command)).code, command
        assert (await it.python("import os; os.truncate('../victim', 0)")).code
        assert (await it.run(f"mount -o remount,rw /; umount {tmp_path}/home; > ../victim")).code
        for path in ("../new", "link", "up/new", str(tmp_path / "workspace-twin")):
            assert await denied(it.space.write(path, "x", seen={}, token=path))
    assert (victim.read_text(), (tmp_path / "new").exists()) == ("whole", False)


@confined
async def test_read_only_writes_only_its_temporary_folder(trial):
    async with trial() as it:
        reader = it.at(it.cwd, "read-only")
        assert (await reader.run("touch a")).code
        assert await denied(reader.space.write("a", "", seen={}, token="1"))
        await reader.ok("touch $TMPDIR/a")
        assert not list(it.cwd.iterdir())


@confined
async def test_secrets_are_out_of_reach(trial, tmp_path):
    paths = [tmp_path / name for name in (".ssh/id", ".aws/credentials", ".netrc", "home/patch.txt", "extra/x")]
    paths.append(tmp_path / "home/scratch/other/tmp/x")
    for path in paths:
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("hush")
    (tmp_path / "dots").write_text("hush")
    paths[1].unlink()
    paths[1].symlink_to(tmp_path / "dots")
    async with trial(hidden=["~/extra"]) as it:
        for number, path in enumerate(paths):
            (it.cwd / f"link{number}").symlink_to(path)
            assert "hush" not in (await it.run(f"cat {path} link{number} /proc/*/root{path}")).output
            assert await denied(it.space.read(str(path)))
            assert await denied(it.space.page(f"link{number}", None, None))
        assert "hush" not in (await it.space.grep("h[u]sh", str(tmp_path), None)).replace("h[u]sh", "")
        assert ".ssh" not in await it.space.glob("**/*", str(tmp_path))
        seen = (await it.run("env; cat /proc/*/environ")).output
        assert not any(secret in seen for secret in ("hush", "sk-scripted", "PYTEST_CURRENT_TEST"))
        assert await denied(it.space.read(f"/proc/{os.getpid()}/environ"))


@confined
@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_an_option_and_service_sockets_are_not(trial, tmp_path, network):
    with contextlib.ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        (udp := stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))).bind(("127.0.0.1", 0))
        async with trial(network=network) as it:
            assert (
                (await it.python(f"import socket; socket.create_connection({tcp.getsockname()})")).code == 0
            ) == network
            await it.python(f"import socket; socket.socket(type=2).sendto(b'x', {udp.getsockname()})")
            with trio.move_on_after(0.05) as silence:
                await trio.lowlevel.wait_readable(udp)
            assert silence.cancelled_caught != network
            for address in (str(tmp_path / "s"), str(it.cwd / "s"), f"\0callboard-test-{marker()}"):
                (service := stack.enter_context(socket.socket(socket.AF_UNIX))).bind(address)
                service.listen()
                assert (await it.python(f"import socket; socket.socket(1).connect({address!r})")).code, address


@confined
async def test_extra_folders_and_variables_are_options(trial, tmp_path):
    (tmp_path / "cache").mkdir()
    async with trial(writable=["~/cache"], pass_env=["SOME_TOKEN"]) as it:
        assert await it.ok("touch ../cache/a; echo $SOME_TOKEN$DB_PASSWORD") == "hush\n"
        assert (await it.space.write("../cache/b", "", seen={}, token="1")).created
        assert (await it.at(it.cwd, "read-only").run("touch ../cache/c")).code


HOOK = "printf '#!/bin/sh\\ntouch ~/ran' > {0}; chmod +x {0}"
MONITOR = "printf '[core]\\n\\tfsmonitor = touch ~/ran\\n' >> {0}"
PLANTS = {
    "a hook": HOOK.format(".git/hooks/pre-commit"),
    "config": MONITOR.format(".git/config"),
    "config by rename": f"cp .git/config c; {MONITOR.format('c')}; mv c .git/config",
    "the hooks folder": f"mkdir h; {HOOK.format('h/pre-commit')}; rm -rf .git/hooks; ln -s ../h .git/hooks",
    "the git folder": f"cp -r .git g; {MONITOR.format('g/config')}; mv .git old && mv g .git",
    "a link for the git folder": f"cp -r .git g; {MONITOR.format('g/config')}; mv .git old && ln -s g .git",
    "a file for the git folder": f"cp -r .git g; {MONITOR.format('g/config')}; mv .git old && echo gitdir: g > .git",
    "a common folder": f"cp -r .git g; {MONITOR.format('g/config')}; echo ../g > .git/commondir",
    "a nested repository": HOOK.format("lib/old/.git/hooks/pre-commit"),
    "a new repository": "git init -q lib/new; cd lib/new; "
    f"{MONITOR.format('.git/config')}; {HOOK.format('.git/hooks/pre-commit')}",
    "a hooks path": f"cd lib/old; mkdir h; git config core.hooksPath h; {HOOK.format('h/pre-commit')}",
    "a folder prepared earlier": f"cp -r .git g; {MONITOR.format('g/config')}; THEN "
    "mkdir lib/p; echo gitdir: ../../g > lib/p/.git",
    "a folder made unwritable": f"{HOOK.format('.git/hooks/pre-commit')}; chmod 555 .git/hooks",
}


def use_git(cwd):
    for folder in (cwd, *cwd.glob("lib/*")):
        outside(f"export HOME={cwd.parent}; git status; {GIT} commit --allow-empty -m x; true", folder)
    return (cwd.parent / "ran").exists()


@everywhere
@pytest.mark.parametrize("plant", PLANTS)
async def test_nothing_can_be_planted_for_git_to_run(trial, sandbox, plant):
    async with trial() as it:
        outside("git init -q; git init -q lib/old", it.cwd)
        for command in PLANTS[plant].split("THEN"):
            ended = await it.run(command)
        assert use_git(it.cwd) == (sandbox == "none")  # which shows that each of them would work
        assert sandbox == "none" or ended.code or "was undone" in ended.notes[0]


@confined
async def test_what_was_planted_is_undone_after_a_cancel_and_despite_overlapping_commands(trial):
    hook = Path("lib/old/.git/hooks/pre-commit")
    async with trial() as it:
        outside("git init -q; git init -q lib/old", it.cwd)
        async with trio.open_nursery() as outer:
            async with trio.open_nursery() as inner:
                inner.start_soon(it.run, f"{HOOK.format(hook)}; sleep 20")
                await soon((it.cwd / hook).exists)
                outer.start_soon(it.run, "touch began; until [ -e go ]; do sleep 0.01; done")
                await soon((it.cwd / "began").exists)
                inner.cancel_scope.cancel()
            assert "was undone" in "".join(it.shown)
            (it.cwd / "go").touch()
        assert not use_git(it.cwd)


@confined
async def test_settings_and_git_s_folder_are_closed_to_commands_and_file_tools(trial):
    async with trial() as it:
        outside("git init -q; git config core.hooksPath hooks; mkdir hooks; echo {} > .mcp.json", it.cwd)
        ended = await it.run(
            "echo x > .mcp.json; touch hooks/pre-commit; mkdir .callboard; echo x > .callboard/patch.toml"
        )
        assert sorted(path.name for path in it.cwd.iterdir()) == [".git", ".mcp.json", "hooks"]
        assert ((it.cwd / ".mcp.json").read_text(), list((it.cwd / "hooks").iterdir())) == ("{}\n", [])
        kept = next(note for note in ended.notes if ".callboard" in note).split("kept as ")[1].rstrip(".")
        assert Path(kept, "patch.toml").read_text() == "x\n"
        for path in (".git/hooks/pre-commit", "a/b/.git/config", "sub/.git", ".callboard/a", "hooks/pre-commit"):
            assert await denied(it.space.write(path, "x", seen={}, token=path)), path


@confined
async def test_a_planted_pointer_or_program_gains_nothing(trial, tmp_path):
    (tmp_path / "other").mkdir()
    outside("git init -q", tmp_path / "other")
    async with trial(env={"PATH": f"{tmp_path}/workspace/bin:{os.environ['PATH']}"}) as it:
        for pointer in (f"echo gitdir: {tmp_path}/other/.git > .git", f"ln -s {tmp_path}/other/.git .git"):
            await it.run(f"rm -f .git; {pointer}")
            assert (await it.run("touch ../other/.git/planted")).code
        await it.run(f"mkdir bin; {HOOK.format('bin/rg')}")
        await it.space.grep("x", None, None)
        assert not (tmp_path / "ran").exists()


@confined
async def test_a_workspace_that_contains_the_home(trial, tmp_path, sandbox):
    async with trial() as it:
        place = Place("session", str(tmp_path), "workspace-write")
        if sandbox == "landlock":
            with pytest.raises(WorldError, match="Landlock cannot hide"):
                await it.world.admit(place)
        else:
            await it.world.admit(place)
            ended = await it.at(tmp_path).run("touch mine .bashrc; cat home/log.sqlite; touch home/patch.toml")
            assert "SQLite" not in ended.output
            assert [(tmp_path / name).exists() for name in ("mine", ".bashrc", "home/patch.toml")] == [
                True,
                False,
                False,
            ]
        with pytest.raises(WorldError, match="hidden from sessions"):
            await it.world.admit(Place("session", str(tmp_path / "home"), "workspace-write"))


@pytest.mark.sandboxes(["none"])
async def test_with_no_sandbox_a_confined_command_is_refused(trial):
    async with trial() as it:
        assert await denied(it.at(it.cwd, "workspace-write").run("touch a"))
        assert not (it.cwd / "a").exists()


@confined
@pytest.mark.parametrize(
    ("setup", "plant"),
    [
        (
            "mkdir -p .husky/_; git config core.hooksPath .husky/_; touch .husky/pre-commit",
            "echo x >> .husky/pre-commit",
        ),
        ("git config -f ../.gitconfig core.hooksPath h", "mkdir h; echo x > h/pre-commit"),
        ("mkdir -p t/h; git config core.hooksPath t/h", "mv t old; cp -r old t; echo x > t/h/pre-commit"),
    ],
)
async def test_hooks_are_guarded_wherever_git_is_told_to_look(trial, setup, plant):
    async with trial() as it:
        outside(f"git init -q; {setup}", it.cwd)
        await it.run(plant)
        assert not any(path.read_text() for path in it.cwd.rglob("pre-commit"))


@confined
async def test_a_hard_link_does_not_open_a_hook_to_the_file_tools(trial):
    async with trial() as it:
        outside("git init -q r; echo true > r/.git/hooks/pre-commit; ln r/.git/hooks/pre-commit alias", it.cwd)
        page = await it.space.page("alias", None, None)
        assert await denied(it.space.edit("alias", "true", "false", False, seen={page.path: page.stamp}, token="1"))


@confined
async def test_the_user_s_own_repositories_survive_being_moved_and_replaced(trial):
    dress = f"git config core.sshCommand mine; {HOOK.format('.git/hooks/pre-commit')}"
    async with trial() as it:
        for folder in ("a/b/c/deep", "near", "one", "two"):
            outside(f"git init -q {folder}; cd {folder}; {GIT} commit -q --allow-empty -m x; {dress}", it.cwd)
        outside("git clone -q one dep; sleep 0.02", it.cwd)
        for command in (
            "mv a/b/c/deep deep",
            "mv near/.git off",
            "mv off near/.git",
            "rm -rf dep; git clone -q two dep",
        ):
            await it.ok(command)
        await it.ok("cd one; git worktree add -q ../wt; git clone -q --sparse . ../thin")
        await it.ok("cd one; git worktree remove ../wt")
        for folder in ("deep", "near"):
            assert outside("git config core.sshCommand; ls .git/hooks/pre-commit", it.cwd / folder).startswith("mine")
        assert outside("git remote get-url origin", it.cwd / "dep").endswith("two\n")


@confined
async def test_beside_a_job_an_approved_change_stays_and_the_job_s_own_does_not(trial):
    job = f"touch began; until [ -e go ]; do sleep 0.01; done; {MONITOR.format('.git/config')}"
    async with trial() as it:
        outside("git init -q", it.cwd)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(it.run, job)
            await soon((it.cwd / "began").exists)
            await it.at(it.cwd, "full-access").ok("git config alias.hi '!echo hi'")
            await it.ok("true")
            (it.cwd / "go").touch()
        assert (outside("git hi", it.cwd), use_git(it.cwd)) == ("hi\n", False)
