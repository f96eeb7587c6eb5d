-- name: get
SELECT hash, packed, content FROM crawlerd.blob WHERE hash = ANY (%(hashes)b::bytea[]);

-- name: put
-- A put wins a race with collection: it locks the row first, or it waits for the delete and inserts anew.
INSERT INTO crawlerd.blob AS blob (hash, holds, keep_until, packed, content)
SELECT hash, holds, now() + seconds * interval '1s', true, content
FROM unnest(%(hashes)b::bytea[], %(holds)b::integer[], %(seconds)b::float8[], %(contents)b::bytea[])
    AS new (hash, holds, seconds, content)
ORDER BY hash
ON CONFLICT (hash) DO UPDATE
SET holds = blob.holds + excluded.holds, keep_until = greatest(blob.keep_until, excluded.keep_until);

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

-- name: collect
DELETE FROM crawlerd.blob WHERE hash = ANY (ARRAY(
    SELECT hash FROM crawlerd.blob WHERE holds = 0 AND keep_until < now() LIMIT %(limit)s FOR UPDATE SKIP LOCKED
))
RETURNING 1;
