-- name: captured
SELECT FROM crawlerd.result WHERE run_id || document_id::text = %(id)s::text || page.id AND change IS NOT NULL;

-- name: uncaptured
SELECT page.id::text, url, key::text, page.kind, misses
FROM crawlerd.crawl_run AS run JOIN crawlerd.dataset_page AS page USING (dataset)
WHERE run.id = %(id)s AND run.shape = ANY (page.shapes) AND NOT EXISTS ({captured}) ORDER BY url;

-- name: answers
-- The result for the page's own URL counts most, and then that of the URL which once led to it.
SELECT page.id::text, answer.*
FROM json_to_recordset(%(pages)s::json) AS page (id uuid, own_key uuid, key uuid), LATERAL (
    SELECT url, inconclusive, change IS NOT NULL AS has_capture, report FROM (
        SELECT 0 AS rank, * FROM crawlerd.result WHERE run_id || key::text = %(id)s::text || page.own_key
        UNION ALL SELECT 1, * FROM crawlerd.result WHERE run_id || document_id::text = %(id)s::text || page.id
        UNION ALL SELECT 2, * FROM crawlerd.result WHERE run_id || key::text = %(id)s::text || page.key AND inconclusive
    ) AS each ORDER BY rank LIMIT 1
) AS answer;

-- name: forget_misses
-- A page that was fetched only because the dataset has it was still not linked to.
UPDATE crawlerd.dataset_page AS page SET misses = 0
WHERE dataset = %(dataset)s AND misses > 0 AND EXISTS ({captured} AND source_hint <> 'dataset');

-- name: count_misses
UPDATE crawlerd.dataset_page SET misses = CASE WHEN id = ANY (%(missed)s::uuid[]) THEN misses + 1 ELSE 0 END
WHERE dataset = %(dataset)s AND id = ANY (%(ids)s::uuid[]);

-- name: size
SELECT count(*) FROM crawlerd.crawl_run AS run JOIN crawlerd.dataset_page AS page USING (dataset)
WHERE run.id = %(id)s AND run.shape = ANY (page.shapes);

-- name: record
INSERT INTO crawlerd.result
SELECT %(id)s, %(after)s + ordinality, key, 'page', url, url, id, 0, '', '', 0, 'unreached', 'removed', 0, false, report
FROM ROWS FROM (json_to_recordset(%(pages)s::json) AS (id uuid, key uuid, url text, report text)) WITH ORDINALITY;
