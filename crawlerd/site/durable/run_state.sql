-- name: columns
id, state, edition, tally, open, coalesce(deadline <= now(), false) AS overdue;

-- name: read
SELECT {columns}, sites
FROM (
    SELECT id, ARRAY(
        SELECT name FROM unnest(%(sites)s::text[]) AS name,
        LATERAL (SELECT FROM crawlerd.frontier WHERE (site, run_id) = (name, run.id) AND NOT done
                 ORDER BY started DESC, priority DESC, seq LIMIT 1) AS first
    ) AS sites
    FROM (SELECT id FROM crawlerd.crawl_run WHERE state = 'running' UNION SELECT unnest(%(ids)s::text[])) AS run
    OFFSET 0
) AS candidate JOIN crawlerd.crawl_run USING (id)
WHERE state <> 'finished' AND (sites <> '{}' OR id = ANY (%(ids)s::text[]));

-- name: lock
-- Runs are locked before any job row, so that visits which link to each other's sites cannot deadlock.
SELECT {columns} FROM crawlerd.crawl_run WHERE id = ANY (%(ids)s::text[]) AND state <> 'finished'
ORDER BY id FOR NO KEY UPDATE;
