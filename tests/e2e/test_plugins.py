"""Profiles, reloading and `callboard plugin`, on a real daemon."""

import json
import subprocess
import threading
import tomllib
import urllib.error
import urllib.request
import zipfile

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.daemon import RpcError, of
from support.model_server import Say
from support.processes import eventually

ACME = '''
import attrs
from callboard.api import AsPrompt, Cell, Commands, Environment, Event, Methods, Tools, event, plugin

BUNDLE = {"acme": {"plugin": "acme:acme", "config": {"word": "hello"}}}

@attrs.frozen
class Config:
    word: str = "hello"

@attrs.frozen
class Nothing:
    """Greet."""

@event("acme/greeted")
@attrs.frozen
class Greeted(Event):
    word: str

    def for_model(self):
        return f"Acme said {self.word}."

@plugin
async def acme(
    cell: Cell, config: Config, tools: Tools, methods: Methods, commands: Commands, environment: Environment
) -> None:
    if config.word == "boom":
        raise KeyError("boom")
    if config.word == "exit":
        raise SystemExit("set a key")
    if config.word == "later":
        cell.spawn("worker", lambda _: {}["later"])

    @tools.register(Nothing)
    async def greet(args, call):
        with (environment.data("acme") / "count").open("a") as file:
            file.write("x")
        await call.agent.record(Greeted(config.word))
        return f"{config.word} VERSION"

    @methods.register("acme/word", Nothing)
    async def word(params):
        return f"{config.word} VERSION"

    @commands.register("shout")
    async def shout(agent, text):
        """Say it louder."""
        assert text != "fire"
        return AsPrompt(text.upper()) if text else "Shout what?"
'''
BACKEND = """
import shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    return shutil.copy("acme-1-py3-none-any.whl", wheel_directory).rpartition("/")[2]
"""


def package(folder, version):
    """A project that builds with nothing from a registry. It needs Callboard, which pip must not go looking for."""
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / "acme-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("acme.py", ACME.replace("VERSION", version))
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1\nRequires-Dist: callboard\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[callboard.bundles]\nacme = acme:BUNDLE\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"acme-1.dist-info/{name}", text)
    (folder / "backend.py").write_text(BACKEND)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    return folder


def plugin(home, *args, **env):
    done = home.run("plugin", *args, env={"PIP_NO_INDEX": "1", **env})
    assert done.returncode == 0, done.stderr
    return done.stdout


def word(client):
    try:
        return client.call("acme/word")
    except RpcError:
        return None


def test_a_package_is_added_used_patched_mid_stream_removed_and_added_again(home, server, tmp_path):
    greet = Say("So", calls=[("greet", {})], hold=(hold := threading.Event()))
    server.script = [greet, Say("One."), Say("Two."), greet, Say("Three.")]
    client = home.serve()
    plugin(home, "add", package(tmp_path / "acme", "v1"))
    eventually(lambda: word(client) == "hello v1")
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    client.until(session, "assistant/chunk")
    home.patch('[rows.acme.config]\nword = "hi"')
    eventually(lambda: word(client) == "hi v1")
    hold.set()
    assert client.until(session, "turn/end")["reason"] == "completed"
    assert (server.requests[1].results, server.requests[1].user_texts[-1]) == (["hi v1"], "Acme said hi.")
    assert [json.loads(line)["profile"] for line in plugin(home, "list", "--json").splitlines()] == ["headless", "web"]

    plugin(home, "remove", "acme")
    eventually(lambda: word(client) is None)
    assert (plugin(home, "list"), list((home.path / "plugins").iterdir())) == ("", [])
    assert home.run("run", "--session", session, "Without.").stdout == "Two.\n"
    assert ("greet" in server.requests[2].tools, "Acme said hi." in server.requests[2].user_texts) == (False, True)
    assert ("acme/greeted" in home.run("export", session).stdout, home.run("verify").returncode) == (True, 0)

    plugin(home, "add", package(tmp_path / "acme", "v2"))
    eventually(lambda: word(client) == "hi v2")
    client.until(session, "turn/end", 2)
    assert client.turn(session)["reason"] == "completed"
    assert ((home.path / "data/acme/count").read_text(), of(client.events[session], "turn/resume")) == ("xx", [])
    assert "Plugin: acme (acme:acme) starts." in home.run("doctor").stdout


@pytest.mark.parametrize("form", ["git", "name", "file"])
def test_a_plugin_comes_from_a_git_url_a_name_or_a_file(home, server, tmp_path, form):
    folder = package(tmp_path / "acme.git", "v1")
    if form == "git":
        commit = "git init -q; git add .; git -c user.name=T -c user.email=t@example.com commit -qm one"
        subprocess.run(commit, shell=True, cwd=folder, check=True)
    (folder / "acme.py").write_text("\ufeff" + ACME.replace("\n", "\r\n"))
    (home.path / "profiles").mkdir(parents=True)
    (home.path / "profiles/mine.toml").write_text("\ufeff# My own.\r\n[rows.loop.config]\r\nidle_s = 5\r\n")
    source = {"git": f"file://{folder}", "name": "acme", "file": folder / "acme.py"}[form]
    assert "Added acme to mine" in plugin(home, "add", source, "--profile", "mine", PIP_FIND_LINKS=str(folder))
    assert "# My own." in (home.path / "profiles/mine.toml").read_text()
    server.script = lambda seen: Say(seen.user_texts[-1])
    asked = [("/shout it", "--profile", "mine"), ("/shout", "--profile", "mine"), ("/shout it",)]
    assert [home.run("run", *it).stdout for it in asked] == ["IT\n", "Shout what?\n", "/shout it\n"]


@pytest.mark.parametrize(
    ("text", "message"), [("def (", "Cannot load"), ("x = 1", "no function marked @plugin"), (None, "No such file")]
)
def test_a_plugin_that_is_none_changes_nothing(home, tmp_path, text, message):
    if text:
        (tmp_path / "bad.py").write_text(text)
    done = home.run("plugin", "add", tmp_path / "bad.py")
    assert (done.returncode, message in done.stderr) == (2, True)
    assert not [*home.path.glob("profiles/*"), *home.path.glob("plugins/*")]


def cells(client):
    return {it["path"].removeprefix("callboard/"): it for it in client.call("daemon/status")["cells"]}


def test_a_broken_patch_leaves_the_old_rows_and_says_why(home, tmp_path):
    (tmp_path / "acme.py").write_text(ACME)
    plugin(home, "add", tmp_path / "acme.py")
    client = home.serve()
    for text, why in [
        ("[rows", "patch.toml is not valid TOML"),
        ("[rows.acme.config]\nwrod = 1", "patch.toml: row 'acme': unknown field 'wrod' (did you mean 'word'?)"),
        ("[rows.tools]\ndisabled = true", "needs Tools"),
        ('[rows.acme.config]\nword = "boom"\n[rows.loop.config]\nidle_s = 1', "Row 'acme' failed: KeyError"),
        ('[rows.acme]\nrestart = "transient"\nconfig.word = "exit"', "SystemExit"),
        ('[rows.acme.config]\nword = "later"', "KeyError('later')"),
        ('[rows.permissions.config]\ndeny = ["Bash"]', "Did you mean 'bash'"),
    ]:
        (home.path / "patch.toml").write_text(text)
        eventually(lambda why=why: why in cells(client)["reload"]["note"])
        assert word(client) == "hello VERSION"
    assert why in home.run("status").stdout
    (home.path / "patch.toml").unlink()
    (home.path / "patch.toml").symlink_to("moved")
    eventually(lambda: "Cannot read" in cells(client)["reload"]["note"])
    (home.path / "patch.toml").unlink()
    eventually(lambda: not cells(client)["reload"]["note"])
    assert client.call("command/list")["commands"][-1] == {"name": "shout", "description": "Say it louder."}
    assert client.call("command/run", session=client.create(home.workspace), text="/shout")["text"] == "Shout what?"
    with pytest.raises(RpcError, match="The command /shout failed with AssertionError"):
        client.call("command/run", session=client.create(home.workspace), text="/shout fire")
    records = [json.loads(line) for line in home.errors.read_text().splitlines() if not line.startswith("Console: ")]
    assert any(it["level"] == "error" and it["cell"].startswith("callboard/reload") for it in records)


@pytest.mark.parametrize("patch", ["[rows.loop.config]\nidle_s = 9", '[rows.log]\nrestart = "transient"'])
def test_a_turn_goes_on_through_recovery_when_the_loop_or_the_log_changes(home, server, patch):
    server.script = [Say("Half", hold=threading.Event()), Say("Whole.")]
    client, url = home.serve(), home.notice()["url"]
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    client.until(session, "assistant/chunk")
    home.patch(patch)
    eventually(lambda: len(server.requests) == 2 and home.notice())
    if "log" in patch:
        (client := home.connect()).call("session/watch", session=session, after=0)
    assert (client.until(session, "turn/end")["reason"], home.notice()["url"]) == ("completed", url)


def test_the_dump_names_each_value_s_layer_hides_secrets_and_is_itself_a_patch(home):
    secret = 'headers = { x-gate = "hush" }\nbase_url = "https://me:hush@gate.example/v1?sig=hush"\nmax_tokens = 9'
    secret += '\nextra_body = { a = ["--api-key", "hush"], b = "password=hush", c = "pg://u:a/hush@db" }'
    home.patch(f"[rows.loop.config]\nidle_s = 1\ngrace_s = 1\n[rows.model-openai.config]\n{secret}")
    (extra := home.workspace / "extra.toml").write_text(
        '[rows.loop.config]\ngrace_s = 2\n[rows.presets.config."a b"]\nprompt = "x\\ny"'
    )
    text = home.run("run", "--dump-config", "--patch", extra).stdout
    for line in (
        f"config.idle_s = 1.0  # {home.path}/patch.toml",
        f"config.grace_s = 2.0  # {extra}",
        "config.patience_s = 60.0  # bundle headless",
        "config.parallel_calls = 10  # default",
        "config.max_tokens = 9",
    ):
        assert line in text
    assert ("hush" in text, "websocket" in text, "websocket" in home.run("serve", "--dump-config").stdout) == (
        False,
        False,
        True,
    )
    extra.write_text(text)
    assert tomllib.loads(home.run("run", "--dump-config", "--patch", extra).stdout) == tomllib.loads(text)
    assert "did you mean 'daemon'" in home.run("serve", "--profile", "demon").stderr


def test_a_preset_narrows_a_session_and_its_forks_for_good(home, server):
    home.patch(
        '[rows.presets.config.review]\ntools = ["read", "g*"]\n'
        'prompt = "Only review."\nsections = []\nmodel = "deepseek/other"'
    )
    server.script = [Say(calls=[("write", {"file_path": "a", "content": ""})]), Say("I cannot."), Say("Still not.")]
    client = home.serve()
    with pytest.raises(RpcError, match="did you mean 'review'"):
        client.create(home.workspace, preset="reveiw")
    client.turn(session := client.create(home.workspace, preset="review"))
    (home.path / "patch.toml").unlink()
    home.run("run", "--session", home.run("fork", session).stdout.strip(), "Again.", env={"CALLBOARD_MODEL": None})
    assert {(*it.tools, it.system, it.body["model"]) for it in server.requests} == {
        ("glob", "grep", "read", "Only review.", "other")
    }
    assert (len(server.requests), list(home.workspace.iterdir())) == (3, [])


def test_status_and_metrics_show_the_live_daemon(home, server):
    assert "No daemon is serving" in home.run("status").stderr
    server.script = [
        Say(status=500),
        Say(calls=[("glob", {"pattern": "*"})]),
        Say("Done."),
        Say("So", hold=threading.Event()),
    ]
    client = home.serve()
    client.turn(session := client.create(home.workspace))
    client.call("session/prompt", session=session, text="More.")
    eventually(lambda: len(server.requests) == 4)
    assert (cells(client)[f"loop/{session}"]["mailbox"], cells(client)[f"loop/{session}/lead"]["state"]) == (
        0,
        "running",
    )
    assert [session, "running", "0", "0"] in [line.split() for line in home.run("status").stdout.splitlines()]
    url, direct = (
        home.notice()["url"].replace("ws:", "http:").replace("/ws", "/metrics"),
        urllib.request.ProxyHandler({}),
    )
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(direct).open(url)
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {home.notice()['token']}"})
    families = text_string_to_metric_families(urllib.request.build_opener(direct).open(request).read().decode())
    samples = {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}
    assert (
        samples.items()
        >= {
            ("callboard_turns_total", "completed"): 1,
            ("callboard_tool_results_total", "ok"): 1,
            ("callboard_retries_total", "SERVER"): 1,
            ("callboard_tokens_total", "output"): 14,
            ("callboard_sessions_loaded",): 1,
            ("callboard_row_restarts_total", "loop"): 0,
        }.items()
    )
    home.stop()
    assert "No daemon is serving" in home.run("status").stderr


def test_the_doctor_names_an_mcp_server_that_is_down_and_trust_shows_what_it_trusts(home):
    servers = json.dumps({"mcpServers": {"broken": {"command": "sh", "args": ["-c", "echo no licence é >&2; exit 1"]}}})
    (home.workspace / ".mcp.json").write_text(servers)
    assert (
        "broken: sh -c" in home.run("trust", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}).stdout
    )
    assert home.run("doctor").returncode == 0
    (home.path / "mcp.json").write_text(servers)
    done = home.run("doctor")
    assert (done.returncode, "mcp/servers/broken" in done.stdout, "no licence" in done.stdout) == (1, True, True), done


def test_the_doctor_tries_the_worlds_that_presets_name(home):
    home.patch('[rows.world.config.others.b]\ncommand = ["shh"]\n[rows.presets.config.far]\nworld = "b"')
    done = home.run("doctor")
    assert (done.returncode, "no link to the far end of `shh`" in done.stdout) == (1, True), done


def test_a_plugin_displaces_no_other_and_a_bad_update_leaves_the_working_version(home, tmp_path):
    plugin(home, "add", package(tmp_path / "package", "v1"))
    (home.path / "profiles/web copy.toml").write_text("nonsense")
    (file := tmp_path / "policy.py").write_text(ACME.replace("acme/", "policy/"))
    plugin(home, "add", file, "--profile", "daemon")
    file.write_text(ACME.replace('word: str = "hello"', "word: str"))
    (tmp_path / "a.py").write_text(ACME + "b = acme\n")
    (tmp_path / "a-b.py").write_text(ACME)
    plugin(home, "add", tmp_path / "a.py", "--profile", "base")
    for args, message in [
        ((file, "--profile", "daemon"), "keeps the version"),
        ((tmp_path / "a-b.py", "--profile", "base"), "would replace that of the plugin a"),
        ((file, "--profile", "wbe"), "did you mean 'web'"),
    ]:
        done = home.run("plugin", "add", *args)
        assert (done.returncode, message in done.stderr) == (2, True), done
    assert "[rows.policy]" in home.run("serve", "--profile", "daemon", "--dump-config").stdout
    home.patch('[rows.acme.config]\nword = "later"')
    assert home.run("doctor").returncode == 1
