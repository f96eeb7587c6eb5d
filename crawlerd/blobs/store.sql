-- name: get
SELECT hash, content, location, name, size FROM crawlerd.blob WHERE hash = ANY (%(hashes)b::bytea[]);

-- name: put
-- A put wins a race with collection: it locks the row first, or it waits for the delete and inserts anew.
-- It gives content to a row that has only an object, so that a catalog never depends on a bucket.
INSERT INTO crawlerd.blob AS blob (hash, holds, keep_until, content)
SELECT hash, holds, now() + seconds * interval '1s', content
FROM unnest(%(hashes)b::bytea[], %(holds)b::integer[], %(seconds)b::float8[], %(contents)b::bytea[])
    AS new (hash, holds, seconds, content)
ORDER BY hash
ON CONFLICT (hash) DO UPDATE
SET holds = blob.holds + excluded.holds, keep_until = greatest(blob.keep_until, excluded.keep_until),
    content = coalesce(blob.content, excluded.content);

-- name: uploads
json_to_recordset(%(uploads)s::json) AS upload (hash text, location text, name text, size integer);

-- name: adopt
-- Makes blobs of the uploads that are not condemned. A blob that exists is locked instead, and its upload stays loose.
WITH usable AS MATERIALIZED (
    SELECT decode(upload.hash, 'hex') AS hash, upload.location, upload.name, upload.size FROM {uploads},
    LATERAL (SELECT FROM crawlerd.loose_object WHERE name = upload.name AND NOT condemned FOR UPDATE) AS loose
), adopted AS (
    INSERT INTO crawlerd.blob AS blob (hash, holds, keep_until, location, name, size)
    SELECT DISTINCT ON (hash) hash, 0, now(), location, name, size FROM usable ORDER BY hash
    ON CONFLICT (hash) DO UPDATE SET holds = blob.holds
    RETURNING name
)
DELETE FROM crawlerd.loose_object WHERE name = ANY (ARRAY(SELECT name FROM adopted));

-- name: condemn_unadopted
-- It lists them anew, because a stalled fetcher's upload can arrive after its object was deleted and forgotten.
INSERT INTO crawlerd.loose_object (name, location, delete_at, condemned)
SELECT name, location, now() + interval '1 minute', true FROM {uploads}
WHERE NOT EXISTS (SELECT FROM crawlerd.blob WHERE blob.hash = decode(upload.hash, 'hex') AND blob.name = upload.name)
ON CONFLICT (name) DO UPDATE SET delete_at = excluded.delete_at, condemned = true;

-- name: renew
UPDATE crawlerd.blob SET holds = blob.holds + new.holds, keep_until = greatest(keep_until, now() + seconds * interval '1s')
FROM unnest(%(hashes)b::bytea[], %(holds)b::integer[], %(seconds)b::float8[]) AS new (hash, holds, seconds)
WHERE blob.hash = new.hash
RETURNING blob.hash;

-- name: release
-- The minute of grace is for whoever has read a record and is about to read its blob.
UPDATE crawlerd.blob SET holds = blob.holds - dropped.holds, keep_until = greatest(keep_until, now() + interval '1 minute')
FROM unnest(%(hashes)b::bytea[], %(holds)b::integer[]) AS dropped (hash, holds)
WHERE blob.hash = dropped.hash;
