-- name: lock
SELECT pg_advisory_xact_lock(hashtext('crawlerd.brake'), 0);

-- name: is_recent
due_at > now() - interval '1 hour';

-- name: count
-- The catalogs on sale are counted only when there are enough takedowns for their share to matter.
SELECT due, (
    SELECT count(*) + (SELECT count(*) FROM crawlerd.takedown JOIN crawlerd.catalog ON catalog.id = takedown.catalog
                       WHERE {is_recent} AND catalog.state <> 'live')
    FROM crawlerd.catalog WHERE state = 'live' AND due + %(new)s > %(always_allowed)s
) AS on_sale, ARRAY(
    SELECT node_id FROM crawlerd.takedown JOIN crawlerd.catalog ON catalog.id = takedown.catalog
    WHERE {is_recent} AND cause = %(revoked)s GROUP BY node_id ORDER BY bool_or(takedown.state = 'waiting'), min(due_at)
) AS revoking
FROM (SELECT count(*) AS due FROM crawlerd.takedown WHERE {is_recent}) AS recent;

-- name: add
INSERT INTO crawlerd.takedown (catalog, state, cause)
SELECT * FROM json_to_recordset(%(takedowns)s::json) AS new (catalog uuid, state text, cause text)
ON CONFLICT (catalog) DO UPDATE SET state = excluded.state, cause = excluded.cause, due_at = now()
WHERE takedown.state = 'waiting';

-- name: end
DELETE FROM crawlerd.takedown WHERE catalog = ANY (%(catalogs)s::uuid[]);

-- name: prune
-- Deletes takedowns that were carried out more than an hour ago, since the brake no longer counts them.
DELETE FROM crawlerd.takedown WHERE catalog = ANY (ARRAY(
    SELECT catalog FROM crawlerd.takedown
    WHERE NOT {is_recent} AND state <> 'waiting'
      AND NOT EXISTS (SELECT FROM crawlerd.job WHERE (kind, key) = ('sync', catalog::text))
    LIMIT %(limit)s
))
RETURNING 1;
