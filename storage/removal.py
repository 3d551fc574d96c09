"""Deleting a session. Events that forks share stay, under no name, until the last of those forks goes."""

import apsw

from callboard.storage.rows import END


def remove(db: apsw.Connection, key: int) -> None:
    fence = "(session, session_created) = (SELECT session, created FROM sessions WHERE id = ?)"
    for table in ("auxiliary_calls", "auxiliary_policies"):
        db.execute(f"DELETE FROM {table} WHERE {fence}", (key,))
    for table in ("spending", "subscriptions"):
        db.execute(f"DELETE FROM {table} WHERE session = ?", (key,))
    db.execute("UPDATE sessions SET session = NULL, title = '', owner = NULL, due = NULL WHERE id = ?", (key,))
    while found := db.execute("SELECT base, base_seq FROM sessions WHERE id = ? AND session IS NULL", (key,)).get:
        shared = db.execute("SELECT max(base_seq) FROM sessions WHERE base = ?", (key,)).get or 0
        db.execute("DELETE FROM checkpoints WHERE session = ? AND seq > ?", (key, shared))
        for table in ("events", "search"):
            db.execute(f"DELETE FROM {table} WHERE rowid > ? AND rowid < ?", (key * END + shared, (key + 1) * END))
        if shared:
            db.execute("UPDATE sessions SET base_seq = min(base_seq, ?) WHERE id = ?", (shared, key))
        else:
            db.execute("DELETE FROM sessions WHERE id = ?", (key,))
        key = found[0]
