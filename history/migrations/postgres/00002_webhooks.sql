-- A released migration is never edited. ../sqlite has the same table, with a comment on each column.

-- +goose Up
CREATE TABLE history_webhooks (
    account_id    integer NOT NULL REFERENCES history_accounts,
    name          text    NOT NULL,
    sequence      bigint  NOT NULL,
    version       bigint  NOT NULL DEFAULT 0,
    holder        text    NOT NULL DEFAULT '',
    state         text    NOT NULL DEFAULT '{}',
    configured_at bigint  NOT NULL,
    PRIMARY KEY (account_id, name)
);
