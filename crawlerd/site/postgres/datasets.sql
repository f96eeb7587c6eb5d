-- name: ensure
INSERT INTO crawlerd.dataset (name, keep_seconds) VALUES (%(name)s, %(keep)s::float8)
ON CONFLICT (name) DO UPDATE SET keep_seconds = coalesce(excluded.keep_seconds, dataset.keep_seconds)
RETURNING deleted;

-- name: exists
SELECT 1 FROM crawlerd.dataset WHERE name = %(name)s AND NOT deleted;

-- name: list
SELECT name, keep_seconds, (SELECT count(*) FROM crawlerd.dataset_page WHERE dataset = name) AS pages,
       (SELECT count(*) FROM crawlerd.crawl_run WHERE dataset = name AND NOT deleted) AS runs,
       last.id AS last_run, last.started_at AS last_run_at
FROM crawlerd.dataset LEFT JOIN LATERAL (
    SELECT id, started_at FROM crawlerd.crawl_run WHERE dataset = name AND NOT deleted ORDER BY started_at DESC LIMIT 1
) AS last ON true
WHERE NOT deleted AND (name = %(name)s::text) IS NOT FALSE ORDER BY name;

-- name: wanted
unnest(%(datasets)s::text[], %(ids)s::uuid[]) AS wanted (dataset, id);

-- name: read
SELECT id::text, url, content_hash, size, fetched_at, fields, blob, dataset
FROM {wanted} JOIN crawlerd.dataset_page USING (dataset, id);

-- name: lock
SELECT blob FROM {wanted} JOIN crawlerd.dataset_page USING (dataset, id) ORDER BY dataset, id FOR UPDATE OF dataset_page;

-- name: advance
INSERT INTO crawlerd.dataset_page AS page
SELECT run.dataset, capture.id, url, content_hash, size, fetched_at, fields, blob, capture.key, ARRAY[run.shape], clock_timestamp()
FROM unnest(%(run_ids)s::text[], %(keys)s::uuid[]) AS wanted (run_id, key),
LATERAL (SELECT * FROM crawlerd.capture WHERE (run_id, key) = (wanted.run_id, wanted.key) LIMIT 1) AS capture,
LATERAL (SELECT dataset, shape FROM crawlerd.crawl_run WHERE id = wanted.run_id LIMIT 1) AS run
ON CONFLICT (dataset, id) DO UPDATE SET
    content_hash = excluded.content_hash, size = excluded.size, fetched_at = excluded.fetched_at,
    fields = excluded.fields, blob = excluded.blob, key = excluded.key, seen_at = excluded.seen_at,
    shapes = (excluded.shapes || array_remove(page.shapes, excluded.shapes[1]))[:20];

-- name: forget
DELETE FROM crawlerd.dataset_page AS page USING {wanted} WHERE (page.dataset, page.id) = (wanted.dataset, wanted.id)
RETURNING blob;

-- name: page
-- As many pages as fit the bytes, and at least one.
SELECT id::text, url, content_hash, size, fetched_at, fields, blob FROM (
    SELECT *, sum(size) OVER (ORDER BY id) - size AS bytes_before FROM (
        SELECT * FROM crawlerd.dataset_page WHERE dataset = %(name)s AND id > %(after)s::uuid ORDER BY id LIMIT %(limit)s
    ) AS next
) AS page WHERE bytes_before < %(bytes)s ORDER BY page.id;

-- name: delete_pages
DELETE FROM crawlerd.dataset_page WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.dataset_page WHERE dataset = ANY (ARRAY(SELECT name FROM crawlerd.dataset WHERE deleted))
    LIMIT %(limit)s
))
RETURNING blob;

-- name: delete_empty
DELETE FROM crawlerd.dataset WHERE deleted
  AND NOT EXISTS (SELECT FROM crawlerd.dataset_page WHERE dataset = name)
  AND NOT EXISTS (SELECT FROM crawlerd.crawl_run WHERE dataset = name);
