-- +goose Up

-- The log, 64 events to a row, as they compress to a fifth only together. Block n starts at the position 64n + 1.
-- Log.adoptEvents moves the table events into these two.
CREATE TABLE event_blocks (
    number INTEGER PRIMARY KEY,
    count  INTEGER NOT NULL,
    body   BLOB    NOT NULL -- see encodeBlock
) STRICT;

-- The key keeps the earliest copy of an event. It starts with the call's time, so that live traffic writes only to its end.
CREATE TABLE event_keys (
    at       INTEGER NOT NULL, -- the call's time, in microseconds since 1970
    identity BLOB    NOT NULL,
    kind     INTEGER NOT NULL, -- tokentill.v1.EventKind
    position INTEGER NOT NULL,
    caller   INTEGER NOT NULL, -- see CallerBits
    PRIMARY KEY (at, identity, kind)
) STRICT, WITHOUT ROWID;

-- The expired and adjusted events, which are few, and are all that a settlement can void.
CREATE INDEX voidable_events ON event_keys (at) WHERE kind = 5 OR kind = 8;

-- One row: what retention has deleted.
CREATE TABLE event_deletions (
    horizon       INTEGER NOT NULL, -- in microseconds since 1970
    last_position INTEGER NOT NULL,
    count         INTEGER NOT NULL
) STRICT;

INSERT INTO event_deletions VALUES (0, 0, 0);
