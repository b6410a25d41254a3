-- Ids are 16 bytes, keys 21, digests 32, and times are milliseconds since 1970.

CREATE TABLE histories (
    id      BLOB PRIMARY KEY,
    tenant  TEXT NOT NULL,
    used_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX histories_by_use ON histories (used_at);

CREATE TABLE entries (
    key     BLOB NOT NULL UNIQUE,
    history BLOB NOT NULL REFERENCES histories ON DELETE CASCADE,
    parent  BLOB,
    value   BLOB NOT NULL
);
CREATE INDEX entries_by_history ON entries (history);

CREATE TABLE threads (
    turn      BLOB PRIMARY KEY,
    history   BLOB NOT NULL REFERENCES histories,
    key       BLOB NOT NULL,
    alias     BLOB,
    retire_at INTEGER, -- Set while the thread is taken.
    thread    TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX threads_by_history ON threads (history);
CREATE INDEX threads_by_alias ON threads (alias) WHERE alias IS NOT NULL;
CREATE INDEX taken_threads ON threads (retire_at) WHERE retire_at IS NOT NULL;

CREATE TABLE blobs (
    id     INTEGER PRIMARY KEY,
    tenant TEXT NOT NULL,
    digest BLOB NOT NULL,
    bytes  BLOB NOT NULL,
    UNIQUE (tenant, digest)
);

CREATE TABLE blob_uses (
    history BLOB NOT NULL REFERENCES histories ON DELETE CASCADE,
    blob    INTEGER NOT NULL REFERENCES blobs,
    PRIMARY KEY (history, blob)
) WITHOUT ROWID;
CREATE INDEX blob_uses_by_blob ON blob_uses (blob);

CREATE TRIGGER drop_unused_blob AFTER DELETE ON blob_uses
WHEN NOT EXISTS (SELECT 1 FROM blob_uses WHERE blob = OLD.blob)
BEGIN
    DELETE FROM blobs WHERE id = OLD.blob;
END;

CREATE TABLE sealing_key (bytes BLOB NOT NULL);
