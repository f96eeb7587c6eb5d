-- name: collect
WITH collected AS (
    DELETE FROM crawlerd.blob WHERE hash = ANY (ARRAY(
        SELECT hash FROM crawlerd.blob WHERE holds = 0 AND keep_until < now() LIMIT %(limit)s FOR UPDATE SKIP LOCKED
    ))
    RETURNING name, location
), loosened AS (
    INSERT INTO crawlerd.loose_object (name, location, delete_at, condemned)
    SELECT name, location, now(), true FROM collected WHERE name IS NOT NULL
)
SELECT count(*) FROM collected;

-- name: due_locations
SELECT DISTINCT location FROM crawlerd.loose_object WHERE delete_at <= now();

-- name: condemn
-- An upload that is being adopted is locked, and so is passed over.
UPDATE crawlerd.loose_object SET condemned = true WHERE name = ANY (ARRAY(
    SELECT name FROM crawlerd.loose_object WHERE location = %(location)s AND delete_at <= now()
    ORDER BY delete_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED
))
RETURNING name;

-- name: forget
-- A row that was put off meanwhile stays: its upload may have arrived after the delete.
DELETE FROM crawlerd.loose_object WHERE name = ANY (%(names)s::text[]) AND delete_at <= now();
