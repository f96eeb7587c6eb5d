-- name: hold
SELECT pg_try_advisory_lock(hashtext('crawlerd.dataset'), hashtext(%(name)s)) AS is_free;

-- name: try
SELECT pg_try_advisory_xact_lock(hashtext('crawlerd.dataset'), hashtext(%(name)s)) AS is_free;

-- name: unfinished
SELECT id, state, by_command FROM crawlerd.crawl_run WHERE dataset = %(name)s AND state <> 'finished';

-- name: later_run
SELECT later.id FROM crawlerd.crawl_run AS run JOIN crawlerd.crawl_run AS later USING (dataset)
WHERE run.id = %(id)s AND later.started_at > run.started_at AND NOT later.deleted LIMIT 1;

-- name: ended
SELECT dataset, plan, tally FROM crawlerd.crawl_run
WHERE id = %(id)s AND state = 'finished' AND dataset IS NOT NULL FOR NO KEY UPDATE;

-- name: write_tally
UPDATE crawlerd.crawl_run SET tally = %(tally)s::json WHERE id = %(id)s;
