-- name: listed_indexes
-- Pairs each publisher with the indexes that it lists in the registry, and with the static indexes that have its nodeId.
SELECT subscriber AS node_id, index_id FROM crawlerd.lister
UNION
SELECT node_id, id FROM crawlerd.catalog_index WHERE static AND node_id IS NOT NULL;

-- name: index_is_failing
ix.id IN (SELECT index_id FROM ({failing}) AS failing WHERE kind = 'index');

-- name: matching
(SELECT DISTINCT node_id FROM crawlerd.catalog
 UNION SELECT node_id FROM ({listed_indexes}) AS listed
 UNION SELECT node_id FROM crawlerd.block
 UNION SELECT jsonb_object_keys(record_errors) COLLATE "C" FROM crawlerd.network WHERE configured
) AS known
WHERE (%(node_id)s::text IS NULL OR node_id = %(node_id)s) AND (%(pattern)s = '' OR node_id ~ %(pattern)s);

-- name: publishers
WITH page AS (
    SELECT node_id FROM {matching} ORDER BY node_id LIMIT %(limit)s OFFSET %(offset)s
), counted AS (
    SELECT node_id, count(*) AS catalogs, count(*) FILTER (WHERE catalog.state = 'live') AS live,
           count(*) FILTER (WHERE {is_failing}) AS failing,
           count({behind_since}) AS behind, min({behind_since}) AS behind_since
    FROM crawlerd.catalog {with_job} {with_refusal}
    WHERE node_id = ANY (ARRAY(SELECT node_id FROM page)) GROUP BY node_id
), polled AS (
    SELECT listed.node_id, count(*) AS indexes, count(*) FILTER (WHERE {index_is_failing}) AS failing_indexes,
           CASE WHEN count(succeeded_at) = count(*) THEN min(succeeded_at) END AS read_at
    FROM ({listed_indexes}) AS listed JOIN crawlerd.catalog_index AS ix ON ix.id = listed.index_id
    WHERE listed.node_id = ANY (ARRAY(SELECT node_id FROM page)) GROUP BY listed.node_id
)
SELECT node_id, coalesce(catalogs, 0) AS catalogs, coalesce(live, 0) AS live, coalesce(failing, 0) AS failing,
       coalesce(behind, 0) AS behind, behind_since,
       coalesce(indexes, 0) AS indexes, coalesce(failing_indexes, 0) AS failing_indexes, read_at,
       EXISTS (SELECT FROM crawlerd.block
               WHERE (block.node_id, catalog_id, provider_id) = (page.node_id, '', '')) AS is_blocked
FROM page LEFT JOIN counted USING (node_id) LEFT JOIN polled USING (node_id) ORDER BY node_id;

-- name: publishers_total
SELECT count(*) FROM {matching};

-- name: publisher_index_ids
SELECT index_id FROM ({listed_indexes}) AS listed WHERE listed.node_id = %(node_id)s;

-- name: publisher_indexes
SELECT url, polled_at, succeeded_at, next_poll_at, {index_is_failing} AS is_failing, retried
FROM crawlerd.catalog_index AS ix WHERE id IN ({publisher_index_ids})
ORDER BY url COLLATE "C" LIMIT %(limit)s OFFSET %(offset)s;

-- name: publisher_indexes_total
SELECT count(*) FROM ({publisher_index_ids}) AS ids;
