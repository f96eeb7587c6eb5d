-- name: ensure
INSERT INTO crawlerd.dataset (name, keep_seconds) VALUES (%(name)s, %(keep)s::float8)
ON CONFLICT (name) DO UPDATE SET keep_seconds = coalesce(excluded.keep_seconds, dataset.keep_seconds)
RETURNING deleted;

-- name: set_schedule
UPDATE crawlerd.dataset SET every_seconds = %(every)s::float8, plan = %(plan)s::json,
    next_run_at = now() + %(every)s::float8 * interval '1s'
WHERE name = %(name)s;

-- name: note_success
UPDATE crawlerd.dataset SET succeeded_at = now() WHERE name = %(name)s;

-- name: exists
SELECT 1 FROM crawlerd.dataset WHERE name = %(name)s AND NOT deleted;

-- name: list
SELECT name, keep_seconds, (SELECT count(*) FROM crawlerd.dataset_page WHERE dataset = name) AS pages,
       (SELECT count(*) FROM crawlerd.crawl_run WHERE dataset = name AND NOT deleted) AS runs,
       last.id AS last_run, last.started_at AS last_run_at,
       (SELECT run_id FROM crawlerd.dataset_move WHERE dataset = name ORDER BY number DESC LIMIT 1) AS as_of_run,
       every_seconds, next_run_at
FROM crawlerd.dataset LEFT JOIN LATERAL (
    SELECT id, started_at FROM crawlerd.crawl_run WHERE dataset = name AND NOT deleted ORDER BY started_at DESC LIMIT 1
) AS last ON true
WHERE NOT deleted AND (name = %(name)s::text) IS NOT FALSE ORDER BY name;

-- name: its_capture
LATERAL (SELECT content_hash, size, fetched_at, fields, blob FROM crawlerd.capture
         WHERE (run_id, key) = (page.run_id, page.capture_key) LIMIT 1) AS capture;

-- name: read
SELECT id::text, url, content_hash, size, fetched_at, fields, blob FROM unnest(%(ids)s::uuid[]) AS wanted,
LATERAL (SELECT * FROM crawlerd.dataset_page WHERE (dataset, id) = (%(name)s, wanted) LIMIT 1) AS page, {its_capture};

-- name: page
-- As many pages as fit the bytes, and at least one.
SELECT id::text, url, content_hash, size, fetched_at, fields, blob FROM (
    SELECT id, url, capture.*, sum(size) OVER (ORDER BY id) - size AS bytes_before FROM (
        SELECT * FROM crawlerd.dataset_page WHERE dataset = %(name)s AND id > %(after)s::uuid ORDER BY id LIMIT %(limit)s
    ) AS page, {its_capture}
) AS page WHERE bytes_before < %(bytes)s ORDER BY page.id;

-- name: lock_for_move
SELECT 1 FROM crawlerd.dataset WHERE name = %(name)s AND NOT deleted FOR NO KEY UPDATE;

-- name: note_move
-- A dataset never moves back to an earlier run, and takes each of a run's results once.
INSERT INTO crawlerd.dataset_move (dataset, run_id, run_started_at, after_place, last_place)
SELECT dataset, id, started_at, coalesce(moved, 0), (tally ->> 'places')::bigint
FROM crawlerd.crawl_run AS run,
LATERAL (SELECT max(last_place) AS moved FROM crawlerd.dataset_move WHERE (dataset, run_id) = (run.dataset, run.id)) AS own
WHERE id = %(id)s AND NOT deleted AND (tally ->> 'places')::bigint > coalesce(moved, -1)
  AND NOT EXISTS (SELECT FROM crawlerd.dataset_move WHERE dataset = run.dataset AND run_started_at > run.started_at)
RETURNING after_place;

-- name: move
-- Returns the captures that the pages pointed at before.
WITH last AS MATERIALIZED (
    SELECT DISTINCT ON (document_id) document_id AS id, url, key, kind, change FROM crawlerd.result
    WHERE run_id = %(id)s AND place > %(after)s AND change IS NOT NULL
    ORDER BY document_id, kind <> 'page', place DESC
), removed AS (
    DELETE FROM crawlerd.dataset_page
    WHERE dataset = %(name)s AND id = ANY (ARRAY(SELECT id FROM last WHERE change = 'removed'))
), captured AS (
    INSERT INTO crawlerd.dataset_page AS page (dataset, id, url, key, shapes, kind, run_id, capture_key)
    SELECT %(name)s, id, url, key, ARRAY[(SELECT shape FROM crawlerd.crawl_run WHERE id = %(id)s)], kind, %(id)s, key
    FROM last WHERE change <> 'removed'
    ON CONFLICT (dataset, id) DO UPDATE SET
        key = excluded.key, kind = excluded.kind, run_id = excluded.run_id, capture_key = excluded.capture_key,
        shapes = (excluded.shapes || array_remove(page.shapes, excluded.shapes[1]))[:20]
)
SELECT run_id, capture_key::text FROM crawlerd.dataset_page
WHERE dataset = %(name)s AND id = ANY (ARRAY(SELECT id FROM last));

-- name: moves_since
SELECT run_id, after_place, last_place,
       EXISTS (SELECT FROM crawlerd.crawl_run WHERE id = run_id AND NOT deleted) AS is_stored
FROM crawlerd.dataset_move WHERE dataset = %(name)s
  AND number >= (SELECT min(number) FROM crawlerd.dataset_move WHERE (dataset, run_id) = (%(name)s, %(id)s))
ORDER BY number;

-- name: delete_pages
DELETE FROM crawlerd.dataset_page WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.dataset_page WHERE dataset = ANY (ARRAY(SELECT name FROM crawlerd.dataset WHERE deleted))
    LIMIT %(limit)s
))
RETURNING run_id, capture_key::text;

-- name: delete_empty
DELETE FROM crawlerd.dataset WHERE deleted
  AND NOT EXISTS (SELECT FROM crawlerd.dataset_page WHERE dataset = name)
  AND NOT EXISTS (SELECT FROM crawlerd.crawl_run WHERE dataset = name);
