-- What a list of sessions shows, kept in step with the events by the same transactions.
CREATE TABLE sessions (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    session    TEXT UNIQUE,  -- NULL once it is deleted, while forks still share its events
    parent     TEXT,
    created    REAL NOT NULL,
    updated    REAL NOT NULL,
    title      TEXT NOT NULL,
    status     TEXT NOT NULL,
    owner      TEXT,  -- the kind of process that has work in hand
    cwd        TEXT NOT NULL,
    model      TEXT NOT NULL,
    permission TEXT NOT NULL,
    titled     INTEGER NOT NULL,
    archived   INTEGER NOT NULL,
    depth      INTEGER NOT NULL,  -- above 0 for a child of its parent
    due        REAL,  -- its next schedule
    base       INTEGER,  -- a fork's events up to base_seq are this session's
    base_seq   INTEGER NOT NULL DEFAULT 0,
    searchable INTEGER NOT NULL DEFAULT 0,  -- the last event that is in the search index
    searched   REAL  -- `updated` as it was then
) STRICT;

CREATE INDEX sessions_at_work ON sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX sessions_by_cwd ON sessions (cwd);
CREATE INDEX sessions_archived ON sessions (id) WHERE archived = 1;
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE depth > 0;
CREATE INDEX sessions_due ON sessions (due) WHERE due IS NOT NULL;
CREATE INDEX sessions_by_base ON sessions (base) WHERE base IS NOT NULL;
CREATE INDEX sessions_to_index ON sessions (id) WHERE searched IS NOT updated OR owner IS NOT NULL;

CREATE TRIGGER forks_need_their_base BEFORE INSERT ON sessions
WHEN new.base IS NOT NULL AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = new.base AND session IS NOT NULL)
BEGIN
    SELECT RAISE(ABORT, 'the session was deleted meanwhile');
END;

-- A session's events are a range of ids. `session` and `seq` are quick to search by only through an index below.
CREATE TABLE events (
    id      INTEGER PRIMARY KEY,  -- the session's id times 2^32, plus the event's seq
    type    TEXT NOT NULL,
    time    REAL NOT NULL,
    crc     INTEGER NOT NULL,  -- CRC-32 of seq, time, type and data
    data    TEXT NOT NULL,     -- JSON
    session INTEGER AS (id >> 32),
    seq     INTEGER AS (id & 0xFFFFFFFF)
) STRICT;

CREATE UNIQUE INDEX input_keys ON events (session, data ->> 'key')
    WHERE type = 'inbox/add' AND json_valid(data) AND data ->> 'key' IS NOT NULL;

CREATE INDEX call_ids ON events (session, data ->> 'call') WHERE type = 'tool/call' AND json_valid(data);

CREATE INDEX landmarks ON events (session, type, seq, time)
    WHERE type IN ('turn/start', 'turn/end', 'request/model', 'session/fork', 'session/import',
        'approval/asked', 'approval/answered', 'schedule/list', 'goal/state', 'todo/list', 'plan/state');

-- The usage in each session's own assistant/message events, by quarter of an hour, so by day in any time zone.
-- That of its child/usage events has no model.
CREATE TABLE spending (
    session        INTEGER NOT NULL,
    time           INTEGER NOT NULL,
    model          TEXT NOT NULL,
    uncached_input REAL NOT NULL,
    output         REAL NOT NULL,
    cache_read     REAL NOT NULL,
    cache_write    REAL NOT NULL,
    PRIMARY KEY (session, time, model)
) STRICT, WITHOUT ROWID;

-- How far each subscriber has got in each session.
CREATE TABLE subscriptions (
    name    TEXT NOT NULL,
    session INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    PRIMARY KEY (session, name)
) STRICT, WITHOUT ROWID;

-- Folds as they stood at some event. Any row can be thrown away.
CREATE TABLE checkpoints (
    session INTEGER NOT NULL,
    name    TEXT NOT NULL,
    seq     INTEGER NOT NULL,
    crc     INTEGER NOT NULL,
    data    BLOB NOT NULL,
    PRIMARY KEY (session, name)
) STRICT;

-- A rowid is an event's id. The text itself stays in events.
CREATE VIRTUAL TABLE search USING fts5 (
    text, content = '', contentless_delete = 1, tokenize = 'unicode61 remove_diacritics 2'
);

-- The ledger. It has no column for a prompt, an output or a provider's words.
CREATE TABLE auxiliary_calls (
    call             TEXT PRIMARY KEY,
    session          TEXT NOT NULL,
    session_created  REAL NOT NULL,
    purpose          TEXT NOT NULL,
    model            TEXT NOT NULL,
    state            TEXT NOT NULL,
    lock             INTEGER NOT NULL,  -- held by its process for as long as it runs
    reserved         INTEGER NOT NULL DEFAULT 0,
    uncached_input   INTEGER NOT NULL DEFAULT 0,
    output           INTEGER NOT NULL DEFAULT 0,
    cache_read       INTEGER NOT NULL DEFAULT 0,
    cache_write      INTEGER NOT NULL DEFAULT 0,
    usage_recorded   INTEGER NOT NULL DEFAULT 0,
    failure_category TEXT,
    failure_code     TEXT,
    started          REAL NOT NULL,
    ended            REAL
) STRICT;

CREATE INDEX auxiliary_by_session ON auxiliary_calls (session, session_created);
CREATE INDEX auxiliary_running ON auxiliary_calls (lock) WHERE state = 'running';

-- NULL follows the configuration.
CREATE TABLE auxiliary_policies (
    session          TEXT NOT NULL,
    session_created  REAL NOT NULL,
    concurrent_calls INTEGER,
    total_calls      INTEGER,
    total_tokens     INTEGER,
    PRIMARY KEY (session, session_created)
) STRICT;
