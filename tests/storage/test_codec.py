import attrs
import pytest

from callboard.storage.codec import parse_json, seal, structure
from callboard.storage.events import Chunk, Json, Mode, UserMessage
from callboard.storage.secrets import Secrets
from callboard.supervisor.refusal import Refused


@attrs.frozen
class Sample:
    text: str = ""
    count: int | None = None
    flag: bool = False
    ratio: float = 0
    names: list[str] = attrs.Factory(list)
    pair: tuple[str, ...] = ()
    mode: Mode = "queue"
    extra: Json = attrs.Factory(dict)
    chunk: Chunk | None = None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": None}, "text: expected a string, not null"),
        ({"count": 3.9}, "count: expected an integer, not 3.9"),
        ({"count": True}, "count: expected an integer, not true"),
        ({"flag": "false"}, 'flag: expected true or false, not "false"'),
        ({"ratio": "1"}, 'ratio: expected a number, not "1"'),
        ({"names": "ab"}, 'names: expected a list, not "ab"'),
        ({"pair": "ab"}, 'pair: expected a list, not "ab"'),
        ({"names": ["a", 1]}, "names[1]: expected a string, not 1"),
        ({"mode": "now"}, 'mode: expected one of queue, steer, inject, not "now"'),
        ({"extra": []}, "extra: expected an object, not []"),
        ({"chunk": {"kind": "text"}}, "chunk.text: required"),
        ({"chunk": "text"}, 'chunk: expected an object, not "text"'),
        ({"txet": ""}, "unknown field 'txet' (did you mean 'text'?)"),
        ([], "expected an object, not []"),
    ],
)
def test_nothing_is_coerced(data, message):
    with pytest.raises(Refused) as refusal:
        structure(data, Sample)
    assert refusal.value.message == message


@pytest.mark.parametrize(
    ("text", "value"),
    [(r'"\ud83d"', "\ufffd"), (r'"\ud83d\ude00\udc00"', "😀\ufffd"), (r'"\\ud83d\ud83d"', "\\ud83d\ufffd")],
)
def test_half_a_surrogate_pair_is_replaced(text, value):
    assert parse_json(text) == parse_json(text.encode()) == value


def test_what_the_reader_would_refuse_is_not_sealed():
    with pytest.raises(Refused, match="kind: expected one of"):
        seal(Chunk("noise", ""), {})


def test_a_sealed_event_has_no_secret_and_no_surrogate():
    secrets = Secrets()
    secrets.hide("KEY", 'sk-"0123456789')
    secrets.hide("PLACEHOLDER", "ollama")
    _, event, data = seal(UserMessage('ollama sk-"0123456789 \udc80'), secrets.marks)
    assert event.text == "ollama [redacted KEY] \ufffd"
    assert b"0123" not in data
