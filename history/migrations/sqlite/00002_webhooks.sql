-- A released migration is never edited. ../postgres has the same table.

-- +goose Up
CREATE TABLE history_webhooks (
    account_id    INTEGER NOT NULL REFERENCES history_accounts,
    name          TEXT    NOT NULL,
    sequence      INTEGER NOT NULL,              -- the cursor: later events are pending
    version       INTEGER NOT NULL DEFAULT 0,
    holder        TEXT    NOT NULL DEFAULT '',   -- of the lease, or ''
    state         TEXT    NOT NULL DEFAULT '{}', -- JSON
    configured_at INTEGER NOT NULL,              -- when a replica last reported it in its clients file
    PRIMARY KEY (account_id, name)
) STRICT, WITHOUT ROWID;
