-- name: lock_unstored
SELECT state FROM crawlerd.crawl_run WHERE id = %(id)s AND NOT links_stored AND state = 'finished' FOR NO KEY UPDATE;

-- name: is_stored
SELECT links_stored FROM crawlerd.crawl_run WHERE id = %(id)s;

-- name: forget
DELETE FROM crawlerd.bad_link WHERE run_id = %(id)s;

-- name: store
WITH noted AS (UPDATE crawlerd.crawl_run SET links_stored = true WHERE id = %(id)s)
INSERT INTO crawlerd.bad_link SELECT %(id)s, ordinality, is_broken, link
FROM unnest(%(broken)s::boolean[], %(links)s::text[]) WITH ORDINALITY AS each (is_broken, link);

-- name: page
SELECT link FROM crawlerd.bad_link WHERE run_id = %(id)s AND place > %(after)s ORDER BY place LIMIT %(limit)s;

-- name: counts
SELECT count(*) AS total, count(*) FILTER (WHERE is_broken) AS broken FROM crawlerd.bad_link WHERE run_id = %(id)s;
