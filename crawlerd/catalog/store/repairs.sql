-- name: chosen
(%(node_id)s::text IS NULL OR catalog.node_id = %(node_id)s)
AND (%(catalog_id)s::text IS NULL OR catalog.catalog_id = %(catalog_id)s);

-- name: nodes
SELECT DISTINCT node_id FROM crawlerd.catalog WHERE {chosen} ORDER BY 1 LIMIT 5;

-- name: verified
SELECT id::text, node_id FROM crawlerd.catalog WHERE {chosen} AND entry_version IS NOT NULL AND state <> 'retired';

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

-- name: claims
-- Wiped ids count too: a Discovery that was restored from a backup holds them again.
SELECT claim.id FROM crawlerd.catalog JOIN crawlerd.claim ON claim.catalog = catalog.id WHERE {chosen};

-- name: distrust
UPDATE crawlerd.catalog SET restored = 'unread' WHERE {chosen} AND entry_version IS NOT NULL AND NOT tombstone;

-- name: awaiting_index
SELECT catalog.node_id, catalog_id, url
FROM crawlerd.catalog LEFT JOIN crawlerd.catalog_index AS ix ON ix.id = index_id
WHERE {chosen} AND restored = 'unread' AND state IN ('live', 'paused') ORDER BY 1, 2;

-- name: block
INSERT INTO crawlerd.block AS block (node_id, catalog_id, reason, wipes)
VALUES (%(node_id)s, coalesce(%(catalog_id)s, ''), %(reason)s, %(wipes)s)
ON CONFLICT (node_id, catalog_id, provider_id) DO UPDATE SET reason = excluded.reason, wipes = block.wipes OR excluded.wipes;

-- name: unblock
DELETE FROM crawlerd.block WHERE (node_id, catalog_id) = (%(node_id)s, coalesce(%(catalog_id)s, '')) RETURNING 1;

-- name: blocks
SELECT * FROM crawlerd.block ORDER BY node_id, catalog_id;

-- name: holder
SELECT catalog.node_id, catalog_id FROM crawlerd.claim JOIN crawlerd.catalog ON catalog.id = claim.catalog
WHERE claim.id = %(id)s AND held;

-- name: reset
-- The revisions stay, as the last good ones, but no later one is compared with them or built on them.
WITH forgotten AS (
    UPDATE crawlerd.catalog SET resets = resets + 1, imported_version = NULL
    WHERE {chosen} AND entry_version IS NOT NULL AND NOT tombstone RETURNING id
)
SELECT count(*) FROM forgotten;
