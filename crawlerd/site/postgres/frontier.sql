-- name: given
ROWS FROM (json_to_recordset(%(items)s::json) AS (
    run_id text, key uuid, site text, url text, kind text, depth integer, priority integer, source_hint text, anchor text
)) WITH ORDINALITY AS given;

-- name: can_move_nearer
given.kind = 'page' AND given.depth < frontier.depth AND NOT frontier.done AND NOT frontier.started;

-- name: offer
-- Returns the items that are new, and those whose row may be deeper.
-- Rows are numbered in the given order but inserted in key order, so that two offers cannot deadlock.
WITH unknown AS MATERIALIZED (
    SELECT given.*, nextval('crawlerd.frontier_seq_seq') AS seq FROM {given}
    LEFT JOIN LATERAL (
        SELECT {can_move_nearer} AS is_deeper FROM crawlerd.frontier WHERE (run_id, key) = (given.run_id, given.key) LIMIT 1
    ) AS known ON true
    WHERE is_deeper IS NOT FALSE
), added AS (
    INSERT INTO crawlerd.frontier (run_id, key, site, url, kind, depth, priority, source_hint, anchor, seq, done)
    OVERRIDING SYSTEM VALUE
    SELECT run_id, key, site, url, kind, depth, priority, source_hint, anchor, seq, kind = 'seen'
    FROM unknown ORDER BY run_id COLLATE "C", key
    ON CONFLICT DO NOTHING
    RETURNING seq
)
SELECT ordinality, seq IN (SELECT seq FROM added) AS is_added FROM unknown;

-- name: move_nearer
UPDATE crawlerd.frontier SET depth = given.depth, priority = given.priority FROM {given}
WHERE (frontier.run_id, frontier.key) = (given.run_id, given.key) AND {can_move_nearer}
RETURNING frontier.run_id, frontier.key::text, frontier.depth, frontier.priority;

-- name: item
url, run_id, depth, priority, source_hint, kind, key::text, site, enqueued_at, attempts, started, anchor, progress;

-- name: claim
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
    site = item.site, started = item.started, attempts = item.attempts,
    progress = item.progress, ready_at = coalesce(now() + item.delay * interval '1s', 'infinity'), done = item.done
FROM json_to_recordset(%(items)s::json) AS item (
    run_id text, key uuid, site text, started boolean, attempts integer, progress text,
    delay float8, done boolean)
WHERE (frontier.run_id, frontier.key) = (item.run_id, item.key) AND (frontier.done IS NOT TRUE);

-- name: depth
SELECT count(*) FROM crawlerd.frontier WHERE NOT done AND (run_id = %(run_id)s) IS NOT FALSE;

-- name: pending
SELECT CASE WHEN EXISTS (SELECT FROM crawlerd.frontier WHERE run_id = %(run_id)s AND NOT done AND ready_at <= now()) THEN 0
       ELSE (SELECT extract(epoch FROM min(ready_at) - now())::float8 FROM crawlerd.frontier
             WHERE run_id = %(run_id)s AND NOT done AND isfinite(ready_at)) END AS seconds;

-- name: reset
-- The daemon's own runs are not a library's to forget.
DELETE FROM crawlerd.frontier WHERE (run_id = %(run_id)s) IS NOT FALSE
  AND run_id NOT IN (SELECT id FROM crawlerd.crawl_run WHERE kind <> 'library');
