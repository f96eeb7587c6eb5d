-- name: is_repeat
EXISTS (
    SELECT FROM crawlerd.result AS twin
    WHERE (twin.run_id, twin.document_id) = (result.run_id, result.document_id) AND twin.kind = result.kind
      AND twin.change IS NOT NULL AND twin.place < result.place);

-- name: columns
run_id, place, key::text, kind, requested_url, url, document_id::text, depth, source_hint, attempts, outcome, change,
size, report, {is_repeat} AS is_repeat;

-- name: has_wanted_change
(cardinality(%(changes)s::text[]) = 0 OR change = ANY (%(changes)s::text[]));

-- name: page
-- The columns are worked out for the chosen rows alone, and not for those that are skipped.
SELECT {columns} FROM (
    SELECT * FROM crawlerd.result
    WHERE run_id = %(id)s AND place > %(after)s AND {has_wanted_change}
      AND (cardinality(%(outcomes)s::text[]) = 0 OR (kind = 'page' AND outcome = ANY (%(outcomes)s::text[])))
    ORDER BY place OFFSET %(skip)s LIMIT %(limit)s
) AS result
ORDER BY place;

-- name: by_place
SELECT {columns} FROM crawlerd.result WHERE (run_id, place) = (%(id)s, %(place)s);

-- name: mentioning
SELECT {columns} FROM crawlerd.result
WHERE run_id = %(id)s AND place <= %(among_first)s AND kind = 'page' AND (
    SELECT strpos(fields, %(quoted)s) > 0 FROM crawlerd.capture
    WHERE (capture.run_id, capture.key) = (result.run_id, result.key))
ORDER BY place LIMIT 20;

-- name: by_key
SELECT {columns} FROM crawlerd.result WHERE (run_id, key) = (%(id)s, %(key)s::uuid) AND outcome <> 'unreached';

-- name: by_document
SELECT {columns} FROM crawlerd.result WHERE (run_id, document_id) = (%(id)s, %(document_id)s::uuid)
ORDER BY change IS NULL, kind <> 'page', place LIMIT 1;

-- name: live_blob
CASE WHEN body_until IS NULL OR body_until > now() THEN blob END;

-- name: captures
SELECT id::text, url, content_hash, size, fetched_at, fields, {live_blob} AS blob, key::text
FROM crawlerd.capture WHERE run_id = %(id)s AND key = ANY (%(keys)s::uuid[]);

-- name: responses
SELECT id::text, url, content_hash, size, fetched_at, fields, {live_blob} AS blob
FROM crawlerd.capture WHERE run_id = %(id)s AND loaded_by = %(key)s::uuid ORDER BY fetched_at;

-- name: compared_run
SELECT compared_run FROM crawlerd.result JOIN crawlerd.capture USING (run_id, key)
WHERE (run_id, document_id) = (%(id)s, %(document_id)s::uuid) AND compared_run <> run_id LIMIT 1;

-- name: without_bodies
SELECT count(DISTINCT document_id) FROM crawlerd.result
WHERE run_id = %(id)s AND change <> 'removed' AND {has_wanted_change}
  AND NOT EXISTS (
      SELECT FROM crawlerd.capture WHERE (capture.run_id, capture.key) = (result.run_id, result.key) AND {live_blob} IS NOT NULL);

-- name: anchors
SELECT anchor FROM crawlerd.result WHERE run_id = %(id)s AND anchor <> ''
UNION SELECT url FROM crawlerd.result WHERE run_id = %(id)s AND source_hint = 'seed' AND url <> requested_url
UNION SELECT anchor FROM crawlerd.frontier WHERE run_id = %(id)s AND anchor <> '';
