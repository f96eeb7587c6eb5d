-- name: read
SELECT origin, body, failure, extract(epoch FROM expires_at - now())::float8 AS seconds, asker
FROM crawlerd.robots WHERE origin = ANY (%(origins)s::text[]) AND expires_at > now();

-- name: write
INSERT INTO crawlerd.robots
SELECT origin, body, failure, now() + seconds * interval '1s', asker
FROM unnest(%(origins)s::text[], %(bodies)b::bytea[], %(failures)s::text[], %(seconds)s::float8[], %(askers)s::text[])
    AS new (origin, body, failure, seconds, asker)
ON CONFLICT (origin) DO UPDATE SET
    asker = excluded.asker, body = excluded.body, failure = excluded.failure, expires_at = excluded.expires_at;

-- name: prune
DELETE FROM crawlerd.robots WHERE origin = ANY (ARRAY(
    SELECT origin FROM crawlerd.robots WHERE expires_at <= now() LIMIT %(limit)s FOR UPDATE SKIP LOCKED
))
RETURNING 1;
