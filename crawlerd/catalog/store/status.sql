-- name: catalogs
SELECT node_id, catalog_id, url, polled_at, synced_version, shown, updated_at, job_state, attempts, park_count,
       abandoned_at, due_at, refusal_parks, last_error, held_back
FROM (
    SELECT catalog.id, catalog.node_id, catalog_id, ix.url, ix.polled_at, synced_version, catalog.state AS shown, updated_at,
           job.state AS job_state, attempts, park_count, abandoned_at, greatest(due_at, enqueued_at) AS due_at,
           refusal_parks, coalesce(refusal, catalog.error) AS last_error,
           (SELECT max(held_back) FROM crawlerd.claim JOIN crawlerd.footprint USING (id)
            WHERE claim.catalog = catalog.id) AS held_back
    FROM crawlerd.catalog
    LEFT JOIN crawlerd.catalog_index AS ix ON ix.id = catalog.index_id
    LEFT JOIN crawlerd.job ON (kind, key) = ('sync', catalog.id::text)
) AS status;

-- name: public
-- A catalog that is out of scope and was never synced is not shown, as in the reference.
{catalogs} WHERE (synced_version IS NOT NULL OR job_state IS NOT NULL OR last_error IS NOT NULL);

-- name: of_catalog
{public} AND node_id = %(node_id)s AND catalog_id = %(catalog_id)s;

-- name: of_node
{public} AND node_id = %(node_id)s ORDER BY catalog_id;

-- name: of_chosen
{catalogs} WHERE id IN (SELECT id FROM crawlerd.catalog WHERE {chosen}) ORDER BY node_id, catalog_id;

-- name: failures
-- A block is the operator's own wish, so it is no failure.
(SELECT 'network' AS kind, '' AS node_id, id AS name, error, NULL AS row_id FROM crawlerd.network
 WHERE configured AND error IS NOT NULL)
UNION ALL
(SELECT 'index', coalesce(node_id, ''), url, coalesce(error, entry_error), NULL FROM crawlerd.catalog_index AS ix
 WHERE coalesce(error, entry_error) IS NOT NULL
   AND (static OR EXISTS (SELECT FROM crawlerd.lister WHERE index_id = ix.id)) ORDER BY url LIMIT %(limit)s)
UNION ALL
(SELECT 'catalog', node_id, catalog_id, coalesce(refusal, error), id::text FROM crawlerd.catalog
 WHERE (error_code IS NOT NULL OR refusal_code IS NOT NULL) AND coalesce(refusal_code, error_code) <> 'blocked'
   AND (listed_in <> '{}' OR state NOT IN ('new', 'withdrawn'))
 ORDER BY node_id, catalog_id LIMIT %(limit)s);

-- name: states
SELECT state, count(*) FROM crawlerd.catalog GROUP BY state;

-- name: outcomes_since
SELECT outcome, count(DISTINCT (node_id, catalog_id)) FROM crawlerd.journal
WHERE at >= %(since)s AND kind IN ('push', 'fault') AND outcome <> 'unchanged' GROUP BY outcome;

-- name: indexes
SELECT count(*) AS total, count(*) FILTER (WHERE error IS NOT NULL) AS failing,
       coalesce(extract(epoch FROM now() - min(polled_at)), 0)::float8 AS oldest_poll_age
FROM crawlerd.catalog_index AS ix
WHERE static OR id IN (SELECT index_id FROM crawlerd.lister JOIN crawlerd.network ON network.id = network WHERE configured);

-- name: refused_entries
SELECT count(*) FROM crawlerd.catalog WHERE refusal_code IS NOT NULL;

-- name: takedowns_waiting
SELECT count(*) FROM crawlerd.takedown WHERE state = 'waiting';

-- name: scope
SELECT id FROM crawlerd.network WHERE configured;

-- name: knows_key
SELECT 1 FROM crawlerd.signing_key WHERE (node_id, key_id) = (%(node_id)s, %(key_id)s);
