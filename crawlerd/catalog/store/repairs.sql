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
SELECT claim.id FROM crawlerd.catalog JOIN crawlerd.claim ON claim.catalog = catalog.id
WHERE {chosen} AND EXISTS (SELECT FROM crawlerd.delivery WHERE delivery.id = claim.id);

-- name: undelivered
{verified}
AND NOT EXISTS (SELECT FROM crawlerd.claim JOIN crawlerd.delivery USING (id) WHERE claim.catalog = catalog.id);

-- name: distrust
UPDATE crawlerd.catalog SET restored = 'unread' WHERE {chosen} AND entry_version IS NOT NULL AND NOT tombstone;

-- name: awaiting_index
SELECT catalog.node_id, catalog_id, url
FROM crawlerd.catalog LEFT JOIN crawlerd.catalog_index AS ix ON ix.id = index_id
WHERE {chosen} AND restored = 'unread' AND state IN ('live', 'paused') ORDER BY 1, 2;

-- name: block
INSERT INTO crawlerd.block AS block (node_id, catalog_id, provider_id, reason, note, wipes)
VALUES (%(node_id)s, %(catalog_id)s, %(provider_id)s, %(reason)s, %(note)s, %(wipes)s)
ON CONFLICT (node_id, catalog_id, provider_id) DO UPDATE SET
    reason = excluded.reason, note = coalesce(nullif(excluded.note, ''), block.note), wipes = block.wipes OR excluded.wipes;

-- name: unblock
DELETE FROM crawlerd.block WHERE (node_id, catalog_id, provider_id) = (%(node_id)s, %(catalog_id)s, %(provider_id)s);

-- name: blocks
SELECT * FROM crawlerd.block
WHERE (%(nodes)s::text[] IS NULL OR node_id = ANY (%(nodes)s))
  AND (%(catalogs)s::text[] IS NULL OR catalog_id = ANY (%(catalogs)s))
  AND (%(providers)s::text[] IS NULL OR provider_id = ANY (%(providers)s))
ORDER BY node_id, catalog_id, provider_id;

-- name: awaiting_approval
SELECT catalog.id::text, node_id, catalog_id, cause, due_at
FROM crawlerd.takedown JOIN crawlerd.catalog ON catalog.id = takedown.catalog
WHERE takedown.state = 'waiting' AND {chosen} ORDER BY node_id, catalog_id;

-- name: approve
UPDATE crawlerd.takedown SET state = 'approved' WHERE catalog = ANY (%(ids)s::uuid[]) AND state = 'waiting' RETURNING 1;

-- name: held_ids
SELECT id FROM crawlerd.claim WHERE held;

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
