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

CREATE INDEX sessions_by_project ON sessions (root, leaf);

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
