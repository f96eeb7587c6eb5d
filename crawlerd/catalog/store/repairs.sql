-- name: chosen
(%(node_id)s::text IS NULL OR catalog.node_id = %(node_id)s)
AND (%(catalog_id)s::text IS NULL OR catalog.catalog_id = %(catalog_id)s);

-- name: nodes
SELECT DISTINCT node_id FROM crawlerd.catalog WHERE {chosen} ORDER BY 1 LIMIT 5;

-- name: verified
SELECT id::text, node_id FROM crawlerd.catalog WHERE {chosen} AND entry IS NOT NULL AND state <> 'retired';

-- name: failing
SELECT id::text, node_id FROM crawlerd.catalog JOIN crawlerd.job ON (kind, key) = ('sync', catalog.id::text)
WHERE {chosen} AND (job.state <> 'queued' OR error_code IS NOT NULL);

-- name: refused
SELECT count(*) FROM crawlerd.catalog WHERE {chosen} AND refusal_code IS NOT NULL;

-- name: read_again
-- The indexes that list the chosen catalogs, or only those that show a refused entry.
UPDATE crawlerd.catalog_index SET etag = NULL, last_modified = NULL, clearings = clearings + 1 WHERE id IN (
    SELECT unnest(listed_in || index_id) FROM crawlerd.catalog
    WHERE {chosen} AND (refusal_code IS NOT NULL OR NOT %(refused_only)s))
RETURNING id::text, owner;

-- name: doubt
-- Wiped ids count too: a Discovery that was restored from a backup holds them again.
-- A confirmation that is already due later stays, since a late push may still land before then.
UPDATE crawlerd.claim SET
    revision = NULL, confirm_at = coalesce(confirm_at, now()), confirm_queued = confirm_queued OR confirm_at IS NULL
FROM crawlerd.catalog WHERE catalog.id = claim.catalog AND {chosen} AND envelope IS NOT NULL
RETURNING catalog.id::text, catalog.node_id;

-- name: block
INSERT INTO crawlerd.block AS block (node_id, catalog_id, reason, wipes)
VALUES (%(node_id)s, coalesce(%(catalog_id)s, ''), %(reason)s, %(wipes)s)
ON CONFLICT (node_id, catalog_id) DO UPDATE SET reason = excluded.reason, wipes = block.wipes OR excluded.wipes;

-- name: unblock
DELETE FROM crawlerd.block WHERE (node_id, catalog_id) = (%(node_id)s, coalesce(%(catalog_id)s, '')) RETURNING 1;

-- name: blocks
SELECT * FROM crawlerd.block ORDER BY node_id, catalog_id;

-- name: holder
SELECT catalog.node_id, catalog_id FROM crawlerd.claim JOIN crawlerd.catalog ON catalog.id = claim.catalog
WHERE claim.id = %(id)s AND held;

-- name: reset
-- The copy stays as the last good one, under a version that no chain of changes starts from.
WITH forgotten AS (
    UPDATE crawlerd.catalog SET
        entry_version = 0, entry_hash = gen_random_uuid(), entry_synced = false, imported_version = NULL,
        synced_version = CASE WHEN synced_version IS NOT NULL THEN 0 END
    WHERE {chosen} AND entry IS NOT NULL AND NOT tombstone RETURNING id
), copies AS (
    UPDATE crawlerd.catalog_copy SET version = -1 WHERE catalog IN (SELECT id FROM forgotten)
)
SELECT count(*) FROM forgotten;

-- name: copies
SELECT catalog.id::text, node_id, catalog_id, state, coalesce(synced_version, 0) AS entry_version
FROM crawlerd.catalog JOIN crawlerd.catalog_copy ON catalog_copy.catalog = catalog.id
WHERE {chosen} ORDER BY node_id, catalog_id;

-- name: contents
SELECT version, content FROM crawlerd.catalog_copy WHERE catalog = %(id)s;
