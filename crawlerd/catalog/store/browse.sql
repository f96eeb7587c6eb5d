-- name: activity
SELECT date_trunc('minute', at) AS minute, count(*) FILTER (WHERE outcome IN ('pushed', 'wiped')) AS synced,
       count(*) FILTER (WHERE outcome = 'failed') AS failed
FROM crawlerd.journal
WHERE at >= date_trunc('minute', now()) - %(minutes)s * interval '1 minute' AND kind IN ('push', 'fault') GROUP BY 1;

-- name: publishers
SELECT node_id, count(*) AS catalogs, count(*) FILTER (WHERE state = 'live') AS live,
       count(*) FILTER (WHERE {is_failing}) AS failing, max(updated_at) AS updated_at
FROM crawlerd.catalog WHERE node_id > %(after)s AND strpos(lower(node_id), lower(%(text)s)) > 0
GROUP BY node_id ORDER BY node_id LIMIT %(limit)s;

-- name: catalogs
WITH last AS (SELECT node_id, catalog_id FROM crawlerd.catalog WHERE id = %(after)s::uuid)
SELECT id::text, node_id, catalog_id, state, synced_version, updated_at,
       coalesce(refusal_code, error_code, (SELECT split_part(ix.error, ':', 1) FROM crawlerd.catalog_index AS ix
                                           WHERE ix.id = index_id AND state <> 'retired')) AS code
FROM crawlerd.catalog
WHERE (node_id, catalog_id) > (coalesce((SELECT node_id FROM last), ''), coalesce((SELECT catalog_id FROM last), ''))
  AND (%(node_id)s = '' OR node_id = %(node_id)s)
  AND (%(state)s IN ('', state) OR (%(state)s = 'failing' AND {is_failing}))
  AND (%(text)s = '' OR strpos(lower(catalog_id || ' ' || node_id), lower(%(text)s)) > 0)
ORDER BY node_id, catalog_id LIMIT %(limit)s;

-- name: catalog
SELECT catalog.id::text, catalog.node_id, catalog_id, catalog.state, catalog.entry_version, synced_version,
       catalog.key_id, network_ids, missing_since, updated_at, refusal, catalog.error, ix.url, ix.polled_at,
       ix.succeeded_at, ix.error AS index_error,
       refusal_parks, refusal_park_count, refusal_abandoned_at, newest.version AS copy_version, newest.size,
       job.state AS job_state, job.token IS NOT NULL AS running, attempts, park_count, greatest(due_at, enqueued_at) AS due_at,
       ARRAY(SELECT claim.id FROM crawlerd.claim JOIN crawlerd.delivery USING (id, catalog)
             WHERE claim.catalog = catalog.id AND coalesce(acked, pending) IS NOT NULL
               AND target = (SELECT id FROM crawlerd.target WHERE in_force)) AS shown_as,
       (SELECT max(held_back) FROM crawlerd.claim JOIN crawlerd.footprint USING (id)
        WHERE claim.catalog = catalog.id) AS held_back
FROM crawlerd.catalog
LEFT JOIN crawlerd.catalog_index AS ix ON ix.id = catalog.index_id
LEFT JOIN crawlerd.revision AS newest ON (newest.catalog, number) = (catalog.id, catalog.revision)
LEFT JOIN crawlerd.job ON (kind, key) = ('sync', catalog.id::text)
WHERE catalog.id = %(id)s;

-- name: history
SELECT at, outcome, entry_version, error FROM crawlerd.journal
WHERE (node_id, catalog_id) = (SELECT node_id, catalog_id FROM crawlerd.catalog WHERE id = %(id)s)
  AND kind IN ('push', 'fault')
ORDER BY at DESC, id DESC LIMIT %(limit)s;
