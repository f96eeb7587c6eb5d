-- name: record
INSERT INTO crawlerd.feedback AS feedback (id, node_id, catalog_id, code, message, url, expected, found)
SELECT * FROM json_to_recordset(%(notes)s::json)
    AS note (id uuid, node_id text, catalog_id text, code text, message text, url text, expected text, found text)
ORDER BY id
ON CONFLICT (id) DO UPDATE SET
    count = feedback.count + 1, last_at = now(), resolved_at = NULL,
    message = excluded.message, expected = excluded.expected, found = excluded.found;

-- name: resolve
UPDATE crawlerd.feedback SET resolved_at = now() WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM json_to_recordset(%(checked)s::json)
        AS checked (node_id text, catalog_id text, url text, with_warnings boolean), LATERAL (
        SELECT ctid FROM crawlerd.feedback
        WHERE (node_id, catalog_id) = (checked.node_id, checked.catalog_id) AND resolved_at IS NULL AND last_at < now()
          AND (catalog_id <> '' OR url = checked.url) AND (with_warnings OR code <> ALL (%(content_warnings)s::text[]))
        FOR UPDATE SKIP LOCKED) AS old));

-- name: items
SELECT id, node_id, catalog_id, code, message, url, expected, found, count AS times, first_at, last_at, resolved_at
FROM crawlerd.feedback;

-- name: warnings
{items} WHERE resolved_at IS NULL AND code = ANY (%(codes)s::text[]) AND (
    (%(catalogs)s::text[], %(providers)s::text[]) IS NULL AND (%(nodes)s::text[] IS NULL OR node_id = ANY (%(nodes)s))
    OR (node_id, catalog_id) IN (SELECT node_id, catalog_id FROM crawlerd.catalog WHERE {chosen}))
ORDER BY node_id, catalog_id, code;

-- name: page
{items}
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
