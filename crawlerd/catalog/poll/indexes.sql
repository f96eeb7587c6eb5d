-- name: read_afresh
-- Clears the ETag and Last-Modified of `ix`, so that its next poll downloads the whole index.
-- A poll that is already running sees that `clearings` has changed, and does not store new validators.
etag = NULL, last_modified = NULL, clearings = ix.clearings + 1;

-- name: load
SELECT id::text, url, static, node_id, etag, last_modified, standings AS key_statuses_seen,
       ARRAY(SELECT DISTINCT subscriber FROM crawlerd.lister WHERE index_id = ix.id) AS listers,
       (SELECT json_object_agg(key_id, json_build_array(revoked, memberships, signing_key.url))
        FROM crawlerd.signing_key WHERE node_id = ix.node_id) AS key_statuses,
       clearings AS validators_epoch, extract(epoch FROM now() - downloaded_at)::float8 AS seconds_since_download,
       stale, retried
FROM crawlerd.catalog_index AS ix WHERE id = ANY (%(ids)s::uuid[]);

-- name: record
UPDATE crawlerd.catalog_index AS ix SET
    polled_at = now(), error = poll.error, etag = CASE WHEN ix.clearings = poll.validators_epoch THEN poll.etag END,
    last_modified = CASE WHEN ix.clearings = poll.validators_epoch THEN poll.last_modified END,
    node_id = coalesce(poll.node_id, ix.node_id), owner = coalesce(poll.node_id, ix.owner),
    entry_error = CASE WHEN poll.node_id IS NULL THEN ix.entry_error ELSE poll.entry_error END,
    standings = coalesce(poll.key_statuses, ix.standings),
    succeeded_at = CASE WHEN reached AND poll.error IS NULL THEN now() ELSE succeeded_at END,
    downloaded_at = CASE WHEN poll.node_id IS NULL THEN downloaded_at ELSE now() END,
    unreadable_since = CASE WHEN unreadable THEN coalesce(unreadable_since, now()) WHEN NOT reached THEN unreadable_since END,
    stale = stale AND NOT ends_staleness, retried = retried AND ix.clearings <> poll.validators_epoch
FROM json_to_recordset(%(polls)s::json)
    AS poll (id uuid, error text, etag text, last_modified text, node_id text, entry_error text, key_statuses json,
             validators_epoch integer, reached boolean, unreadable boolean, ends_staleness boolean)
WHERE ix.id = poll.id;

-- name: entry_hashes
SELECT id::text, entry_hash::text FROM crawlerd.catalog WHERE id = ANY (%(ids)s::uuid[]) AND entry_epoch = resets;

-- name: lock_node
-- Two indexes of one publisher may list the same catalog, so their polls are stored one at a time.
SELECT pg_advisory_xact_lock(hashtext('crawlerd.node'), hashtext(%(node_id)s));

-- name: rows
-- After `crawlerd reset`, the stored hash and versions are ignored, so the next verified entry is accepted.
SELECT id::text, node_id, catalog_id,
       CASE WHEN entry_epoch = resets THEN entry_hash::text END AS entry_hash,
       CASE WHEN entry_epoch = resets THEN entry_version ELSE 0 END AS entry_version,
       key_id, tombstone, entry_synced AND entry_epoch = resets AS entry_synced,
       coalesce((SELECT version FROM crawlerd.revision AS newest
                 WHERE (newest.catalog, number, epoch) = (id, revision, resets)), imported_version) AS copy_version,
       %(index)s::uuid = ANY (listed_in) AS listed_here,
       array_remove(listed_in, %(index)s::uuid) <> '{}' AS listed_elsewhere,
       index_id = %(index)s::uuid AS entry_is_from_here,
       coalesce(refused_in = %(index)s::uuid, false) AS refused_here, refusal, lapsed,
       NOT entry_synced AND state = 'new' AND error_code IS NULL AS never_synced,
       coalesce(restored = 'unread', false) AS awaits_index, refused_hash,
       EXISTS (SELECT FROM crawlerd.catalog_index AS ix WHERE ix.id = ANY (listed_in || index_id) AND stale) AS in_stale_index
FROM crawlerd.catalog
WHERE node_id = ANY (%(nodes)s::text[])
  AND (%(index)s::uuid = ANY (listed_in) OR id IN (SELECT unnest(%(ids)s::uuid[])));

-- name: listed_here
-- A refused entry keeps a catalog from going missing, but does not put a hidden one back on sale.
listed_in = array_remove(catalog.listed_in, %(index)s::uuid) || %(index)s::uuid, missing_since = NULL,
lapsed = catalog.lapsed AND excluded.refusal IS NOT NULL,
behind_since = CASE WHEN catalog.entry_synced AND catalog.refusal IS NULL THEN now() ELSE catalog.behind_since END;

-- name: accept
INSERT INTO crawlerd.catalog AS catalog
    (id, catalog_id, entry, entry_hash, entry_version, key_id, key_record, tombstone, network_ids, masters,
     node_id, index_id, listed_in)
SELECT *, %(node_id)s, %(index)s::uuid, ARRAY[%(index)s::uuid]
FROM json_to_recordset(%(entries)s::json) AS new (
    id uuid, catalog_id text, entry text, entry_hash uuid, entry_version bigint, key_id text, key_record text,
    tombstone boolean, network_ids text[], masters text[])
ON CONFLICT (id) DO UPDATE SET
    {listed_here}, index_id = excluded.index_id,
    entry = excluded.entry, entry_hash = excluded.entry_hash, entry_version = excluded.entry_version,
    key_id = excluded.key_id, tombstone = catalog.tombstone OR excluded.tombstone, entry_synced = false,
    key_record = excluded.key_record, entry_epoch = catalog.resets,
    network_ids = excluded.network_ids, masters = excluded.masters,
    refusal = NULL, refusal_code = NULL, refused_in = NULL, refusal_parks = false;

-- name: refusal_elsewhere
-- A poll must not clear a refusal that came from another index of the same publisher.
SELECT catalog.refusal, catalog.refusal_code, catalog.refused_in WHERE catalog.refused_in <> %(index)s::uuid;

-- name: parks_elsewhere
catalog.refusal_parks AND catalog.refused_in <> %(index)s::uuid;

-- name: is_fresh_refusal
-- A different refused entry restarts the count of parks, as a new entry does for a sync job.
(excluded.refusal IS NOT NULL AND (
    NOT catalog.refusal_parks
    OR (catalog.refused_in = excluded.refused_in AND catalog.refused_hash IS DISTINCT FROM excluded.refused_hash)));

-- name: list_or_refuse
INSERT INTO crawlerd.catalog AS catalog
    (id, catalog_id, refusal, refusal_code, refusal_parks, refused_hash, refused_version,
     refused_in, updated_at, node_id, index_id, listed_in)
SELECT *, CASE WHEN refusal IS NOT NULL THEN %(index)s::uuid END, CASE WHEN refusal IS NOT NULL THEN now() END,
       %(node_id)s, %(index)s::uuid, ARRAY[%(index)s::uuid]
FROM json_to_recordset(%(entries)s::json)
    AS new (id uuid, catalog_id text, refusal text, refusal_code text, refusal_parks boolean, refused_hash text,
            refused_version bigint)
ON CONFLICT (id) DO UPDATE SET
    {listed_here}, index_id = CASE WHEN catalog.listed_in = '{}' THEN excluded.index_id ELSE catalog.index_id END,
    (refusal, refusal_code, refused_in) = (
        {refusal_elsewhere} AND excluded.refusal IS NULL
        UNION ALL SELECT excluded.refusal, excluded.refusal_code, excluded.refused_in WHERE excluded.refusal IS NOT NULL),
    refusal_parks = excluded.refusal_parks OR (excluded.refusal IS NULL AND {parks_elsewhere}),
    refused_hash = coalesce(excluded.refused_hash, catalog.refused_hash),
    refused_version = CASE WHEN excluded.refusal IS NULL THEN catalog.refused_version ELSE excluded.refused_version END,
    refusal_park_count = CASE WHEN {is_fresh_refusal} THEN 1 ELSE catalog.refusal_park_count END,
    refusal_parked_at = CASE WHEN {is_fresh_refusal} THEN now() ELSE catalog.refusal_parked_at END,
    refusal_abandoned_at = CASE WHEN {is_fresh_refusal} THEN NULL ELSE catalog.refusal_abandoned_at END,
    updated_at = coalesce(excluded.updated_at, catalog.updated_at);

-- name: confirm_restored
UPDATE crawlerd.catalog SET restored = 'read' WHERE id = ANY (%(ids)s::uuid[]) AND restored = 'unread';

-- name: unlist
-- A catalog that never had a verified entry is deleted once no index lists it.
WITH deleted AS (
    DELETE FROM crawlerd.catalog
    WHERE id = ANY (%(ids)s::uuid[]) AND entry_version IS NULL AND listed_in = ARRAY[%(index)s::uuid]
)
UPDATE crawlerd.catalog SET
    listed_in = array_remove(listed_in, %(index)s::uuid),
    index_id = coalesce((array_remove(listed_in, %(index)s::uuid))[1], index_id),
    missing_since = CASE WHEN listed_in = ARRAY[%(index)s::uuid] AND NOT tombstone THEN now() END,
    (refusal, refusal_code, refused_in) = ({refusal_elsewhere}), refusal_parks = {parks_elsewhere}
WHERE id = ANY (%(ids)s::uuid[]) AND (entry_version IS NOT NULL OR listed_in <> ARRAY[%(index)s::uuid]);

-- name: catalogs_of_indexes
SELECT DISTINCT catalog.id::text AS key, node_id AS owner FROM crawlerd.catalog_index AS ix JOIN crawlerd.catalog USING (node_id)
WHERE ix.id = ANY (%(ids)s::uuid[]) AND ix.id = ANY (listed_in || index_id) AND entry_version IS NOT NULL AND NOT tombstone;

-- name: queued_catalogs_of_index
SELECT id::text AS key, node_id AS owner FROM crawlerd.catalog
WHERE index_id = %(index)s::uuid
  AND (SELECT state FROM crawlerd.job WHERE (kind, key) = ('sync', catalog.id::text)) = 'queued';

-- name: new_keys
INSERT INTO crawlerd.signing_key (node_id, key_id, revoked, memberships, url)
SELECT * FROM json_to_recordset(%(keys)s::json)
    AS seen (node_id text, key_id text, revoked boolean, memberships text[], url text)
ORDER BY node_id, key_id;

-- name: add_keys
{new_keys} ON CONFLICT DO NOTHING;

-- name: set_keys
{new_keys} ON CONFLICT (node_id, key_id) DO UPDATE
SET revoked = excluded.revoked, memberships = excluded.memberships, url = excluded.url;
