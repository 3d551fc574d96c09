"""Streams recorded from real servers. They belong to other projects, so they are not kept in this repository."""

import itertools
import json
import random
from pathlib import Path

import attrs
import pytest

from support.model_readings import read_pieces

FOLDER = Path(__file__).resolve().parents[4] / "shared" / "streams"
RECORDINGS = sorted(FOLDER.glob("*/*.sse"))

pytestmark = pytest.mark.skipif(not RECORDINGS, reason="there are no recordings in ../shared/streams")


def splits(body):
    yield [body]
    yield (body[at : at + 1] for at in range(len(body)))
    for seed in range(5):
        cuts = sorted(random.Random(seed).sample(range(len(body)), min(len(body), 4**seed)))
        yield [body[start:end] for start, end in itertools.pairwise([0, *cuts, len(body)])]


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_recording_reads_as_expected_however_it_is_split(path):
    expected = json.loads(path.with_suffix(".json").read_bytes())
    for pieces in splits(path.read_bytes()):
        reading = read_pieces(path.parent.name, pieces)
        assert reading.code != "MALFORMED"
        assert {
            "text": reading.text,
            "reasoning": reading.reasoning,
            "tool_calls": [{"name": name, "arguments": json.loads(text)} for _, name, text in reading.calls],
            "usage": reading.usage and attrs.asdict(reading.usage),
            "error": reading.code is not None,
        } == expected
