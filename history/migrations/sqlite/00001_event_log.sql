-- A released migration is never edited. ../postgres has the same tables.
-- Each *_at column is a Unix time in milliseconds. ../../doc.go explains sequences and terms.

-- +goose Up
CREATE TABLE history_accounts (
    id              INTEGER PRIMARY KEY,
    name            TEXT    NOT NULL UNIQUE,
    log_id          TEXT    NOT NULL,           -- random, and part of every event id
    last_sequence   INTEGER NOT NULL DEFAULT 0, -- of the newest event
    pruned_sequence INTEGER NOT NULL DEFAULT 0  -- of the newest pruned event
) STRICT;

CREATE TABLE history_sources (
    id              INTEGER PRIMARY KEY,
    account_id      INTEGER NOT NULL REFERENCES history_accounts,
    provider        TEXT    NOT NULL,
    workspace_id    TEXT    NOT NULL,
    is_current      INTEGER NOT NULL,           -- 0 after the account moved to another workspace
    version         INTEGER NOT NULL DEFAULT 0,
    removal_version INTEGER NOT NULL DEFAULT 0, -- the version that last removed a subject
    fetched_at      INTEGER,
    baseline_at     INTEGER,
    state           TEXT,                       -- JSON
    UNIQUE (account_id, provider, workspace_id)
) STRICT;

CREATE TABLE history_subjects (
    source_id    INTEGER NOT NULL REFERENCES history_sources,
    key          BLOB    NOT NULL,
    version      INTEGER NOT NULL, -- the source's version when this row was written
    state        TEXT    NOT NULL, -- JSON
    status       TEXT    NOT NULL, -- of a connection, or ''
    status_since INTEGER,
    PRIMARY KEY (source_id, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX history_subjects_version ON history_subjects (source_id, version);
CREATE INDEX history_subjects_status_since ON history_subjects (source_id, status_since) WHERE status_since IS NOT NULL;

CREATE TABLE history_events (
    account_id INTEGER NOT NULL,
    sequence   INTEGER NOT NULL, -- sequence >> 20 is observedAt
    source_id  INTEGER NOT NULL,
    kind       TEXT    NOT NULL,
    details    TEXT    NOT NULL, -- JSON
    PRIMARY KEY (account_id, sequence)
) STRICT;

CREATE TABLE history_event_terms (
    source_id INTEGER NOT NULL,
    term      INTEGER NOT NULL,
    kind      TEXT    NOT NULL,
    sequence  INTEGER NOT NULL,
    PRIMARY KEY (source_id, term, kind, sequence)
) STRICT, WITHOUT ROWID;
