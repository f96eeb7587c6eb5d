-- name: verified
SELECT id::text AS key, node_id AS owner FROM crawlerd.catalog WHERE {chosen} AND entry_version IS NOT NULL AND state <> 'retired';

-- name: is_left_out
-- The catalog is verified and listed, and yet not in Discovery, as when it is out of scope.
(catalog.state IN ('new', 'withdrawn') AND entry_version IS NOT NULL AND missing_since IS NULL
 AND error_code IS DISTINCT FROM 'blocked');

-- name: to_retry
SELECT id::text, node_id, job.key IS NOT NULL OR {is_left_out} AS has_job, recheck.key IS NOT NULL AS has_recheck,
       ARRAY(SELECT audit.id FROM ({audits}) AS audit WHERE audit.catalog = catalog.id AND error IS NOT NULL) AS damaged,
       EXISTS (SELECT FROM crawlerd.catalog_index AS ix WHERE ix.id = catalog.index_id) AS has_index
FROM crawlerd.catalog {with_job} {with_recheck}
WHERE {chosen} AND (job.state <> 'queued' OR {is_failing} OR {is_left_out});

-- name: networks_to_retry
SELECT id AS name FROM crawlerd.network WHERE id IN (
    SELECT name FROM ({failing}) AS failing WHERE kind = 'network' AND {concerns_chosen}
    UNION SELECT unnest(network_ids) FROM crawlerd.catalog WHERE id = ANY (%(ids)s::uuid[]) AND {is_left_out});

-- name: indexes_to_retry
-- The second branch finds failing indexes that were never read, and so have no catalogs.
SELECT id::text AS key, owner FROM crawlerd.catalog_index WHERE id IN (
    SELECT unnest({listed_in} || index_id) FROM crawlerd.catalog WHERE id = ANY (%(ids)s::uuid[])
    UNION ALL SELECT index_id FROM ({failing}) AS failing WHERE {concerns_chosen});

-- name: mark_retried
UPDATE crawlerd.catalog_index AS ix SET {read_afresh}, retried = true WHERE id = ANY (%(ids)s::uuid[]);

-- name: read_again
UPDATE crawlerd.catalog_index AS ix SET {read_afresh}
WHERE id IN (SELECT unnest({listed_in} || index_id) FROM crawlerd.catalog WHERE {chosen})
RETURNING id::text AS key, owner;

-- name: chosen_ids
SELECT id::text FROM crawlerd.catalog WHERE {chosen};

-- name: to_resync
-- Wiped ids count too: a Discovery that was restored from a backup holds them again.
SELECT id::text, node_id, entry_version IS NOT NULL AND state <> 'retired' AS is_wanted,
       ARRAY(SELECT claim.id FROM crawlerd.claim WHERE claim.catalog = catalog.id
             AND EXISTS (SELECT FROM crawlerd.delivery WHERE delivery.id = claim.id OFFSET 0)) AS delivered_as
FROM crawlerd.catalog WHERE id = ANY (%(ids)s::uuid[]);

-- name: mark_unread
WITH targets AS (UPDATE crawlerd.target SET may_hold_unknown = true)
UPDATE crawlerd.catalog SET restored = 'unread' WHERE {chosen} AND entry_version IS NOT NULL AND NOT tombstone;

-- name: awaiting_index
SELECT catalog.node_id, catalog_id, url AS index_url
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
SELECT node_id, catalog_id, provider_id, reason, note, wipes, blocked_at, ARRAY(
    SELECT catalog.catalog_id FROM crawlerd.catalog
    WHERE catalog.node_id = block.node_id AND block.catalog_id IN ('', catalog.catalog_id) AND NOT tombstone
      AND (block.provider_id = '' OR EXISTS (
          SELECT FROM crawlerd.revision AS kept WHERE kept.catalog = catalog.id
          AND kept.number IN (catalog.revision, catalog.acked_revision) AND kept.provider_id = block.provider_id))
    ORDER BY 1) AS hides
FROM crawlerd.block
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
-- Existing revisions stay as the last good ones, but new revisions are neither compared with them nor built on them.
WITH forgotten AS (
    UPDATE crawlerd.catalog SET resets = resets + 1, imported_version = NULL
    WHERE {chosen} AND entry_version IS NOT NULL AND NOT tombstone RETURNING id
)
SELECT count(*) FROM forgotten;
