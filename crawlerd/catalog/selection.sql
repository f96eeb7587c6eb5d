-- name: chosen
-- A catalog belongs to a provider if its newest or its last acknowledged revision names that provider.
(%(nodes)s::text[] IS NULL OR catalog.node_id = ANY (%(nodes)s))
AND (%(catalogs)s::text[] IS NULL OR catalog.catalog_id = ANY (%(catalogs)s))
AND (%(providers)s::text[] IS NULL OR EXISTS (
    SELECT FROM crawlerd.revision AS kept
    WHERE kept.catalog = catalog.id AND kept.number IN (catalog.revision, catalog.acked_revision)
      AND kept.provider_id = ANY (%(providers)s)));

-- name: nodes
SELECT DISTINCT node_id AS name, node_id FROM crawlerd.catalog WHERE {chosen};

-- name: catalogs
SELECT catalog_id AS name, node_id FROM crawlerd.catalog WHERE {chosen};

-- name: providers
SELECT DISTINCT kept.provider_id AS name, catalog.node_id
FROM crawlerd.catalog JOIN crawlerd.revision AS kept
    ON kept.catalog = catalog.id AND kept.number IN (catalog.revision, catalog.acked_revision)
WHERE {chosen} AND kept.provider_id IS NOT NULL;

-- name: listed_in
-- For a row of `catalog`, the ids of the indexes that list it.
ARRAY(SELECT listing.index_id FROM crawlerd.listing WHERE listing.catalog = catalog.id);
