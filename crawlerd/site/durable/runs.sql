-- name: lock_starts
-- Runs start one at a time, so that no more than MAX_ACTIVE_RUNS are active.
SELECT pg_advisory_xact_lock(hashtext('crawlerd.runs'), 0);

-- name: lock_id
SELECT pg_advisory_xact_lock(hashtext('crawlerd.run_id'), hashtext(%(id)s));

-- name: exists
SELECT 1 FROM crawlerd.crawl_run WHERE id = %(id)s;

-- name: start
INSERT INTO crawlerd.crawl_run (id, kind, state, plan, credentials, first_seed, seeds, tally, open, deadline, dataset, shape,
                                had_credentials, by_command, started_by)
SELECT %(id)s, %(kind)s, 'running', %(plan)s::json, %(credentials)s::json, %(first_seed)s, %(seeds)s, %(tally)s::json,
       %(open)s, now() + %(duration)s::float8 * interval '1s', %(dataset)s, %(shape)s::uuid,
       %(credentials)s::json IS NOT NULL, %(by_command)s, %(by)s
WHERE (SELECT count(*) FROM crawlerd.crawl_run WHERE state = 'running') < %(most)s
RETURNING id;

-- name: is_overdue
(state = 'running' AND deadline <= now());

-- name: columns
id, kind, state, stopped_by, first_seed, seeds, tally, open, started_at, finished_at, dataset, had_credentials, started_by,
{is_overdue} IS TRUE AS overdue;

-- name: read
SELECT {columns} FROM crawlerd.crawl_run WHERE id = %(id)s AND NOT deleted;

-- name: list
SELECT {columns} FROM crawlerd.crawl_run
WHERE kind <> 'fetch' AND NOT deleted AND (%(dataset)s::text IS NULL OR dataset = %(dataset)s)
  AND (%(after)s = '' OR (started_at, id) < (SELECT started_at, id FROM crawlerd.crawl_run WHERE id = %(after)s))
ORDER BY started_at DESC, id DESC OFFSET %(skip)s LIMIT %(limit)s;

-- name: count
SELECT count(*) FROM crawlerd.crawl_run WHERE kind <> 'fetch' AND NOT deleted;

-- name: plan
SELECT plan, credentials FROM crawlerd.crawl_run WHERE id = %(id)s AND plan IS NOT NULL;

-- name: end
-- A trigger deletes the run's cookies.
UPDATE crawlerd.crawl_run
SET state = 'finished', stopped_by = %(reason)s, finished_at = clock_timestamp(), credentials = NULL
WHERE id = ANY (%(ids)s::text[]) AND state <> 'finished'
RETURNING id, kind, dataset, by_command, plan;

-- name: overdue
SELECT id FROM crawlerd.crawl_run WHERE {is_overdue} FOR NO KEY UPDATE SKIP LOCKED;

-- name: pause
UPDATE crawlerd.crawl_run SET state = 'paused', paused_at = now() WHERE id = %(id)s AND state = 'running';

-- name: resume
UPDATE crawlerd.crawl_run SET state = 'running', deadline = deadline + (now() - paused_at), paused_at = NULL
WHERE id = %(id)s AND state = 'paused';

-- name: lock
SELECT state, tally FROM crawlerd.crawl_run
WHERE id = %(id)s AND open > 0 AND stopped_by <> 'cancelled' AND NOT deleted FOR NO KEY UPDATE;

-- name: go_on
UPDATE crawlerd.crawl_run SET
    state = 'running', stopped_by = '', paused_at = NULL, finished_at = NULL, edition = edition + 1,
    links_stored = false, had_credentials = had_credentials OR %(credentials)s::json IS NOT NULL,
    plan = %(plan)s::json, credentials = %(credentials)s::json, tally = %(tally)s::json,
    deadline = CASE WHEN %(restart_clock)s THEN now() + %(duration)s::float8 * interval '1s'
                    ELSE deadline + (now() - coalesce(finished_at, paused_at, now())) END
WHERE id = %(id)s;

-- name: release_claims
UPDATE crawlerd.frontier SET ready_at = now() WHERE run_id = %(id)s AND ready_at = 'infinity';

-- name: forget_cookies
DELETE FROM crawlerd.cookie_jar WHERE run_id = %(id)s;

-- name: open_sites
SELECT DISTINCT site FROM crawlerd.frontier WHERE run_id = %(id)s AND NOT done;

-- name: was_tried
SELECT attempts > 0 OR coalesce(progress, '') ~ '"retries":[1-9]' AS was_tried
FROM crawlerd.frontier WHERE (run_id, key) = (%(id)s, %(key)s::uuid) AND NOT done;

-- name: totals
SELECT coalesce(sum(open) FILTER (WHERE state <> 'finished'), 0)::bigint AS depth,
       coalesce(sum((tally ->> 'given_up')::bigint) FILTER (WHERE kind = 'crawl' AND %(id)s IN ('', id)), 0)::bigint AS failed
FROM crawlerd.crawl_run;

-- name: depths
SELECT id, open FROM crawlerd.crawl_run WHERE state = 'running' AND kind = 'crawl';
