-- name: load
SELECT to_json(revision.*) AS revision FROM crawlerd.revision WHERE (catalog, number) = (%(catalog)s::uuid, %(number)s);

-- name: files
SELECT role, url, key_record, blob FROM crawlerd.chain_file
WHERE (catalog, chain) = (%(catalog)s::uuid, %(chain)s) AND place < %(length)s ORDER BY place;

-- name: edits
SELECT edits FROM crawlerd.revision WHERE catalog = %(catalog)s::uuid AND number > %(base)s AND number <= %(number)s;

-- name: append
WITH added AS (
    INSERT INTO crawlerd.revision (
        catalog, number, epoch, entry, key_record, version, chain, chain_length, chain_bytes, snapshot_version,
        snapshot_bytes, key_ids, inner_id, provider_id, size, edits)
    SELECT * FROM json_to_recordset(%(revisions)s::json) AS new (
        catalog uuid, number integer, epoch integer, entry text, key_record text, version bigint, chain integer,
        chain_length integer, chain_bytes bigint, snapshot_version bigint, snapshot_bytes bigint, key_ids text[],
        inner_id text, provider_id text, size bigint, edits text)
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
