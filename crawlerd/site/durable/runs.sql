-- name: take_turn
-- Starts take turns, so that the limit holds.
SELECT pg_advisory_xact_lock(hashtext('crawlerd.runs'), 0);

-- name: start
INSERT INTO crawlerd.crawl_run (id, kind, state, plan, credentials, first_seed, seeds, tally, open, deadline)
SELECT %(id)s, %(kind)s, 'running', %(plan)s::json, %(credentials)s::json, %(first_seed)s, %(seeds)s, %(tally)s::json,
       %(open)s, now() + %(duration)s::float8 * interval '1s'
WHERE (SELECT count(*) FROM crawlerd.crawl_run WHERE state = 'running') < %(most)s
RETURNING id;

-- name: columns
id, kind, state, stopped_by, first_seed, seeds, tally, open, started_at, finished_at, deadline <= now() AS overdue;

-- name: read
SELECT {columns} FROM crawlerd.crawl_run WHERE id = %(id)s;

-- name: list
SELECT {columns} FROM crawlerd.crawl_run
WHERE kind <> 'fetch'
  AND (%(after)s = '' OR (started_at, id) < (SELECT started_at, id FROM crawlerd.crawl_run WHERE id = %(after)s))
ORDER BY started_at DESC, id DESC LIMIT %(limit)s;

-- name: plan
SELECT plan, credentials FROM crawlerd.crawl_run WHERE id = %(id)s AND plan IS NOT NULL;

-- name: finishing
state = 'finished', finished_at = clock_timestamp(), credentials = NULL;

-- name: cancel
UPDATE crawlerd.crawl_run SET {finishing}, stopped_by = 'cancelled' WHERE id = %(id)s AND state <> 'finished';

-- name: end_overdue
UPDATE crawlerd.crawl_run SET {finishing}, stopped_by = 'max_duration' WHERE id IN (
    SELECT id FROM crawlerd.crawl_run WHERE state = 'running' AND deadline <= now() FOR UPDATE SKIP LOCKED
);

-- name: pause
UPDATE crawlerd.crawl_run SET state = 'paused', paused_at = now() WHERE id = %(id)s AND state = 'running';

-- name: resume
WITH resumed AS (
    UPDATE crawlerd.crawl_run SET state = 'running', deadline = deadline + (now() - paused_at), paused_at = NULL
    WHERE id = %(id)s AND state = 'paused'
)
SELECT DISTINCT site FROM crawlerd.frontier WHERE run_id = %(id)s AND NOT done;

-- name: url_columns
url, kind, done, started, attempts, depth, source_hint, place, outcome, document_id::text, report;

-- name: finished_urls
SELECT {url_columns} FROM crawlerd.frontier
WHERE run_id = %(id)s AND place > %(after)s AND outcome = ANY (%(outcomes)s::text[]) ORDER BY place LIMIT %(limit)s;

-- name: url
SELECT {url_columns} FROM crawlerd.frontier WHERE (run_id, key) = (%(id)s, %(key)s::uuid);

-- name: anchors
SELECT DISTINCT anchor FROM crawlerd.frontier WHERE run_id = %(id)s AND anchor <> '';

-- name: without_bodies
SELECT count(*) FROM crawlerd.frontier
WHERE run_id = %(id)s AND document_id IS NOT NULL
  AND NOT EXISTS (SELECT FROM crawlerd.document_body WHERE id = document_id AND expires_at > now());

-- name: totals
SELECT coalesce(sum(open) FILTER (WHERE state <> 'finished'), 0)::bigint AS depth,
       coalesce(sum((tally ->> 'given_up')::bigint) FILTER (WHERE kind = 'crawl' AND %(id)s IN ('', id)), 0)::bigint AS failed
FROM crawlerd.crawl_run;

-- name: depths
SELECT id, open FROM crawlerd.crawl_run WHERE state = 'running' AND kind = 'crawl';

-- name: expired
-- A run that was paused and forgotten goes too. A single fetch is of no use once it is answered.
SELECT id FROM crawlerd.crawl_run
WHERE coalesce(finished_at, paused_at) < now() - interval '1s' * CASE kind WHEN 'fetch' THEN 600 ELSE %(seconds)s END
ORDER BY started_at LIMIT 500;

-- name: prune_frontier
DELETE FROM crawlerd.frontier WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.frontier WHERE run_id = ANY (%(ids)s::text[]) LIMIT %(limit)s
))
RETURNING 1;

-- name: prune_runs
DELETE FROM crawlerd.crawl_run WHERE id = ANY (%(ids)s::text[]);
