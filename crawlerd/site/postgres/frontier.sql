-- name: add
-- Returns the rows that are new. A waiting row that is found again nearer to a seed moves up.
WITH given AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(items)s::json) AS given (
        run_id text, key uuid, site text, url text, kind text, depth integer, priority integer, source_hint text,
        anchor text)
), nearer AS (
    UPDATE crawlerd.frontier SET depth = given.depth, priority = given.priority FROM given
    WHERE (frontier.run_id, frontier.key) = (given.run_id, given.key) AND given.kind = 'page'
      AND given.depth < frontier.depth AND NOT frontier.done AND NOT frontier.started
)
INSERT INTO crawlerd.frontier (run_id, key, site, url, kind, depth, priority, source_hint, anchor, done)
SELECT *, kind = 'seen' FROM given
ON CONFLICT DO NOTHING
RETURNING run_id, site, kind, source_hint;

-- name: item
url, run_id, depth, priority, source_hint, kind, key::text, site, enqueued_at, attempts, started, anchor, progress;

-- name: claim
-- Here a claim is a time of return. The daemon's claims are covered by the site's lease instead.
WITH claimed AS (
    UPDATE crawlerd.frontier SET ready_at = now() + %(lease)s * interval '1s'
    WHERE run_id = %(run_id)s AND key = ANY (ARRAY(
        SELECT key FROM crawlerd.frontier
        WHERE run_id = %(run_id)s AND NOT done AND ready_at <= now() AND site <> ALL (%(skip_sites)s::text[])
          AND (started OR NOT %(started_only)s)
        ORDER BY started DESC, priority DESC, seq LIMIT %(count)s FOR UPDATE SKIP LOCKED
    ))
    RETURNING *
)
SELECT {item} FROM claimed ORDER BY started DESC, priority DESC, seq;

-- name: write
UPDATE crawlerd.frontier SET
    site = item.site, started = item.started, in_flight = item.in_flight, attempts = item.attempts,
    progress = item.progress, ready_at = now() + item.delay * interval '1s', done = item.done
FROM json_to_recordset(%(items)s::json) AS item (
    run_id text, key uuid, site text, started boolean, in_flight boolean, attempts integer, progress text,
    delay float8, done boolean)
WHERE (frontier.run_id, frontier.key) = (item.run_id, item.key) AND (frontier.done IS NOT TRUE);

-- name: depth
SELECT count(*) FROM crawlerd.frontier WHERE NOT done AND (run_id = %(run_id)s) IS NOT FALSE;

-- name: pending
SELECT CASE WHEN EXISTS (SELECT FROM crawlerd.frontier WHERE run_id = %(run_id)s AND NOT done AND ready_at <= now()) THEN 0
       ELSE (SELECT extract(epoch FROM min(ready_at) - now())::float8 FROM crawlerd.frontier
             WHERE run_id = %(run_id)s AND NOT done) END AS seconds;

-- name: reset
-- The daemon's own runs are not a library's to forget.
DELETE FROM crawlerd.frontier WHERE (run_id = %(run_id)s) IS NOT FALSE
  AND run_id NOT IN (SELECT id FROM crawlerd.crawl_run WHERE kind <> 'library');
