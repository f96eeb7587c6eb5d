-- name: claim
-- Returns the claims that were granted. The condition is scope.is_open, decided under the row's lock.
INSERT INTO crawlerd.claim AS claim (id, catalog, node_id, held)
SELECT id, catalog, node_id, true FROM json_to_recordset(%(claims)s::json) AS new (id text, catalog uuid, node_id text)
ORDER BY id COLLATE "C"
ON CONFLICT (id) DO UPDATE SET catalog = excluded.catalog, node_id = excluded.node_id, held = true
WHERE claim.catalog = excluded.catalog OR NOT claim.held
   OR (starts_with(claim.id, excluded.node_id || '/') AND strpos(excluded.node_id, '/') = 0
       AND claim.node_id <> excluded.node_id)
RETURNING id;

-- name: release
UPDATE crawlerd.claim SET held = false FROM json_to_recordset(%(claims)s::json) AS freed (id text, catalog uuid)
WHERE (claim.id, claim.catalog) = (freed.id, freed.catalog);

-- name: lock_ids
SELECT pg_advisory_xact_lock(hashtext('crawlerd.claim'), bucket)
FROM (SELECT DISTINCT hashtext(id) & 63 AS bucket FROM unnest(%(ids)s::text[]) AS id ORDER BY 1) AS buckets;

-- name: settle
-- A retired catalog points at no revision, so that all its revisions can be pruned.
UPDATE crawlerd.catalog SET
    state = result.state, error = result.error, error_code = result.error_code, wanted_id = result.wanted_id,
    updated_at = now(), tombstone = tombstone OR retires,
    revision = CASE WHEN result.state <> 'retired' THEN catalog.revision END,
    acked_revision = CASE WHEN result.state <> 'retired' THEN coalesce(result.revision, acked_revision) END,
    restored = CASE WHEN result.state = 'retired' OR (applied AND was_read AND restored = 'read') THEN NULL ELSE restored END,
    entry_synced = entry_synced OR (
        applied AND (catalog.entry_hash, catalog.entry_epoch) = (result.entry_hash, result.entry_epoch)) IS TRUE,
    lags = CASE WHEN applied AND edited_after IS NOT NULL
                THEN (extract(epoch FROM now() - edited_after)::real || lags)[1:20] ELSE lags END,
    edited_after = CASE WHEN result.error_code = 'blocked' THEN NULL WHEN NOT applied THEN edited_after
                        WHEN catalog.entry_hash <> result.entry_hash THEN now() END,
    synced_version = CASE WHEN NOT applied THEN synced_version
                          WHEN result.state = 'retired' THEN greatest(synced_version, result.entry_version)
                          ELSE result.entry_version END
FROM json_to_recordset(%(results)s::json) AS result (
    id uuid, entry_hash uuid, entry_epoch integer, entry_version bigint, applied boolean, retires boolean, state text,
    revision integer, was_read boolean, error text, error_code text, wanted_id text)
WHERE catalog.id = result.id;
