-- name: lock_runs
-- Runs are locked before any job row, so that visits which link to each other's sites cannot deadlock.
SELECT id, state, edition, tally, open, coalesce(deadline <= now(), false) AS overdue, sites
FROM (
    SELECT id, ARRAY(
        SELECT name FROM unnest(%(sites)s::text[]) AS name,
        LATERAL (SELECT FROM crawlerd.frontier WHERE (site, run_id) = (name, run.id) AND NOT done
                 ORDER BY started DESC, priority DESC, seq LIMIT 1) AS first
    ) AS sites
    FROM (SELECT id FROM crawlerd.crawl_run WHERE state = 'running' UNION SELECT unnest(%(ids)s::text[]) ORDER BY 1) AS run
) AS candidate,
LATERAL (SELECT state, edition, tally, open, deadline FROM crawlerd.crawl_run
         WHERE id = candidate.id AND (sites <> '{}' OR candidate.id = ANY (%(ids)s::text[])) FOR NO KEY UPDATE) AS locked;

-- name: recover
-- What a dead holder had in flight. The death is charged to these URLs.
UPDATE crawlerd.frontier SET in_flight = false, deaths = deaths + %(deaths)s
WHERE site = %(site)s AND NOT done AND started AND in_flight;

-- name: claimable
-- `>=` lets the index skip the rows that have not started, when no kind of them may start.
(site, run_id) = (lane.site, lane.run_id) AND NOT done AND started >= (lane.kinds = '{}')
AND (started OR kind = ANY (lane.kinds));

-- name: lanes
json_to_recordset(%(lanes)s::json) AS lane (site text, run_id text, kinds text[], count integer);

-- name: pick
SELECT item.*, jar.cookies FROM {lanes} LEFT JOIN crawlerd.cookie_jar AS jar USING (run_id, site), LATERAL (
    SELECT url, run_id, depth, priority, source_hint, kind, key::text, site, enqueued_at, attempts, started, anchor,
           progress, deaths
    FROM crawlerd.frontier WHERE {claimable} AND NOT in_flight AND ready_at <= now()
    ORDER BY started DESC, priority DESC, seq LIMIT lane.count
) AS item;

-- name: stored
SELECT id::text FROM crawlerd.document WHERE id = ANY (%(ids)s::uuid[]);

-- name: needless_checks
SELECT run_id, key::text FROM json_to_recordset(%(checks)s::json) AS item (run_id text, key uuid, page_key uuid, document_id uuid)
WHERE EXISTS (SELECT FROM crawlerd.result WHERE (result.run_id, result.key) = (item.run_id, page_key))
   OR EXISTS (SELECT FROM crawlerd.result WHERE (result.run_id, result.document_id) = (item.run_id, item.document_id));

-- name: next_ready
-- Seconds until each site has a row that can be claimed; NULL if it has none.
SELECT site, min(seconds) AS seconds FROM (
    SELECT lane.site, coalesce(
        (SELECT 0 FROM crawlerd.frontier WHERE {claimable} AND ready_at <= now()
         ORDER BY started DESC, priority DESC, seq LIMIT 1),
        (SELECT extract(epoch FROM min(ready_at) - now())::float8 FROM crawlerd.frontier WHERE {claimable})
    ) AS seconds
    FROM {lanes}
) AS each GROUP BY site;

-- name: hosts
SELECT run_id, host, pages, failures
FROM json_to_recordset(%(hosts)s::json) AS wanted (run_id text, host text) JOIN crawlerd.crawl_host USING (run_id, host);

-- name: write_hosts
INSERT INTO crawlerd.crawl_host
SELECT * FROM json_to_recordset(%(hosts)s::json) AS host (run_id text, host text, pages bigint, failures bigint)
ON CONFLICT (run_id, host) DO UPDATE SET pages = excluded.pages, failures = excluded.failures;

-- name: write_jars
INSERT INTO crawlerd.cookie_jar SELECT * FROM json_populate_recordset(NULL::crawlerd.cookie_jar, %(jars)s::json)
ON CONFLICT (run_id, site) DO UPDATE SET cookies = excluded.cookies;

-- name: write_runs
UPDATE crawlerd.crawl_run SET
    tally = run.tally, open = run.open, stopped_by = coalesce(run.stopped_by, ''),
    state = CASE WHEN run.stopped_by IS NULL THEN state ELSE 'finished' END,
    finished_at = CASE WHEN run.stopped_by IS NOT NULL THEN clock_timestamp() END,
    credentials = CASE WHEN run.stopped_by IS NULL THEN credentials END
FROM json_to_recordset(%(runs)s::json) AS run (id text, tally json, open bigint, stopped_by text)
WHERE crawl_run.id = run.id;
