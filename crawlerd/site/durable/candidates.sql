-- name: recover
-- Releases the URLs that the site's previous holder had claimed, and counts its death against them.
UPDATE crawlerd.frontier SET ready_at = now(), deaths = deaths + %(deaths)s
WHERE site = %(site)s AND NOT done AND started AND ready_at = 'infinity';

-- name: claimable
-- When no kind may start, only started rows qualify. Saying so with `>=` lets the index skip the others.
(site, run_id) = (wanted.site, wanted.run_id) AND NOT done AND started >= (wanted.kinds = '{}')
AND (started OR kind = ANY (wanted.kinds));

-- name: wanted
json_to_recordset(%(wanted)s::json) AS wanted (site text, run_id text, kinds text[], count integer);

-- name: pick
-- The columns of ItemRow, followed by `deaths` and `cookies`.
SELECT item.*, jar.cookies FROM {wanted} LEFT JOIN crawlerd.cookie_jar AS jar USING (run_id, site), LATERAL (
    SELECT url, run_id, depth, priority, source_hint, kind, key::text, site, enqueued_at, attempts, started, anchor,
           progress, deaths
    FROM crawlerd.frontier WHERE {claimable} AND ready_at <= now()
    ORDER BY started DESC, priority DESC, seq LIMIT wanted.count
) AS item;

-- name: stored
SELECT id::text FROM crawlerd.document WHERE id = ANY (%(ids)s::uuid[]);

-- name: needless_checks
SELECT run_id, key::text FROM json_to_recordset(%(checks)s::json) AS item (run_id text, key uuid, page_key uuid, document_id uuid)
WHERE EXISTS (SELECT FROM crawlerd.result WHERE result.run_id || result.key::text = item.run_id || page_key)
   OR EXISTS (SELECT FROM crawlerd.result WHERE result.run_id || result.document_id::text = item.run_id || item.document_id);

-- name: next_ready
-- Seconds until each site has a row that can be claimed; NULL if it has none.
SELECT site, min(seconds) AS seconds FROM (
    SELECT wanted.site, coalesce(
        (SELECT 0 FROM crawlerd.frontier WHERE {claimable} AND ready_at <= now()
         ORDER BY started DESC, priority DESC, seq LIMIT 1),
        (SELECT extract(epoch FROM min(ready_at) - now())::float8 FROM crawlerd.frontier
         WHERE {claimable} AND isfinite(ready_at))
    ) AS seconds
    FROM {wanted}
) AS each GROUP BY site;
