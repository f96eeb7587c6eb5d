-- name: record
INSERT INTO crawlerd.feedback AS feedback (id, node_id, catalog_id, code, message, url, expected, found)
SELECT * FROM json_to_recordset(%(notes)s::json)
    AS note (id uuid, node_id text, catalog_id text, code text, message text, url text, expected text, found text)
ORDER BY id
ON CONFLICT (id) DO UPDATE SET
    count = feedback.count + 1, last_at = now(),
    message = excluded.message, expected = excluded.expected, found = excluded.found;

-- name: page
SELECT id, catalog_id, code, message, url, expected, found, count AS times, first_at, last_at FROM crawlerd.feedback
WHERE node_id = %(node_id)s AND (%(catalog_id)s::text IS NULL OR catalog_id = %(catalog_id)s)
  AND (last_at, id) < (coalesce(%(before)s::timestamptz, 'infinity'), %(before_id)s::uuid)
ORDER BY last_at DESC, id DESC LIMIT %(limit)s;

-- name: prune
DELETE FROM crawlerd.feedback WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.feedback WHERE last_at < now() - %(seconds)s * interval '1s'
    UNION ALL
    SELECT surplus.id
    FROM (SELECT node_id FROM crawlerd.feedback GROUP BY 1 HAVING count(*) > %(per_node)s) AS crowded, LATERAL (
        SELECT id, last_at FROM crawlerd.feedback WHERE node_id = crowded.node_id
        ORDER BY last_at DESC, id DESC OFFSET %(per_node)s
    ) AS surplus
    WHERE surplus.last_at >= now() - %(seconds)s * interval '1s'
    LIMIT %(limit)s
))
RETURNING 1;
