-- name: revision_as_json
-- For a row of `revision` that is called `stored`.
(SELECT to_json(whole.*) FROM (SELECT stored.*, CASE WHEN stored.change_list IS NOT NULL THEN (
    SELECT json_agg(json_build_array(place, text)) FROM crawlerd.listed_change AS listed
    WHERE (listed.catalog, list) = (stored.catalog, stored.change_list)
      AND place >= (SELECT min(run) FROM unnest(stored.change_runs) AS run) AND place < stored.change_count
) END AS listed_changes) AS whole);

-- name: chains
SELECT chain, chain_length FROM crawlerd.revision
WHERE catalog = %(catalog)s::uuid AND number = ANY (%(numbers)s::integer[]) ORDER BY number;

-- name: never_acknowledged
WITH refused AS MATERIALIZED (
    SELECT line.revision FROM crawlerd.catalog, LATERAL (
        SELECT revision, error FROM crawlerd.journal WHERE (node_id, catalog_id) = (catalog.node_id, catalog.catalog_id)
        ORDER BY at DESC LIMIT 1000) AS line
    WHERE catalog.id = %(catalog)s::uuid AND starts_with(line.error, 'discovery_refused') AND line.revision IS NOT NULL
)
SELECT {revision_as_json} AS revision FROM crawlerd.revision AS stored
WHERE catalog = %(catalog)s::uuid AND number > %(after)s AND number < %(before)s AND number NOT IN (TABLE refused)
ORDER BY number DESC LIMIT 20;

-- name: append_changes
INSERT INTO crawlerd.listed_change
SELECT * FROM json_to_recordset(%(changes)s::json) AS new (catalog uuid, list integer, place integer, text text);

-- name: load
SELECT {revision_as_json} AS revision FROM crawlerd.revision AS stored WHERE (catalog, number) = (%(catalog)s::uuid, %(number)s);

-- name: files
SELECT role, url, key_record, blob FROM crawlerd.chain_file
WHERE (catalog, chain) = (%(catalog)s::uuid, %(chain)s) AND place < %(length)s ORDER BY place;

-- name: edits
SELECT edits FROM crawlerd.revision WHERE catalog = %(catalog)s::uuid AND number > %(base)s AND number <= %(number)s;

-- name: append
WITH added AS (
    INSERT INTO crawlerd.revision (
        catalog, number, epoch, entry, key_record, version, chain, chain_length, chain_bytes, snapshot_version,
        snapshot_bytes, key_ids, inner_id, provider_id, size, edits, change_list, change_count, change_runs)
    SELECT * FROM json_to_recordset(%(revisions)s::json) AS new (
        catalog uuid, number integer, epoch integer, entry text, key_record text, version bigint, chain integer,
        chain_length integer, chain_bytes bigint, snapshot_version bigint, snapshot_bytes bigint, key_ids text[],
        inner_id text, provider_id text, size bigint, edits text, change_list integer, change_count integer,
        change_runs integer[])
    RETURNING catalog, number, provider_id
), files AS (
    INSERT INTO crawlerd.chain_file (catalog, chain, place, role, blob, url, key_record)
    SELECT catalog, chain, position, role, decode(hash, 'hex'), url, key_record FROM json_to_recordset(%(files)s::json)
        AS new (catalog uuid, chain integer, position integer, role text, hash text, url text, key_record text)
)
UPDATE crawlerd.catalog SET revision = added.number, provider_id = added.provider_id
FROM added WHERE catalog.id = added.catalog;

-- name: recount_holds
UPDATE crawlerd.blob SET holds = files.count
FROM (SELECT blob, count(*) FROM crawlerd.chain_file WHERE catalog = %(catalog)s::uuid GROUP BY blob) AS files
WHERE hash = files.blob AND holds < files.count;
