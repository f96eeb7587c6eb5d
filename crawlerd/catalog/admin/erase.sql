-- name: drop_jobs
-- A sync that is under way loses its lease with its row, so it cannot store content afterwards.
DELETE FROM crawlerd.job WHERE kind = 'sync' AND key = ANY (%(ids)s::text[]);

-- name: catalogs
SELECT id::text FROM crawlerd.catalog WHERE node_id = %(node_id)s;

-- name: delete_content
WITH catalogs AS (
    UPDATE crawlerd.catalog SET revision = NULL, acked_revision = NULL, entry_synced = false, error = error_code, key_record = NULL
    WHERE id = ANY (%(ids)s::uuid[])
), deliveries AS (
    UPDATE crawlerd.delivery SET acked_revision = NULL, pending_revision = NULL, inherited = NULL
    WHERE catalog = ANY (%(ids)s::uuid[])
), refusals AS (UPDATE crawlerd.listing SET refusal = refusal_code WHERE catalog = ANY (%(ids)s::uuid[])
), audits AS (
    DELETE FROM crawlerd.audit WHERE id IN (SELECT id FROM crawlerd.delivery WHERE catalog = ANY (%(ids)s::uuid[]))
), footprints AS (UPDATE crawlerd.footprint SET held_back = NULL WHERE node_id = %(node_id)s
), revisions AS (DELETE FROM crawlerd.revision WHERE catalog = ANY (%(ids)s::uuid[])
), changes AS (DELETE FROM crawlerd.listed_change WHERE catalog = ANY (%(ids)s::uuid[])
), item_sets AS (DELETE FROM crawlerd.item_set WHERE catalog = ANY (%(ids)s::uuid[])
), items AS (DELETE FROM crawlerd.item WHERE catalog = ANY (%(ids)s::uuid[])
), told AS (DELETE FROM crawlerd.feedback WHERE node_id = %(node_id)s
), events AS (DELETE FROM crawlerd.journal WHERE node_id = %(node_id)s AND kind <> 'act'
)
DELETE FROM crawlerd.chain_file WHERE catalog = ANY (%(ids)s::uuid[]) RETURNING blob;

-- name: delete_blobs
-- A blob with an object is also the body of a crawled page, which expires by itself.
DELETE FROM crawlerd.blob WHERE hash = ANY (%(hashes)b::bytea[]) AND holds = 0 AND name IS NULL;
