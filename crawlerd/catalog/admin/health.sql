-- name: activity
SELECT date_trunc('minute', at) AS minute, count(*) FILTER (WHERE outcome IN ('pushed', 'wiped')) AS synced,
       count(*) FILTER (WHERE outcome = 'failed') AS failed
FROM crawlerd.journal
WHERE at >= date_trunc('minute', now()) - %(minutes)s * interval '1 minute' AND kind IN ('push', 'fault') GROUP BY 1;

-- name: chosen_problems
({failing}) AS failing
WHERE (%(kind)s = '' OR kind = %(kind)s)
  AND (%(node_id)s = '' OR failing.node_id = %(node_id)s OR failing.index_id IN ({publisher_index_ids}));

-- name: problems
SELECT kind, name, error, row_id::text,
       coalesce(nullif(node_id, ''), (SELECT min(subscriber) FROM crawlerd.lister WHERE index_id = failing.index_id))
           AS node_id
FROM {chosen_problems}
ORDER BY array_position(%(kinds)s::text[], kind), failing.node_id COLLATE "C", name COLLATE "C"
LIMIT %(limit)s OFFSET %(offset)s;

-- name: problems_total
SELECT count(*) FROM {chosen_problems};

-- name: chosen_takedowns
crawlerd.takedown JOIN crawlerd.catalog ON catalog.id = takedown.catalog
WHERE takedown.state = 'waiting' AND (%(node_id)s = '' OR node_id = %(node_id)s);

-- name: waiting
SELECT catalog.id::text AS row_id, node_id, catalog_id, cause, due_at FROM {chosen_takedowns}
ORDER BY node_id, catalog_id LIMIT %(limit)s OFFSET %(offset)s;

-- name: waiting_total
SELECT count(*) FROM {chosen_takedowns};

-- name: chosen_audits
({audits}) AS audit WHERE %(result)s::text IS NULL OR result = %(result)s;

-- name: audited
SELECT catalog.id::text AS row_id, node_id, catalog_id, result, detail, repairs, audited_at
FROM (SELECT * FROM {chosen_audits} ORDER BY error IS NULL, id LIMIT %(limit)s OFFSET %(offset)s) AS page
JOIN crawlerd.catalog ON catalog.id = page.catalog
ORDER BY page.error IS NULL, page.id;

-- name: audited_total
SELECT count(*) FROM {chosen_audits};

-- name: last_confirmed
SELECT max(audited_at) AS at FROM crawlerd.audit
WHERE result = 'equal' AND target = (SELECT id FROM crawlerd.target WHERE in_force);

-- name: is_retrying
SELECT EXISTS (SELECT FROM crawlerd.catalog_index WHERE retried AND id IN ({publisher_index_ids}))
    OR EXISTS (SELECT FROM crawlerd.catalog {with_job}
               WHERE {chosen} AND job.state = 'queued' AND (job.token IS NOT NULL OR job.tried_at IS NULL)) AS is_retrying;
