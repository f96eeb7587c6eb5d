-- name: claim_as_json
json_build_object(
    'id', claim.id, 'catalog', claim.catalog, 'node_id', claim.node_id, 'held', held,
    'ages', (SELECT ARRAY[extract(epoch FROM now() - sent_at), extract(epoch FROM now() - next_full_at)]
             FROM crawlerd.delivery WHERE delivery.id = claim.id AND target = wanted.target),
    'delivery', (SELECT to_json(delivery.*) FROM crawlerd.delivery WHERE delivery.id = claim.id AND target = wanted.target));

-- name: rivals
-- Other catalogs' claims on `wanted.id`. A node's verified entry also reserves its own prefixed id.
SELECT {claim_as_json} AS claim, held FROM crawlerd.claim WHERE claim.id = wanted.id AND claim.catalog <> wanted.catalog
UNION ALL
SELECT json_build_object('id', wanted.id, 'catalog', rightful.id, 'node_id', rightful.node_id, 'held', true), true
FROM crawlerd.catalog AS rightful
WHERE split_part(wanted.id, '/', 1) NOT IN (wanted.node_id, wanted.id)
  AND (rightful.node_id, rightful.catalog_id) = (split_part(wanted.id, '/', 1), wanted.id)
  AND rightful.entry_version IS NOT NULL
ORDER BY held DESC LIMIT 1;

-- name: rival
SELECT rival.claim
FROM (SELECT %(id)s::text AS id, %(catalog)s::uuid AS catalog, %(node_id)s::text AS node_id,
             %(target)s::integer AS target) AS wanted,
     LATERAL ({rivals}) AS rival;

-- name: waiting_for_free
SELECT wanted.catalog::text AS key, wanted.node_id AS owner
FROM (SELECT wanted_id AS id, catalog.id AS catalog, node_id, NULL::integer AS target FROM crawlerd.catalog
      WHERE wanted_id = ANY (%(ids)s::text[])) AS wanted
WHERE NOT EXISTS (SELECT FROM ({rivals}) AS rival WHERE held);

-- name: load
SELECT catalog.id::text, catalog.node_id, catalog_id, entry, entry_hash::text, entry_version, entry_epoch, key_id,
       key_record, tombstone, entry_synced, state, error_code IS NOT NULL AS has_error, lapsed, restored,
       revision, acked_revision, wanted.target, wanted.target_hash, paused_for, refused_bytes, may_hold_unknown,
       CASE WHEN revision IS NOT NULL THEN (
           SELECT 'sha-256:' || encode(blob, 'hex') FROM crawlerd.chain_file AS file
           WHERE file.catalog = catalog.id AND place = 0 AND chain <= revision ORDER BY chain DESC LIMIT 1
       ) END AS snapshot_digest,
       coalesce(revision, CASE WHEN synced_version IS NOT NULL THEN (
           SELECT max(number) FROM crawlerd.revision AS stored WHERE stored.catalog = catalog.id) END) AS last_number,
       (SELECT min(refusal_code) FROM crawlerd.listing WHERE listing.catalog = catalog.id) AS refusal_code,
       (error_code = 'blocked') IS TRUE AS was_blocked,
       acked_revision IS NOT NULL AND EXISTS (
           SELECT FROM crawlerd.delivery WHERE delivery.catalog = catalog.id AND (
               SELECT error IS NOT NULL AND audited_at > delivery.acked_at AND target = wanted.target
               FROM crawlerd.audit WHERE (id, target) = (delivery.id, delivery.target))) AS failed_audit,
       (SELECT validates FROM crawlerd.target WHERE id = wanted.target) AS target_validates,
       CASE WHEN acked_revision IS NULL THEN 0 ELSE (
           SELECT coalesce(max((SELECT repairs FROM crawlerd.audit WHERE (id, target) = (delivery.id, delivery.target))), 0)
           FROM crawlerd.delivery WHERE delivery.catalog = catalog.id AND target = wanted.target) END AS repairs,
       acked_revision IS NOT NULL AND EXISTS (
           SELECT FROM crawlerd.delivery WHERE delivery.catalog = catalog.id
             AND (SELECT bool_or(left_out <> 'nothing') FROM crawlerd.footprint WHERE id = delivery.id)) AS has_left_out,
       EXISTS (SELECT FROM crawlerd.lister WHERE index_id = ANY (listed_in) AND subscriber = catalog.node_id)
           OR EXISTS (SELECT FROM crawlerd.catalog_index WHERE id = ANY (listed_in) AND static) AS listed,
       (SELECT coalesce(bool_and(stale), false) FROM crawlerd.catalog_index WHERE id = ANY (listed_in || index_id)) AS stale,
       (SELECT json_build_object('reason', reason, 'wipes', wipes) FROM crawlerd.block
        WHERE node_id = catalog.node_id AND catalog_id IN ('', catalog.catalog_id) AND provider_id = ''
        ORDER BY wipes DESC, reason LIMIT 1) AS block,
       (SELECT json_object_agg(provider_id, reason) FROM crawlerd.block
        WHERE node_id = catalog.node_id AND catalog_id = '' AND provider_id <> '') AS blocked_providers,
       (SELECT json_build_object('state', state, 'cause', cause) FROM crawlerd.takedown
        WHERE takedown.catalog = catalog.id) AS takedown,
       (SELECT coalesce(json_agg(id ORDER BY id), '[]') FROM crawlerd.network WHERE configured) AS networks,
       (SELECT json_object_agg(id, EXISTS (
            SELECT FROM crawlerd.member WHERE (network, subscriber) = (network.id, catalog.node_id)))
        FROM crawlerd.network WHERE id = ANY (network_ids) AND configured AND listed_at IS NOT NULL) AS listings,
       EXISTS (SELECT FROM crawlerd.network
               WHERE id = ANY (network_ids) AND configured AND tried_at IS NULL) AS awaits_listing,
       (SELECT {key_statuses} FROM crawlerd.signing_key WHERE node_id = catalog.node_id) AS keys,
       (SELECT json_agg({revision_as_json}) FROM crawlerd.revision AS stored
        WHERE stored.catalog = catalog.id AND number = ANY (ARRAY[catalog.revision, catalog.acked_revision] || ARRAY(
            SELECT pending_revision FROM crawlerd.delivery
            WHERE catalog.revision IS NOT NULL AND delivery.catalog = catalog.id AND parts_acked > 0))) AS revisions,
       (SELECT ARRAY[chain, chain_length] FROM crawlerd.item_set WHERE item_set.catalog = catalog.id) AS itemised,
       (SELECT json_agg({claim_as_json}) FROM crawlerd.claim WHERE claim.catalog = catalog.id) AS claims,
       (SELECT coalesce(acked, pending) FROM crawlerd.claim JOIN crawlerd.delivery USING (id, catalog)
        WHERE claim.catalog = catalog.id AND held AND coalesce(acked, pending) IS NOT NULL
        ORDER BY target = wanted.target DESC LIMIT 1) AS told,
       (SELECT rival.claim FROM ({rivals}) AS rival) AS rival
FROM ({in_force}) AS current_target, crawlerd.catalog,
LATERAL (SELECT catalog.catalog_id AS id, catalog.id AS catalog, catalog.node_id, current_target.id AS target,
                hash AS target_hash) AS wanted,
LATERAL (SELECT {listed_in} AS listed_in OFFSET 0) AS indexes
WHERE catalog.id = ANY (%(ids)s::uuid[]) AND entry_version IS NOT NULL;
