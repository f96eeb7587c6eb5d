-- name: networks
SELECT id, EXISTS (SELECT FROM crawlerd.member WHERE (network, subscriber) = (network.id, %(node_id)s)) AS is_member
FROM crawlerd.network WHERE configured ORDER BY id;

-- name: indexes
SELECT url, node_id, error, entry_error, polled_at IS NOT NULL AS was_polled FROM crawlerd.catalog_index
WHERE id IN ({publisher_index_ids}) ORDER BY url COLLATE "C";

-- name: catalogs
SELECT id::text, network_ids, coalesce(acked_revision, revision) AS revision, wanted_id,
       (SELECT node_id FROM crawlerd.claim WHERE claim.id = wanted_id AND held AND claim.catalog <> catalog.id) AS holder
FROM crawlerd.catalog WHERE {chosen};

-- name: known_sellers
SELECT DISTINCT subscriber FROM crawlerd.member;
