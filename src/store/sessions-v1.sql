-- Times are milliseconds since the Unix epoch. Paths are the system's own bytes.

CREATE TABLE sessions (
    id      TEXT PRIMARY KEY,
    source  TEXT NOT NULL,
    root    BLOB NOT NULL,
    folder  BLOB NOT NULL,
    created INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    leaf    INTEGER
) STRICT;

CREATE INDEX sessions_by_project ON sessions (root, updated);

-- Long outputs, by their BLAKE3 hash.
CREATE TABLE blobs (
    hash BLOB PRIMARY KEY,
    data BLOB NOT NULL
) STRICT;

-- An append-only tree for each session. `body` is a `protocol::Entry` as JSON.
CREATE TABLE entries (
    id      INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions,
    parent  INTEGER REFERENCES entries,
    at      INTEGER NOT NULL,
    body    TEXT NOT NULL,
    output  BLOB REFERENCES blobs
) STRICT;

CREATE INDEX entries_by_session ON entries (session);

-- What was sent from the composer, for its history.
CREATE TABLE inputs (
    id   INTEGER PRIMARY KEY,
    text TEXT NOT NULL
) STRICT;

-- What wrote to files: a call of the agent, a rollback or a redo. Times here are in microseconds.
CREATE TABLE steps (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    session   TEXT NOT NULL,
    root      BLOB NOT NULL,
    kind      TEXT NOT NULL CHECK (kind IN ('agent', 'rollback', 'redo')),
    -- The prompt that the agent was working on.
    turn      INTEGER,
    label     TEXT NOT NULL,
    began     INTEGER NOT NULL,
    ended     INTEGER,
    -- Until it has ended, what is needed to finish it after a crash.
    pending   BLOB,
    is_pruned INTEGER NOT NULL DEFAULT 0,
    -- For a rollback: the leaf that it moved away from, whether a redo of it has been tried, the one
    -- that reversed all of it, and its report.
    left_leaf INTEGER,
    is_tried  INTEGER NOT NULL DEFAULT 0,
    undone_by INTEGER,
    headline  TEXT,
    note      TEXT
) STRICT;

CREATE INDEX steps_by_session ON steps (session);
CREATE INDEX steps_by_root ON steps (root);
CREATE INDEX steps_by_end ON steps (ended);

-- `before`, `after` and `origin` are `checkpoint` types in postcard's format.
CREATE TABLE changes (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    step      INTEGER NOT NULL REFERENCES steps,
    path      BLOB NOT NULL,
    before    BLOB NOT NULL,
    after     BLOB NOT NULL,
    origin    BLOB NOT NULL,
    undone_by INTEGER
) STRICT;

CREATE INDEX changes_by_step ON changes (step);
