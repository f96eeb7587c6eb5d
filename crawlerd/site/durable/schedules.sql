-- name: due
-- A dataset whose run is still going stays due, so runs never overlap.
SELECT name, plan FROM crawlerd.dataset WHERE next_run_at <= now() AND NOT deleted
  AND NOT EXISTS (SELECT FROM crawlerd.crawl_run WHERE dataset = name AND state = 'running')
ORDER BY next_run_at LIMIT 10;

-- name: advance
-- The times that an outage has missed are skipped.
UPDATE crawlerd.dataset SET next_run_at = next_run_at
    + (floor(extract(epoch FROM now() - next_run_at) / every_seconds) + 1) * every_seconds * interval '1s'
WHERE name = %(name)s;

-- name: ages
SELECT name, every_seconds, extract(epoch FROM now() - coalesce(succeeded_at, created_at))::float8 AS age
FROM crawlerd.dataset WHERE every_seconds IS NOT NULL AND NOT deleted;
