-- name: announce
-- Lists an upload before it starts, and returns its row. If the bytes are stored already it returns none, and
-- keeps them from collection for long enough that the caller can commit.
WITH stored AS (
    UPDATE crawlerd.blob SET keep_until = greatest(keep_until, now() + interval '1 minute')
    WHERE hash = %(hash)s RETURNING 1
)
INSERT INTO crawlerd.loose_object (name, location, delete_at, condemned)
SELECT %(name)s, %(location)s, now() + interval '1 hour', false WHERE NOT EXISTS (SELECT FROM stored)
RETURNING 1;
