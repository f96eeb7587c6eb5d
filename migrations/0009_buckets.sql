-- Blobs in a bucket or a folder.

-- Each row says where its object is, so it stays readable whatever the settings become.
-- A row has both an object and `content` if the same bytes were later put in Postgres.
ALTER TABLE crawlerd.blob
    ALTER content DROP NOT NULL,
    ADD location text,
    ADD name text COLLATE "C",
    ADD size integer,
    ADD CONSTRAINT object_is_whole CHECK (num_nulls(location, name, size) IN (0, 3)),
    ADD CONSTRAINT blob_is_somewhere CHECK (content IS NOT NULL OR name IS NOT NULL);

-- Objects that no blob names: uploads that are not committed yet, and the objects of collected blobs.
-- An object is listed here before its first byte is sent, so each one is always in one of the two tables.
CREATE TABLE crawlerd.loose_object (
    name text COLLATE "C" PRIMARY KEY,
    location text COLLATE "C" NOT NULL,
    delete_at timestamptz NOT NULL,
    -- The object may be gone already, so no blob may adopt it.
    condemned boolean NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
CREATE INDEX loose_object_by_due ON crawlerd.loose_object (location, delete_at);
