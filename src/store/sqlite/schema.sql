-- Ids and labels are 16 bytes, keys 21, digests 32, and times are milliseconds on the store's clock.

CREATE TABLE tenants (
  name TEXT PRIMARY KEY,
  size INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE histories (
  tenant  TEXT NOT NULL,
  id      BLOB NOT NULL,
  used_at INTEGER NOT NULL, -- Its position, as `keep.rs` defines it, or -1 for a counter.
  weight  INTEGER NOT NULL,
  PRIMARY KEY (tenant, id)
) WITHOUT ROWID;
CREATE INDEX histories_by_last_use ON histories (tenant, used_at);

CREATE TABLE entries (
  tenant  TEXT NOT NULL,
  key     BLOB NOT NULL,
  history BLOB NOT NULL,
  parent  BLOB,
  weight  INTEGER NOT NULL,
  due_at  INTEGER,
  labels  BLOB NOT NULL, -- Its labels, and then the digests of its blobs, each list joined.
  blobs   BLOB NOT NULL,
  value   BLOB NOT NULL,
  UNIQUE (tenant, key)
);
CREATE INDEX entries_by_due_time ON entries (tenant, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE labels (
  tenant TEXT NOT NULL,
  label  BLOB NOT NULL,
  key    BLOB NOT NULL,
  PRIMARY KEY (tenant, label, key)
) WITHOUT ROWID;

CREATE TABLE blobs (
  tenant TEXT NOT NULL,
  digest BLOB NOT NULL,
  bytes  BLOB NOT NULL,
  UNIQUE (tenant, digest)
);

-- Apart from the blobs, since changing a column rewrites its whole row.
CREATE TABLE blob_uses (
  tenant TEXT NOT NULL,
  digest BLOB NOT NULL,
  uses   INTEGER NOT NULL,
  PRIMARY KEY (tenant, digest)
) WITHOUT ROWID;

-- Written and emptied again, to find out whether a full disk has room once more.
CREATE TABLE write_probe (bytes BLOB NOT NULL);
