"""Unified diffs of bounded size, whose cost follows the change and not the file."""

import difflib
from collections.abc import Iterator

CONTEXT = 3
WINDOW = 1000
"""Lines compared at a time, since difflib is quadratic."""
MAX_LINE = 2000
MAX_DIFF = 64_000
CUT = "\\ The rest of the change is not shown\n"


def unified(name: str, old: bytes | None, new: bytes) -> str:
    """Both sides are UTF-8 with LF line ends. `old` is None for a new file."""
    if old == new:
        return ""
    rows = ["--- /dev/null\n" if old is None else f"--- a/{name.lstrip('/')}\n", f"+++ b/{name.lstrip('/')}\n"]
    room = MAX_DIFF
    for row in _rows(old or b"", new):
        if (room := room - len(row)) < 0:
            return "".join(rows) + CUT
        rows.append(row)
    return "".join(rows)


def shared(old: bytes, new: bytes, a: int = 0, b: int = 0, backwards: bool = False) -> int:
    """How many bytes `old[a:]` and `new[b:]` have in common at their start, or at their end."""
    most, length, step = min(len(old) - a, len(new) - b), 0, 1 << 16
    while step and length < most:
        step = min(step, most - length)
        i, j = (len(old) - length - step, len(new) - length - step) if backwards else (a + length, b + length)
        if old.startswith(new[j : j + step], i):
            length += step
        else:
            step //= 2
    return length


def line_start(text: bytes, at: int, lines_up: int = 0, floor: int = 0) -> int:
    for _ in range(lines_up + 1):
        if (at := text.rfind(b"\n", floor, at)) < 0:
            return floor
    return at + 1


def _rows(old: bytes, new: bytes) -> Iterator[str]:
    start = shared(old, new)
    old_end = len(old) - shared(old, new, start, start, backwards=True)
    for _ in range(CONTEXT + 1):
        old_end = old.find(b"\n", old_end) + 1 or len(old)
    new_end = len(new) - (len(old) - old_end)
    a = b = old_line = new_line = 0
    while a + start < old_end or b + start < new_end:
        skipped = line_start(old, a + start, CONTEXT, a) - a
        ends = old.count(b"\n", a, a + skipped)
        a, b, old_line, new_line = a + skipped, b + skipped, old_line + ends, new_line + ends
        before, after = _window(old, a, old_end), _window(new, b, new_end)
        hunks = list(difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(CONTEXT))
        last_window = a + sum(map(len, before)) == old_end and b + sum(map(len, after)) == new_end
        if not last_window and len(hunks) > 1:
            hunks.pop()  # it may be no more than the ragged edge of the window
        for hunk in hunks:
            (_, i, _, j, _), (tag, _, i_end, _, j_end) = hunk[0], hunk[-1]
            yield f"@@ -{_span(old_line + i, i_end - i)} +{_span(new_line + j, j_end - j)} @@\n"
            for kind, i1, i2, j1, j2 in hunk:
                yield from (_row(" " if kind == "equal" else "-", line) for line in before[i1:i2])
                yield from (_row("+", line) for line in after[j1:j2] if kind != "equal")
        if last_window:
            return
        if not hunks or tag != "equal":
            yield CUT
            return
        a, b = a + sum(map(len, before[:i_end])), b + sum(map(len, after[:j_end]))
        old_line, new_line = old_line + i_end, new_line + j_end
        start = shared(old, new, a, b)


def _window(text: bytes, at: int, end: int) -> list[bytes]:
    lines: list[bytes] = []
    while at < end and len(lines) < WINDOW:
        lines.append(text[at : (at := text.find(b"\n", at, end) + 1 or end)])
    return lines


def _span(lines_before: int, length: int) -> str:
    return f"{lines_before + bool(length)},{length}"


def _row(sign: str, line: bytes) -> str:
    text = line[: 4 * MAX_LINE + 4].removesuffix(b"\n").decode("utf-8", "replace")
    ending = "\n" if line.endswith(b"\n") else "\n\\ No newline at end of file\n"
    return sign + text[:MAX_LINE] + "…" * (len(text) > MAX_LINE) + ending
