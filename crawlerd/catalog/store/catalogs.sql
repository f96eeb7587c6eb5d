-- name: claim_as_json
json_build_array(claim.id, claim.catalog, claim.node_id, held, envelope, types, presentation, claim.revision,
                 pushing, confirm_at, coalesce(confirm_at <= now(), false));

-- name: rivals
-- Other catalogs' claims on `wanted.id`. A node's verified entry also reserves its own prefixed id.
SELECT {claim_as_json} AS claim, held FROM crawlerd.claim WHERE claim.id = wanted.id AND claim.catalog <> wanted.catalog
UNION ALL
SELECT json_build_array(wanted.id, rightful.id, rightful.node_id, true, NULL, '[]'::json, NULL, NULL, false, NULL, false), true
FROM crawlerd.catalog AS rightful
WHERE split_part(wanted.id, '/', 1) NOT IN (wanted.node_id, wanted.id)
  AND (rightful.node_id, rightful.catalog_id) = (split_part(wanted.id, '/', 1), wanted.id) AND rightful.entry IS NOT NULL
ORDER BY held DESC LIMIT 1;

-- name: rival
SELECT rival.claim
FROM (SELECT %(id)s::text AS id, %(catalog)s::uuid AS catalog, %(node_id)s::text AS node_id) AS wanted,
     LATERAL ({rivals}) AS rival;

-- name: load
SELECT catalog.id::text, node_id, catalog_id, entry, entry_hash::text, key_id, tombstone, entry_synced, state,
       error_code IS NOT NULL AS has_error, refusal_code, lapsed,
       EXISTS (SELECT FROM crawlerd.lister WHERE index_id = ANY (listed_in) AND subscriber = catalog.node_id)
           OR EXISTS (SELECT FROM crawlerd.catalog_index WHERE id = ANY (listed_in) AND static) AS listed,
       (SELECT min(reason) FROM crawlerd.block
        WHERE node_id = catalog.node_id AND catalog_id IN ('', catalog.catalog_id)) AS block_reason,
       EXISTS (SELECT FROM crawlerd.block
               WHERE (node_id, catalog_id) = (catalog.node_id, catalog.catalog_id) AND wipes) AS evicted,
       (SELECT coalesce(json_agg(id ORDER BY id), '[]') FROM crawlerd.network WHERE configured) AS networks,
       (SELECT json_agg(id) FROM crawlerd.network
        WHERE id = ANY (network_ids) AND configured AND listed_at IS NOT NULL AND NOT EXISTS (
            SELECT FROM crawlerd.member WHERE (network, subscriber) = (network.id, catalog.node_id))) AS unlisted_in,
       EXISTS (SELECT FROM crawlerd.network
               WHERE id = ANY (network_ids) AND configured AND tried_at IS NULL) AS awaits_listing,
       (SELECT json_object_agg(key_id, json_build_array(revoked, memberships, url))
        FROM crawlerd.signing_key WHERE node_id = catalog.node_id) AS keys,
       (SELECT json_build_array(revision, version, entry, key_ids, inner_id, size)
        FROM crawlerd.catalog_copy WHERE catalog_copy.catalog = catalog.id) AS copy,
       (SELECT json_agg({claim_as_json}) FROM crawlerd.claim WHERE claim.catalog = catalog.id) AS claims,
       (SELECT rival.claim FROM (SELECT catalog.catalog_id AS id, catalog.id AS catalog, catalog.node_id) AS wanted,
        LATERAL ({rivals}) AS rival) AS rival
FROM crawlerd.catalog WHERE id = ANY (%(ids)s::uuid[]) AND entry IS NOT NULL;

-- name: content
SELECT content FROM crawlerd.catalog_copy WHERE catalog = %(id)s AND revision = %(revision)s;

-- name: is_in_doubt
-- A push that never reported back, or a takeover.
(claim.pushing OR (claim.held AND claim.catalog <> excluded.catalog));

-- name: claim
-- Returns the claims that were granted.
INSERT INTO crawlerd.claim AS claim (id, catalog, node_id, held, pushing, envelope, presentation, types)
SELECT id, catalog, node_id, true, pushing, envelope, presentation, types
FROM json_to_recordset(%(claims)s::json)
    AS new (id text, catalog uuid, node_id text, pushing boolean, envelope text, presentation text, types text[])
ORDER BY id COLLATE "C"
ON CONFLICT (id) DO UPDATE SET
    catalog = excluded.catalog, node_id = excluded.node_id, held = true, pushing = excluded.pushing, revision = NULL,
    envelope = CASE WHEN claim.catalog = excluded.catalog THEN coalesce(claim.envelope, excluded.envelope)
                    ELSE coalesce(excluded.envelope, claim.envelope) END,
    presentation = coalesce(excluded.presentation, claim.presentation), types = excluded.types,
    confirm_at = CASE WHEN {is_in_doubt} THEN now() + %(confirm_after)s * interval '1s' ELSE claim.confirm_at END,
    confirm_queued = claim.confirm_queued AND NOT {is_in_doubt}
WHERE claim.catalog = excluded.catalog OR NOT claim.held
   OR (starts_with(claim.id, excluded.node_id || '/') AND strpos(excluded.node_id, '/') = 0
       AND claim.node_id <> excluded.node_id)
RETURNING id;

-- name: save_copies
INSERT INTO crawlerd.catalog_copy (catalog, revision, version, entry, key_ids, inner_id, size, content)
SELECT * FROM ROWS FROM (
    json_to_recordset(%(copies)s::json)
        AS (catalog uuid, revision text, version bigint, entry text, key_ids text[], inner_id text, size bigint),
    unnest(%(contents)b::bytea[])
)
ON CONFLICT (catalog) DO UPDATE SET
    revision = excluded.revision, version = excluded.version, entry = excluded.entry, key_ids = excluded.key_ids,
    inner_id = excluded.inner_id, size = excluded.size, content = excluded.content;

-- name: settle_claims
-- A confirmation is cleared only by a FULL or a wipe that started after it fell due.
UPDATE crawlerd.claim SET
    pushing = false,
    held = step.keeps_claim OR NOT step.done,
    revision = CASE WHEN step.done THEN step.revision END,
    presentation = CASE WHEN step.done AND step.wiped THEN NULL ELSE claim.presentation END,
    envelope = coalesce(step.envelope, claim.envelope),
    types = CASE WHEN claim.confirm_at IS DISTINCT FROM step.confirms THEN claim.types
                 ELSE coalesce(step.types, claim.types) END,
    confirm_at = CASE WHEN step.done AND claim.confirm_at = step.confirms THEN NULL ELSE claim.confirm_at END
FROM json_to_recordset(%(steps)s::json) AS step (
    id text, catalog uuid, done boolean, wiped boolean, keeps_claim boolean, revision text, envelope text, types text[],
    confirms timestamptz)
WHERE claim.id = step.id AND claim.catalog = step.catalog;

-- name: waiting_for
-- The catalogs that were refused one of these ids, as their own or as their inner one.
SELECT id::text, node_id FROM crawlerd.catalog
WHERE error_code = 'id_conflict' AND EXISTS (
    SELECT FROM unnest(%(ids)s::text[]) AS freed WHERE catalog_id = freed OR strpos(error, '(found ' || freed || ')') > 0);

-- name: confirm_later
-- Needs no token: it is for the pusher who has lost its lease, and whoever holds the id now will act on it.
UPDATE crawlerd.claim SET
    confirm_at = now() + %(confirm_after)s * interval '1s', confirm_queued = false,
    types = ARRAY(SELECT DISTINCT unnest(claim.types || step.types))
FROM json_to_recordset(%(steps)s::json) AS step (id text, types text[])
WHERE claim.id = step.id;

-- name: settle_catalogs
WITH result AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(syncs)s::json) AS result (
        id uuid, entry_hash uuid, entry_version bigint, applied boolean, retires boolean, state text, outcome text,
        error text, error_code text, copy_entry text)
), confirmed AS (
    UPDATE crawlerd.catalog_copy SET entry = copy_entry FROM result WHERE catalog = result.id AND entry <> copy_entry
), history AS (
    INSERT INTO crawlerd.sync_event (catalog, outcome, entry_version, error)
    SELECT id, outcome, entry_version, error FROM result WHERE outcome <> 'unchanged'
), copies AS (
    DELETE FROM crawlerd.catalog_copy WHERE catalog = ANY (ARRAY(SELECT id FROM result WHERE state = 'retired'))
)
UPDATE crawlerd.catalog SET
    state = result.state, error = result.error, error_code = result.error_code, updated_at = now(),
    tombstone = tombstone OR retires,
    entry_synced = entry_synced OR (applied AND catalog.entry_hash = result.entry_hash),
    synced_version = CASE WHEN applied THEN greatest(synced_version, result.entry_version) ELSE synced_version END
FROM result WHERE catalog.id = result.id;
