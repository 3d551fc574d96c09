import pytest

from callboard.supervisor.refusal import Refused
from callboard.surfaces import layers


def compose(tmp_path, *texts):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return layers.Composition(tmp_path, "base", patches=tuple(tmp_path / f"{n}.toml" for n in range(len(texts)))).rows()


def test_layers_merge_by_key_unless_they_replace(tmp_path):
    (tmp_path / "patch.toml").write_text("[rows.loop.config]\nidle_s = 1\n[rows.retry.config]\npatience_s = 1")
    windows = "\ufeff[rows.loop.config]\r\ngrace_s = 2\r\n[rows.websocket.config]\r\nport = 1\r\n"
    rows = compose(
        tmp_path, windows, "[rows.retry]\nreplace = true\nconfig.max_delay_s = 3\n[rows.tool-bash]\ndisabled = true"
    )
    assert (rows["loop"].config, rows["retry"].config) == ({"idle_s": 1, "grace_s": 2}, {"max_delay_s": 3})
    assert (rows["tool-bash"].disabled, "websocket" in rows) == (True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[rows.tool-bsh]\ndisabled = true", "no row 'tool-bsh' .did you mean 'tool-bash'"),
        ("[rows.loop]\ndisabled = 'yes'", "row 'loop': disabled: expected true or false"),
        ("[rows.loop]\nidle_s = 1", "row 'loop': unknown field 'idle_s'"),
        ("[loop]", r"belongs in a table \[rows.ID\]"),
        ("[rows", "not valid TOML"),
        ("[rows]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_layer_is_named_with_its_fault(tmp_path, text, message):
    with pytest.raises(Refused, match=f"0.toml.*{message}"):
        compose(tmp_path, text)


def test_a_row_that_is_given_another_plugin_is_no_longer_off(tmp_path):
    assert not compose(tmp_path, '[rows.tracing]\nplugin = "acme:tracer"')["tracing"].disabled
