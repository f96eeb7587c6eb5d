-- name: exists
SELECT to_regclass(%(table)s) IS NOT NULL AS found;

-- name: catalogs
-- Rows come as JSON, so columns that an early build lacks are simply absent, and 'infinity' is only text.
-- Without `.*`, a column of the same name would be taken in place of the row.
SELECT to_jsonb(stored.*)::text AS row FROM crawler_catalog AS stored;

-- name: queue
SELECT to_jsonb(stored.*)::text AS row FROM crawler_queue AS stored;

-- name: indexes
SELECT to_jsonb(stored.*)::text AS row FROM crawler_index AS stored;

-- name: never_pushed
-- Only crawlerd's own FULL makes the types known.
SELECT id FROM crawlerd.delivery WHERE types IS NULL AND state = 'delivered';

-- name: add_indexes
-- Until a whole listing says otherwise, each counts as listed in every network, so an outage hides nothing.
WITH given AS (SELECT * FROM json_to_recordset(%(rows)s::json) AS given (id uuid, url text, node_id text, listed boolean)),
indexes AS (
    INSERT INTO crawlerd.catalog_index AS ix (id, url, owner, node_id, next_poll_at)
    SELECT DISTINCT ON (id) id, url, node_id, node_id, now() FROM given
    ON CONFLICT (id) DO UPDATE SET {read_afresh}, next_poll_at = now()
)
INSERT INTO crawlerd.lister SELECT given.id, network.id, node_id FROM given, crawlerd.network
WHERE listed AND configured AND listed_at IS NULL ON CONFLICT DO NOTHING;

-- name: add_catalogs
-- Returns the rows that it took. What crawlerd has verified itself stays as it is.
WITH given AS (
    SELECT * FROM json_to_recordset(%(rows)s::json) AS given (
        id uuid, node_id text, catalog_id text, index_id uuid, entry_version bigint, version bigint,
        tombstone boolean, state text, updated_at timestamptz)
), added AS (
    INSERT INTO crawlerd.catalog AS catalog (
        id, node_id, catalog_id, index_id, entry_version, tombstone,
        synced_version, imported_version, state, updated_at)
    SELECT id, node_id, catalog_id, index_id, entry_version, tombstone,
           CASE WHEN state <> 'new' THEN entry_version END, version, state, updated_at
    FROM given
    ON CONFLICT (id) DO UPDATE SET
        entry_version = excluded.entry_version,
        tombstone = excluded.tombstone, synced_version = excluded.synced_version, state = excluded.state,
        imported_version = excluded.imported_version
    WHERE catalog.entry_version IS NULL
    RETURNING id, index_id
), listed AS (
    INSERT INTO crawlerd.listing SELECT id, index_id FROM added
    WHERE NOT EXISTS (SELECT FROM crawlerd.catalog WHERE catalog.id = added.id OFFSET 0)
)
SELECT id::text FROM added;

-- name: settled
-- Catalogs that crawlerd has verified or taken off sale itself.
SELECT id::text FROM crawlerd.catalog WHERE revision IS NOT NULL OR state NOT IN ('new', 'live');

-- name: add_deliveries
-- Returns the ids that it took. An id that is claimed already stays with its catalog.
WITH given AS (
    SELECT * FROM json_to_recordset(%(rows)s::json) AS given (
        id text, catalog uuid, node_id text, inherited text, presentation text)
), claims AS (
    INSERT INTO crawlerd.claim (id, catalog, node_id, held)
    SELECT id, catalog, node_id, true FROM given ORDER BY id COLLATE "C" ON CONFLICT DO NOTHING
    RETURNING id, catalog
)
INSERT INTO crawlerd.delivery (id, target, catalog, state, acked, acked_at, inherited)
SELECT id, (SELECT id FROM crawlerd.target WHERE in_force), catalog, 'delivered', presentation, now(), inherited
FROM given JOIN claims USING (id, catalog)
RETURNING id;

-- name: holders
SELECT id, catalog::text FROM crawlerd.claim WHERE id = ANY (%(ids)s::text[]);
