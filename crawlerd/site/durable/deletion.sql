-- name: mark_run
UPDATE crawlerd.crawl_run SET deleted = true WHERE id = %(id)s RETURNING id;

-- name: mark_dataset
UPDATE crawlerd.dataset SET deleted = true WHERE name = %(name)s RETURNING 1;

-- name: mark_runs_of_dataset
UPDATE crawlerd.crawl_run SET deleted = true WHERE dataset = %(name)s RETURNING id;

-- name: mark_expired_runs
-- Paused runs expire too, but a dataset's last run never does. The run of a POST /v1/fetch expires after 10 minutes.
UPDATE crawlerd.crawl_run SET deleted = true WHERE id = ANY (ARRAY(
    SELECT run.id FROM crawlerd.crawl_run AS run LEFT JOIN crawlerd.dataset ON name = run.dataset
    WHERE NOT run.deleted
      AND coalesce(finished_at, paused_at)
          < now() - interval '1s' * CASE kind WHEN 'fetch' THEN 600 ELSE coalesce(keep_seconds, %(seconds)s) END
      AND (name IS NULL OR EXISTS (
          SELECT FROM crawlerd.crawl_run AS later WHERE later.dataset = name AND later.started_at > run.started_at))
    ORDER BY started_at LIMIT 500 FOR NO KEY UPDATE OF run SKIP LOCKED
))
RETURNING id;

-- name: deleted
SELECT id FROM crawlerd.crawl_run WHERE deleted ORDER BY started_at LIMIT 500;

-- name: drained
SELECT id FROM crawlerd.crawl_run WHERE state = 'finished' AND kind = 'crawl' AND open = 0 AND NOT frontier_pruned LIMIT 500;

-- name: note_frontier_pruned
UPDATE crawlerd.crawl_run SET frontier_pruned = true WHERE id = ANY (%(ids)s::text[]);

-- name: prune_frontier
DELETE FROM crawlerd.frontier WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.frontier WHERE run_id = ANY (%(ids)s::text[]) LIMIT %(limit)s
))
RETURNING 1;

-- name: delete_runs
DELETE FROM crawlerd.crawl_run WHERE id = ANY (%(ids)s::text[]);
