"""Keys, and the choice of a provider. Only the tests that have a `server` send anything."""

import pytest

from callboard.actors.plugins.models.credentials import Keyring
from callboard.actors.seams.environment import Environment
from callboard.storage.secrets import Secrets
from callboard.supervisor.compose import Row
from callboard.supervisor.refusal import Refused
from support.model_conversation import open_conversation, open_models, provider_row
from support.model_server import Say

NAME, KEY = "DEEPSEEK_API_KEY", "sk-0123456789${HOME}abcdef"
LOCAL = "http://model.invalid/v1"


def store(home, text, mode=0o600, encoding="utf-8"):
    (home / "credentials.env").write_bytes(text.encode(encoding))
    (home / "credentials.env").chmod(mode)


def keyring(home, secrets=None, **variables):
    return Keyring(Environment(home, variables, "run"), secrets or Secrets())


@pytest.mark.parametrize(
    "text",
    [
        f"{NAME}={KEY}",
        f"\ufeff{NAME}={KEY}\r\n",
        f"# keys\n\nexport {NAME}='{KEY}'\n",
        f'  {NAME} = " {KEY} "  # work\n',
    ],
)
def test_the_file_is_read_however_it_was_written(tmp_path, text):
    store(tmp_path, text)
    assert keyring(tmp_path).get(NAME) == KEY


def test_the_environment_wins_unless_it_is_blank(tmp_path):
    store(tmp_path, f"{NAME}=stored")
    assert keyring(tmp_path, **{NAME: " given\n"}).get(NAME) == "given"
    assert keyring(tmp_path, **{NAME: " "}).get(NAME) == "stored"


def test_a_file_that_others_can_read_is_refused_until_it_is_mended(tmp_path):
    store(tmp_path, f"{NAME}={KEY}", 0o640)
    keys = keyring(tmp_path)
    with pytest.raises(Refused, match=r"chmod 600 .*credentials\.env"):
        keys.get(NAME)
    (tmp_path / "credentials.env").chmod(0o600)
    assert keys.get(NAME) == KEY


def test_a_file_in_another_encoding_is_refused(tmp_path):
    store(tmp_path, f"{NAME}={KEY}", encoding="utf-16")
    with pytest.raises(Refused, match="UTF-8"):
        keyring(tmp_path).get(NAME)


def test_every_key_is_hidden_from_the_start_even_an_unused_one(tmp_path):
    store(tmp_path, f"{NAME}={KEY}\nOPENAI_BASE_URL={LOCAL}", 0o644)
    keyring(tmp_path, secrets := Secrets(), **{NAME: "a" * 20, "OPENAI_API_KEY": "b" * 20})
    assert set(secrets.marks) == {KEY.encode(), b"a" * 20, b"b" * 20}


async def test_a_running_session_picks_up_a_new_key(server, tmp_path):
    server.script = [Say("one"), Say("two")]
    async with open_conversation(server, tmp_path, variables={NAME: ""}) as talk:
        assert (await talk.ask("go")).code == "AUTH"
        for server.key, text in ("first-key", "one"), ("the-second-key", "two"):
            store(tmp_path, f"{NAME}={server.key}")
            assert (await talk.ask("go")).text == text


async def test_a_local_server_needs_no_key(server, tmp_path):
    server.key, server.script = None, [Say("ok")]
    async with open_conversation(server, tmp_path, "openai") as talk:
        assert (await talk.ask("go")).text == "ok"
    assert "authorization" not in server.requests[0].headers


async def test_a_gateway_is_not_sent_the_vendors_key(server, tmp_path):
    variables = {"MY_GATE_BASE_URL": server.env("openai")["OPENAI_BASE_URL"], "OPENAI_API_KEY": KEY}
    server.key, server.script = None, [Say("ok")]
    async with open_conversation(server, tmp_path, "openai", variables, name="my-gate") as talk:
        assert (await talk.ask("go")).text == "ok"


@pytest.mark.parametrize(
    ("variables", "label"),
    [
        ({NAME: KEY, "ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}, "deepseek/deepseek-flash"),
        ({"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}, "anthropic/claude-sonnet-5-6"),
        ({"OPENAI_API_KEY": KEY}, "openai-responses/gpt-6.2-sol"),
        ({"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": LOCAL}, "openai/gpt-5.5"),
        ({NAME: KEY, "OPENAI_BASE_URL": LOCAL, "CALLBOARD_MODEL": "openai/org/name"}, "openai/org/name"),
    ],
)
async def test_the_default_model_follows_the_keys(tmp_path, variables, label):
    async with open_models(tmp_path, variables) as models:
        assert models.usable(None) == label


@pytest.mark.parametrize(("given", "label"), [("", "deepseek/configured"), ("deepseek/given", "deepseek/given")])
async def test_the_variable_wins_over_the_configured_default(tmp_path, given, label):
    row = Row("callboard.actors.plugins.models.registry:plugin", {"default": "deepseek/configured"})
    async with open_models(tmp_path, {NAME: KEY, "CALLBOARD_MODEL": given}, models=row) as models:
        assert models.usable(None) == label


@pytest.mark.parametrize(
    ("variables", "label", "words"),
    [
        ({}, None, "DEEPSEEK_API_KEY, ANTHROPIC_API_KEY or OPENAI_API_KEY"),
        ({}, "openai/m", "Set OPENAI_API_KEY"),
        ({NAME: "sk-secret\u200b1"}, None, "position 10"),
        ({NAME: "sk-secret\udcff-of-some-length"}, None, "position 10"),
        ({NAME: KEY, "DEEPSEEK_BASE_URL": "localhost:8000"}, None, "DEEPSEEK_BASE_URL must be a URL"),
        ({NAME: KEY, "HTTPS_PROXY": "socks5://proxy.invalid"}, None, "HTTPS_PROXY must be a URL"),
        ({"GATE_API_KEY": KEY}, "gate/m", "GATE_BASE_URL"),
    ],
)
async def test_a_problem_is_told_in_two_lines_without_the_key(tmp_path, variables, label, words):
    async with open_models(tmp_path, variables, gate=provider_row("openai", name="gate")) as models:
        with pytest.raises(Refused, match=words) as caught:
            models.usable(label)
    assert len(caught.value.message.splitlines()) <= 2 and "sk-" not in caught.value.message


@pytest.mark.parametrize(
    ("config", "words"),
    [({"name": "a/b"}, "name may"), ({"idle_timeout_s": 0}, "more than 0"), ({"headers": {"a": "b\n"}}, "header 'a'")],
)
async def test_a_bad_row_is_refused(tmp_path, config, words):
    with pytest.raises(Refused, match=words):
        async with open_models(tmp_path, {}, openai=provider_row("openai", **config)):
            pass
