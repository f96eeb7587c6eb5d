-- name: unreached
SELECT page.id::text, page.key::text,
       EXISTS (SELECT FROM crawlerd.result WHERE (run_id, result.key) = (run.id, page.key) AND inconclusive)
       OR EXISTS (SELECT FROM crawlerd.result WHERE (run_id, document_id) = (run.id, page.id) AND inconclusive) AS is_inconclusive
FROM crawlerd.crawl_run AS run JOIN crawlerd.dataset_page AS page USING (dataset)
WHERE run.id = %(id)s AND page.seen_at < run.started_at AND run.shape = ANY (page.shapes);

-- name: record
INSERT INTO crawlerd.result
SELECT %(id)s, %(after)s + row_number() OVER (ORDER BY url), key, 'page', url, url, id, 0, '', '', 0, 'unreached', 'removed', 0,
       false, '{"status_text":"no longer reached"}'
FROM crawlerd.dataset_page WHERE dataset = %(dataset)s AND id = ANY (%(ids)s::uuid[]);
