"""Full-text search over what was said and done in sessions.

The index is brought up to date before each search and in a daemon's idle moments, so no turn pays for it.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import apsw

from callboard.storage.answers import Hit
from callboard.storage.events import AssistantMessage, Event, Title, ToolCall, ToolResult, UserMessage
from callboard.storage.log import Log
from callboard.storage.rows import END, Entry, head_of
from callboard.supervisor.refusal import Refused

QUERY_LIMIT = 1000
_KINDS = (UserMessage, AssistantMessage, ToolCall, ToolResult, Title)
# Scripts that put no spaces between words are indexed letter by letter, and a word in them is found as a phrase.
_UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]+"
)
_TERMS = re.compile(r'"([^"]+)"|(\S+)')
_AROUND = 70


def _text(event: Event) -> str:
    match event:
        case ToolCall():
            return " ".join(_strings(event.arguments))
        case Title():
            return event.title
    return str(getattr(event, "text", ""))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _spaced(text: str) -> str:
    if text.isascii():
        return text
    plain = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)))
    return re.sub(_UNSPACED, lambda found: f" {' '.join(found[0])} ", plain)


async def catch_up(log: Log) -> None:
    behind = (
        "SELECT id, updated, max(searchable, base_seq) FROM sessions WHERE searched IS NOT updated OR owner IS NOT NULL"
    )
    for key, updated, after in log.reader.all(behind):
        head = log.reader.head(key)
        for page in log.reader.of_types(key, after, head, _KINDS):
            await _index(log, key, page, page[-1].seq, None)
        await _index(log, key, [], head, updated)


async def _index(log: Log, key: int, entries: list[Entry], upto: int, updated: float | None) -> None:
    texts = [(entry.seq, _spaced(text)) for entry in entries if (text := _text(entry.event()))]

    def add(db: apsw.Connection) -> None:
        # Another process may have indexed these meanwhile, or deleted them.
        query = f"SELECT searchable, {head_of('sessions.id')} FROM sessions WHERE id = ?"
        done, head = db.execute(query, (key,)).get or (0, 0)
        rows = [(key * END + seq, text) for seq, text in texts if done < seq <= (head or 0)]
        db.executemany("INSERT INTO search (rowid, text) VALUES (?, ?)", rows)
        db.execute(
            "UPDATE sessions SET searchable = max(searchable, ?), searched = ? WHERE id = ?", (upto, updated, key)
        )

    await log.transact(add, slow=bool(texts))


async def search(log: Log, query: str, limit: int, session: str | None = None, beside: str | None = None) -> list[Hit]:
    """Events that have every word of the query, and each part in double quotes as a phrase. The newest come first.

    With `beside`, only those in the other sessions of that session's folder.
    """
    terms = [phrase or word for phrase, word in _TERMS.findall(query.replace("\0", " "))]
    if len(query) > QUERY_LIMIT or not any(re.search(r"[^\W_]", term) for term in terms):
        raise Refused("invalid", f"A search needs a word or a number, in at most {QUERY_LIMIT} characters.")
    terms = [term for term in terms if re.search(r"[^\W_]", term)]
    match = " ".join('"' + _spaced(term).replace('"', '""') + '"' + "*" * term.endswith("*") for term in terms)
    terms = [term.rstrip("*") for term in terms]
    reader, hits = log.reader, list[Hit]()
    within = None if session is None else reader.key(session)
    await catch_up(log)
    spans = [(0, END * END // 2 - 1)]
    if within is not None:
        spans = [(key * END + after, key * END + min(last, END - 1)) for key, after, last in reader.lineage(within)]
    there = f"search.rowid / {END} IN ({_NEIGHBOURS})" if beside else "?5 IS NULL"
    select = f"SELECT rowid FROM search WHERE search MATCH ?1 AND rowid > ?2 AND rowid <= ?3 AND {there} "
    select += "ORDER BY rowid DESC LIMIT ?4"
    for first, last in reversed(spans):
        for (rowid,) in reader.all(select, match, first, last, limit - len(hits), beside):
            key, seq = divmod(rowid, END)
            for (name, title), entry in zip(
                reader.all(_HEIR, within or key, seq), reader.page(key, seq - 1, 1), strict=False
            ):
                hits.append(
                    Hit(name, title, seq, entry.type.decode(), entry.time, _snippet(_text(entry.event()), terms))
                )
    return hits


_NEIGHBOURS = "SELECT id FROM sessions WHERE session IS NOT ?5 AND cwd = (SELECT cwd FROM sessions WHERE session = ?5)"
_HEIR = """
    WITH RECURSIVE heirs AS (
        SELECT id, session, title FROM sessions WHERE id = ?1
        UNION ALL
        SELECT fork.id, fork.session, fork.title FROM heirs JOIN sessions AS fork ON fork.base = heirs.id
        WHERE heirs.session IS NULL AND fork.base_seq >= ?2
    )
    SELECT session, title FROM heirs WHERE session IS NOT NULL LIMIT 1
"""
"""The session itself or, if it was deleted, a fork that still has the event."""


def _snippet(text: str, terms: list[str]) -> str:
    found = re.search("|".join(map(re.escape, terms)), text, re.IGNORECASE)
    start = max(0, (found.start() if found else 0) - _AROUND)
    shown = " ".join(text[start : start + 3 * _AROUND].split())
    return "…" * (start > 0) + shown + "…" * (start + 3 * _AROUND < len(text))
