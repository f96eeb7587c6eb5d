-- name: due_networks
-- A network outside the configuration is listed for as long as Discovery holds a catalog of it.
SELECT id FROM crawlerd.network WHERE (next_list_at <= now() OR %(all)s) AND (configured OR EXISTS (
    SELECT FROM crawlerd.lister JOIN crawlerd.catalog USING (index_id) JOIN crawlerd.claim ON claim.catalog = catalog.id
    WHERE lister.network = network.id AND held));

-- name: postpone_networks
UPDATE crawlerd.network SET next_list_at = now() + %(interval)s * interval '1s' WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.network WHERE id = ANY (%(ids)s::text[]) FOR NO KEY UPDATE SKIP LOCKED
));

-- name: is_polled
-- An index is polled while it is configured or listed, and while Discovery holds a catalog of it.
(static
 OR EXISTS (SELECT FROM crawlerd.lister JOIN crawlerd.network ON network.id = lister.network
            WHERE index_id = ix.id AND configured)
 OR EXISTS (SELECT FROM crawlerd.catalog JOIN crawlerd.claim ON claim.catalog = catalog.id
            WHERE index_id = ix.id AND held));

-- name: due_indexes
SELECT id::text, owner, {is_polled} AS is_polled FROM crawlerd.catalog_index AS ix
WHERE next_poll_at <= now() ORDER BY next_poll_at LIMIT %(limit)s;

-- name: postpone_indexes
-- Each index gets a fixed offset within the interval, from a hash of its id, so that polls are spread evenly.
UPDATE crawlerd.catalog_index AS ix SET keys_wanted_at = now(), next_poll_at = now() + interval '1s' * %(interval)s * (
    1 - mod(extract(epoch FROM now()) / %(interval)s::numeric + (hashtext(id::text) & 65535) / 65536.0, 1))
WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.catalog_index WHERE id = ANY (%(ids)s::uuid[]) FOR NO KEY UPDATE SKIP LOCKED
));

-- name: all_indexes
SELECT id::text AS key, owner FROM crawlerd.catalog_index AS ix WHERE {is_polled};

-- name: lapse
UPDATE crawlerd.catalog SET lapsed = true WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.catalog
    WHERE missing_since <= now() - %(after)s * interval '1s' AND NOT lapsed LIMIT %(limit)s FOR UPDATE SKIP LOCKED
))
RETURNING id::text AS key, node_id AS owner;

-- name: is_stale
(%(after)s::float8 > 0 AND unreadable_since <= now() - %(after)s * interval '1s') IS TRUE;

-- name: one_batch
-- The first indexes of `candidate`, until together they have `limit` catalogs.
SELECT id FROM (
    SELECT id, sum(catalogs) OVER (ROWS UNBOUNDED PRECEDING) - catalogs AS before
    FROM candidate, LATERAL (SELECT count(*) AS catalogs FROM crawlerd.catalog WHERE index_id = candidate.id) AS size
) AS counted WHERE before < %(limit)s;

-- name: stale_flag_is_outdated
WITH candidate AS (
    SELECT id FROM crawlerd.catalog_index
    WHERE (unreadable_since IS NOT NULL OR stale) AND stale <> ({is_stale}) LIMIT %(indexes)s
)
SELECT id::text FROM ({one_batch}) AS batch;

-- name: mark_stale
UPDATE crawlerd.catalog_index SET stale = {is_stale} WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.catalog_index WHERE id = ANY (%(ids)s::uuid[]) FOR NO KEY UPDATE SKIP LOCKED
))
RETURNING 1;

-- name: undo_future_times
-- These times lie further ahead than crawlerd sets them, so the database's clock was put back.
WITH sellers AS (
    DELETE FROM crawlerd.seller_trigger WHERE clock > now() + interval '1 minute'
), pace AS (
    DELETE FROM crawlerd.push_pace WHERE last_turn > now() + interval '1 minute' + 100 * gap
), pause AS (
    UPDATE crawlerd.target SET paused_until = NULL WHERE paused_until > now() + %(longest_pause)s * interval '1s'
), missing AS (
    UPDATE crawlerd.catalog SET missing_since = now() WHERE missing_since > now() + interval '1 minute' AND NOT lapsed
)
UPDATE crawlerd.delivery SET confirm_at = now() WHERE confirm_at > now() + %(longest_confirmation)s * interval '1s';

-- name: now
SELECT now();

-- name: absent_masters
-- Feedback keeps one row for each catalog and code, so one absent master is enough.
SELECT id, node_id, catalog_id, (
    SELECT master FROM unnest(masters) AS master
    WHERE state = 'live' AND NOT EXISTS (SELECT FROM crawlerd.claim WHERE claim.id = master AND held OFFSET 0) LIMIT 1
) AS master
FROM crawlerd.catalog WHERE masters <> '{}' AND id > %(after)s ORDER BY id LIMIT %(limit)s;

-- name: prune_indexes
-- Returns each deleted index with the catalogs that it listed.
WITH candidate AS (
    SELECT id FROM crawlerd.catalog_index AS ix
    WHERE NOT {is_polled} AND polled_at < now() - interval '1 hour'
      AND NOT EXISTS (SELECT FROM crawlerd.catalog JOIN crawlerd.job ON (kind, key) = ('sync', catalog.id::text)
                      WHERE index_id = ix.id AND job.state = 'queued')
    LIMIT %(indexes)s
), gone AS (
    DELETE FROM crawlerd.catalog_index WHERE id = ANY (ARRAY({one_batch})) RETURNING id AS index_id
)
SELECT index_id::text, ARRAY(SELECT catalog::text FROM crawlerd.listing WHERE listing.index_id = gone.index_id) AS ids
FROM gone;

-- name: prune_networks
DELETE FROM crawlerd.network
WHERE NOT configured AND tried_at < now() - interval '1 minute' AND trigger_clock < now() - interval '1 minute'
  AND NOT EXISTS (SELECT FROM crawlerd.lister WHERE lister.network = network.id)
  AND NOT EXISTS (SELECT FROM crawlerd.job WHERE (kind, key) = ('list', network.id));

-- name: prune_keys
DELETE FROM crawlerd.signing_key WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.signing_key AS key
    WHERE added_at < now() - interval '1 day'
      AND node_id IN (SELECT node_id FROM crawlerd.signing_key GROUP BY 1 HAVING count(*) > 1)
      AND NOT EXISTS (
        SELECT FROM crawlerd.catalog LEFT JOIN crawlerd.revision AS kept
            ON kept.catalog = catalog.id AND number IN (catalog.revision, catalog.acked_revision)
        WHERE catalog.node_id = key.node_id AND (catalog.key_id = key.key_id OR key.key_id = ANY (key_ids))
      )
    LIMIT %(limit)s
))
RETURNING 1;
