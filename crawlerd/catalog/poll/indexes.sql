-- name: read_afresh
-- Clears the ETag and Last-Modified of `ix`, so that its next poll downloads the whole index.
-- A poll that is already running sees that `clearings` has changed, and does not store new validators.
etag = NULL, last_modified = NULL, clearings = ix.clearings + 1;

-- name: key_statuses
-- An aggregate over `signing_key`, with the fields of KeyStatus.
json_object_agg(key_id, json_build_array(revoked, memberships, signing_key.url, is_missing, public_key));

-- name: keys_of_nodes
SELECT name, (SELECT {key_statuses} FROM crawlerd.signing_key WHERE node_id = name) AS keys
FROM unnest(%(nodes)s::text[]) AS name;

-- name: load
SELECT id::text, url, static, node_id, etag, last_modified, standings AS key_statuses_seen,
       ARRAY(SELECT DISTINCT subscriber FROM crawlerd.lister WHERE index_id = ix.id) AS listers,
       (SELECT {key_statuses} FROM crawlerd.signing_key WHERE node_id = ix.node_id) AS key_statuses,
       clearings AS validators_epoch, extract(epoch FROM now() - downloaded_at)::float8 AS seconds_since_download,
       stale, retried, polled_at IS NOT NULL AS was_polled,
       greatest(0, extract(epoch FROM now() - keys_wanted_at))::float8 AS seconds_since_keys_wanted,
       CASE WHEN NOT static AND NOT EXISTS (
           SELECT FROM crawlerd.lister WHERE index_id = ix.id AND subscriber = ix.node_id OFFSET 0
       ) THEN (SELECT min(coalesce(missing_since, now())) FROM crawlerd.catalog
               WHERE index_id = ix.id AND node_id = ix.node_id AND state = 'live') END AS delisted_since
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
       coalesce(newest.version, imported_version) AS copy_version, coalesce(newest.key_ids, '{}') AS copy_keys,
       CASE WHEN entry_epoch = resets THEN versions_by_key END AS versions_by_key, state = 'live' AS is_on_sale,
       here.catalog IS NOT NULL AS listed_here, array_remove(listed_in, %(index)s::uuid) <> '{}' AS listed_elsewhere,
       catalog.index_id = %(index)s::uuid AS entry_is_from_here, refusal, refused_hash, lapsed,
       NOT entry_synced AND state = 'new' AND error_code IS NULL AS never_synced,
       coalesce(restored = 'unread', false) AS awaits_index,
       EXISTS (SELECT FROM crawlerd.catalog_index AS ix WHERE ix.id = ANY (listed_in || catalog.index_id) AND stale)
           AS in_stale_index
FROM crawlerd.catalog
CROSS JOIN LATERAL (SELECT {listed_in} AS listed_in OFFSET 0) AS indexes
LEFT JOIN LATERAL (SELECT * FROM crawlerd.listing WHERE (listing.catalog, index_id) = (catalog.id, %(index)s::uuid)
                   LIMIT 1) AS here ON true
LEFT JOIN LATERAL (SELECT version, key_ids FROM crawlerd.revision AS stored
                   WHERE (stored.catalog, number, epoch) = (id, revision, resets) LIMIT 1) AS newest ON true
WHERE id = ANY (%(ids)s::uuid[] || ARRAY(SELECT catalog FROM crawlerd.listing WHERE index_id = %(index)s::uuid));

-- name: falls_behind
-- Discovery falls behind now, unless it was behind already.
behind_since = CASE WHEN catalog.entry_synced AND NOT EXISTS (
    SELECT FROM crawlerd.listing WHERE listing.catalog = catalog.id AND refusal_code IS NOT NULL OFFSET 0
) THEN now() ELSE catalog.behind_since END;

-- name: accept
-- A new verified entry ends the refusals of all indexes, since they compared their entries with the old one.
WITH new AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(entries)s::json) AS new (
        id uuid, catalog_id text, entry text, entry_hash uuid, entry_version bigint, key_id text, key_record text,
        tombstone boolean, network_ids text[], masters text[], versions_by_key json)
), listed AS (
    INSERT INTO crawlerd.listing SELECT id, %(index)s::uuid FROM new WHERE %(is_listed)s ON CONFLICT DO NOTHING
), no_longer_refused AS (
    UPDATE crawlerd.listing SET refusal = NULL, refusal_code = NULL, refused_hash = NULL, refused_version = NULL
    WHERE catalog = ANY (ARRAY(SELECT id FROM new)) AND refusal_code IS NOT NULL
)
INSERT INTO crawlerd.catalog AS catalog
    (id, catalog_id, entry, entry_hash, entry_version, key_id, key_record, tombstone, network_ids, masters,
     versions_by_key, node_id, index_id)
SELECT *, %(node_id)s, %(index)s::uuid FROM new
ON CONFLICT (id) DO UPDATE SET
    {falls_behind}, index_id = excluded.index_id, lapsed = catalog.lapsed AND NOT %(is_listed)s,
    missing_since = CASE WHEN NOT %(is_listed)s AND NOT excluded.tombstone THEN catalog.missing_since END,
    state = CASE WHEN catalog.state = 'retired' AND NOT excluded.tombstone THEN 'withdrawn' ELSE catalog.state END,
    entry = excluded.entry, entry_hash = excluded.entry_hash, entry_version = excluded.entry_version,
    key_id = excluded.key_id, tombstone = excluded.tombstone, entry_synced = false,
    key_record = excluded.key_record, entry_epoch = catalog.resets, versions_by_key = excluded.versions_by_key,
    edited_after = coalesce(catalog.edited_after, now() - %(triggered_ago)s::float8 * interval '1s',
                            (SELECT succeeded_at FROM crawlerd.catalog_index WHERE id = %(index)s::uuid)),
    network_ids = excluded.network_ids, masters = excluded.masters;

-- name: list_or_refuse
-- Only a refused entry sets `updated_at`. It keeps a catalog from going missing, but puts no hidden one back on sale.
WITH new AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(entries)s::json)
        AS new (id uuid, catalog_id text, refusal text, refusal_code text, refused_hash text, refused_version bigint)
), listed AS (
    INSERT INTO crawlerd.listing SELECT id, %(index)s::uuid, refusal, refusal_code, refused_hash, refused_version FROM new
    ON CONFLICT (catalog, index_id) DO UPDATE SET
        refusal = excluded.refusal, refusal_code = excluded.refusal_code,
        refused_hash = excluded.refused_hash, refused_version = excluded.refused_version
)
INSERT INTO crawlerd.catalog AS catalog (id, catalog_id, node_id, index_id, updated_at)
SELECT id, catalog_id, %(node_id)s, %(index)s::uuid, CASE WHEN refusal IS NOT NULL THEN now() END FROM new
ON CONFLICT (id) DO UPDATE SET
    {falls_behind}, missing_since = NULL, lapsed = catalog.lapsed AND excluded.updated_at IS NOT NULL,
    index_id = CASE WHEN {listed_in} = '{}' THEN excluded.index_id ELSE catalog.index_id END,
    updated_at = coalesce(excluded.updated_at, catalog.updated_at);

-- name: cancel_rechecks
DELETE FROM crawlerd.job WHERE kind = 'recheck' AND key = ANY (%(ids)s::text[]) AND NOT EXISTS (
    SELECT FROM crawlerd.listing WHERE catalog = job.key::uuid AND refusal_code = ANY (%(codes)s::text[]) OFFSET 0);

-- name: refusing_indexes
-- `was_read` says that the index was downloaded after the sweep had queued the job.
SELECT job.catalog::text, ix.id::text, owner, downloaded_at > now() - age * interval '1s' AS was_read
FROM json_to_recordset(%(jobs)s::json) AS job (catalog uuid, age float8), LATERAL (
    SELECT ix.* FROM crawlerd.listing JOIN crawlerd.catalog_index AS ix ON ix.id = index_id
    WHERE listing.catalog = job.catalog AND refusal_code IS NOT NULL OFFSET 0) AS ix;

-- name: forget_validators
UPDATE crawlerd.catalog_index AS ix SET {read_afresh}, keys_wanted_at = now() WHERE id = ANY (%(indexes)s::uuid[]);

-- name: confirm_restored
UPDATE crawlerd.catalog SET restored = 'read' WHERE id = ANY (%(ids)s::uuid[]) AND restored = 'unread';

-- name: other_index
(array_remove({listed_in}, %(index)s::uuid))[1];

-- name: unlist
-- A catalog that never had a verified entry is deleted once no index lists it.
WITH removed AS (
    DELETE FROM crawlerd.listing WHERE index_id = %(index)s::uuid AND catalog = ANY (%(ids)s::uuid[])
), deleted AS (
    DELETE FROM crawlerd.catalog WHERE id = ANY (%(ids)s::uuid[]) AND entry_version IS NULL AND {other_index} IS NULL
)
UPDATE crawlerd.catalog SET
    index_id = CASE WHEN index_id = %(index)s::uuid THEN coalesce({other_index}, index_id) ELSE index_id END,
    missing_since = CASE WHEN {other_index} IS NULL AND NOT tombstone THEN now() END
WHERE id = ANY (%(ids)s::uuid[]) AND (entry_version IS NOT NULL OR {other_index} IS NOT NULL);

-- name: catalogs_of_indexes
SELECT id::text AS key, node_id AS owner FROM crawlerd.catalog
WHERE id = ANY (ARRAY(SELECT catalog FROM crawlerd.listing WHERE index_id = ANY (%(ids)s::uuid[])
                      UNION SELECT id FROM crawlerd.catalog WHERE index_id = ANY (%(ids)s::uuid[])))
  AND entry_version IS NOT NULL AND NOT tombstone;

-- name: queued_catalogs_of_index
SELECT id::text AS key, node_id AS owner FROM crawlerd.catalog
WHERE index_id = %(index)s::uuid
  AND (SELECT state FROM crawlerd.job WHERE (kind, key) = ('sync', catalog.id::text)) = 'queued';

-- name: new_keys
INSERT INTO crawlerd.signing_key (node_id, key_id, revoked, memberships, url, is_missing, public_key)
SELECT * FROM json_to_recordset(%(keys)s::json)
    AS seen (node_id text, key_id text, revoked boolean, memberships text[], url text, is_missing boolean, public_key text)
ORDER BY node_id, key_id;

-- name: add_keys
{new_keys} ON CONFLICT DO NOTHING;

-- name: set_keys
{new_keys} ON CONFLICT (node_id, key_id) DO UPDATE
SET revoked = excluded.revoked, memberships = excluded.memberships, url = excluded.url,
    is_missing = excluded.is_missing, public_key = excluded.public_key;
