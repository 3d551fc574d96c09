"""Finding the text that an edit names, and saying what to try when it is not there once."""

import difflib
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, islice, takewhile, zip_longest

from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.diffs import line_start
from callboard.actors.plugins.world.core.document import LINE_ENDS_KEPT, Document

MAX_LISTED = 20
MAX_QUOTED = 20
MAX_COMPARED = 1024 * 1024
"""How much of a file is searched for a line that is merely similar."""
PLAIN = dict(zip("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014\u2212", "''\"\"-----", strict=True))
"""Typographic quotes and dashes, which Unicode's normal forms keep apart from the ASCII ones."""


def substitute(document: Document, name: str, old: str, new: str, replace_all: bool) -> tuple[bytes, int]:
    """The file's new bytes, and the number of replacements."""
    advice = f" {LINE_ENDS_KEPT}" * ("\r" in old + new)
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old:
        raise Refusal("old_string is empty. Give the text to replace, or use write for a new or empty file.")
    if old == new:
        raise Refusal(f"old_string and new_string are the same, line ends aside, so nothing would change.{advice}")
    view, wanted = document.view, old.encode()
    if (first := view.find(wanted)) < 0:
        if "\r" in old and document.hides_cr:
            raise Refusal(f"old_string is not in {name}, whose line ends are matched as LF.{advice}")
        raise Refusal(f"old_string is not in {name}. {_hint(view, old, new)}")
    if not replace_all and view.find(wanted, first + 1) >= 0:
        raise Refusal(_ambiguity(view, wanted, name))
    count = view.count(wanted) if replace_all else 1
    if (data := document.replaced(old, new)) is None:
        parts = list(_differences(old, new))
        data = document.spliced(
            (at + start, at + end, text, at + max(start - 1, 0))
            for at in islice(_places(view, wanted, len(wanted)), count)
            for start, end, text in parts
        )
    return data, count


def _places(view: bytes, wanted: bytes, step: int) -> Iterator[int]:
    at = view.find(wanted)
    while at >= 0:
        yield at
        at = view.find(wanted, at + step)


def _differences(old: str, new: str) -> Iterator[tuple[int, int, str]]:
    """The parts of `old` that really change. What it quotes only for context keeps its bytes and its line ends."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    starts = [0, *accumulate(len(line.encode()) for line in before)]
    for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if tag == "equal":
            continue
        for index, (was, now) in enumerate(zip_longest(before[i:i_end], after[j:j_end], fillvalue=""), i):
            head = _alike(was, now)
            tail = _alike(was[head:][::-1], now[head:][::-1])
            start = starts[min(index, i_end)]
            end = start + len(was[: len(was) - tail].encode())
            yield start + len(was[:head].encode()), end, now[head : len(now) - tail]


def _alike(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b), len(one))


def _ambiguity(view: bytes, wanted: bytes, name: str) -> str:
    places = list(islice(_places(view, wanted, 1), MAX_LISTED))
    count = max(view.count(wanted), len(places))  # `count` leaves out matches that overlap
    gaps = (view.count(b"\n", start, end) for start, end in zip([0, *places], places, strict=False))
    lines = dict.fromkeys(str(ends + 1) for ends in accumulate(gaps))
    return (
        f"old_string is in {name} {count} times, at line{'s' * (len(lines) > 1)} {', '.join(lines)}"
        f"{' and on' * (count > len(places))}. Add nearby text to make it unique, or set replace_all."
    )


def _hint(view: bytes, old: str, new: str) -> str:
    height = old.rstrip("\n").count("\n") + 1
    bare = re.sub(r"(?m)^ *\d+(\t|→|: ?|\| ?)", "", old)
    if bare != old and bare.strip() and (at := view.find(bare.encode())) >= 0:
        return "Leave out the line numbers, which are not part of the file:" + _quote(view, at, height)
    if old.endswith("\n") and old.strip() and view.endswith(old[:-1].encode()):
        return "The file has no final newline, so leave that out of old_string."
    if (at := _lookalike(view, old)) >= 0:
        return f"{_mismatch(view, at, old)} Copy the file's characters exactly:" + _quote(view, at, height)
    if words := old.encode().split():
        # The longest word is found at memory speed, and the rest is compared only around it.
        longest, loose = max(words, key=len), re.compile(rb"\s*".join(map(re.escape, words)))
        reach = 4 * len(old) + 200
        for at in islice(_places(view, longest, reach), 2000):
            if match := loose.search(view, max(0, at - reach), at + 2 * reach):
                quote = _quote(view, match.start(), match[0].count(b"\n") + 1)
                return "This differs only in whitespace. Copy its tabs and spaces exactly:" + quote
    if "\ufffd" in old:
        return "\ufffd stands for bytes that are not valid text, and matches nothing. Edit the text on either side."
    advice = "Read the file again and copy the text exactly."
    if (at := _nearest(view, old)) >= 0:
        advice = "The nearest text is:" + _quote(view, at, height)
        found = view[at : at + 4 * len(old)].decode("utf-8", "replace")
        same = _alike(found, old)
        # A letter of another alphabet can look the same too.
        if not (found[same : same + 1] + old[same : same + 1]).isascii():
            advice = f"{_mismatch(view, at, old)} {advice}"
    if len(new.strip()) > 10 and new.encode() in view:
        return f"new_string is there already, so the edit may have been made. {advice}"
    return advice


def _lookalike(view: bytes, old: str) -> int:
    """Where `old` is, but for accents, invisible characters and the forms of spaces, quotes and letters."""
    text = view[:MAX_COMPARED].decode("utf-8", "surrogateescape")
    plain = {ord(character): _plain(character) for character in {*text, *old}}
    if not (wanted := old.translate(plain)) or (at := text.translate(plain).find(wanted)) < 0:
        return -1
    start = bisect_right(list(accumulate(len(plain[ord(character)]) for character in text)), at)
    return len(text[:start].encode("utf-8", "surrogateescape"))


def _plain(character: str) -> str:
    parts = unicodedata.normalize("NFKD", PLAIN.get(character, character))
    return "".join(part for part in parts if part in "\n\t" or unicodedata.category(part) not in ("Mn", "Cf", "Cc"))


def _mismatch(view: bytes, at: int, old: str) -> str:
    """Names the first character at which the view, from `at`, parts from `old`."""
    found = view[at : at + 4 * len(old) + 40].decode("utf-8", "replace")
    same = _alike(found, old)
    return f"The file has {_named(found[same:])} where old_string has {_named(old[same:])}."


def _named(text: str) -> str:
    """The first character, with the accents that are put on it."""
    characters = [*text[:1], *takewhile(unicodedata.combining, text[1:5])]
    return " + ".join(f"U+{ord(one):04X} {unicodedata.name(one, repr(one))}" for one in characters) or "nothing"


def _nearest(view: bytes, old: str) -> int:
    """Where `old` would start, judged by its lines that are in the file, or else by a similar one."""
    lines = [(index, line.strip()) for index, line in enumerate(old.encode().split(b"\n")) if len(line.strip()) > 3]
    lines = sorted(lines, key=lambda pair: -len(pair[1]))[:8]
    votes = Counter(line_start(view, at, index) for index, line in lines for at in islice(_places(view, line, 1), 50))
    if votes or not lines:
        return max(votes, key=votes.__getitem__, default=-1)
    index, line = lines[0]
    candidates = {row.strip()[:200].decode("latin-1") for row in view[:MAX_COMPARED].split(b"\n")[:10_000]}
    close = difflib.get_close_matches(line[:200].decode("latin-1"), candidates, 1)
    return line_start(view, view.find(close[0].encode("latin-1")), index) if close else -1


def _quote(view: bytes, at: int, height: int) -> str:
    start = line_start(view, at)
    lines = view[start : start + 20_000].removesuffix(b"\n").split(b"\n")[: min(height, MAX_QUOTED)]
    numbered = enumerate(lines, view.count(b"\n", 0, start) + 1)
    return "".join(f"\n{number}\t{line.decode('utf-8', 'replace')[:500]}" for number, line in numbered)
