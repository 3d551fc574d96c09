-- What a list of sessions shows, kept in step with the events by the same transactions.
CREATE TABLE sessions (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    session    TEXT NOT NULL UNIQUE,
    parent     TEXT,
    created    REAL NOT NULL,
    updated    REAL NOT NULL,
    title      TEXT NOT NULL,
    status     TEXT NOT NULL,
    owner      TEXT,  -- the kind of process that has work in hand
    cwd        TEXT NOT NULL,
    model      TEXT NOT NULL,
    permission TEXT NOT NULL
) STRICT;

CREATE INDEX sessions_at_work ON sessions (owner) WHERE owner IS NOT NULL;

CREATE TABLE events (
    session INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    type    TEXT NOT NULL,
    time    REAL NOT NULL,
    crc     INTEGER NOT NULL,  -- CRC-32 of type and data
    data    TEXT NOT NULL,     -- JSON
    PRIMARY KEY (session, seq)
) STRICT, WITHOUT ROWID;

CREATE UNIQUE INDEX input_keys ON events (session, data ->> 'key')
    WHERE type = 'inbox/add' AND json_valid(data) AND data ->> 'key' IS NOT NULL;
