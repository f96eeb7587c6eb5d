-- name: add
INSERT INTO crawlerd.result SELECT * FROM json_populate_recordset(NULL::crawlerd.result, %(results)s::json);

-- name: delete
DELETE FROM crawlerd.result WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.result WHERE run_id = ANY (%(ids)s::text[]) LIMIT %(limit)s
))
RETURNING run_id, key::text,
    ARRAY(SELECT key::text FROM crawlerd.capture WHERE (run_id, loaded_by) = (result.run_id, result.key)) AS loaded;

-- name: is_repeat
EXISTS (
    SELECT FROM crawlerd.result AS twin
    WHERE twin.run_id || twin.document_id::text = result.run_id || result.document_id AND twin.kind = result.kind
      AND twin.change IS NOT NULL AND twin.place < result.place);

-- name: columns
run_id, place, key::text, kind, requested_url, url, document_id::text, depth, source_hint, attempts, outcome, change,
size, {is_repeat} AS is_repeat, report;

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
SELECT {columns} FROM crawlerd.result WHERE run_id || key::text = %(id)s::text || %(key)s::text AND outcome <> 'unreached';

-- name: by_document
SELECT {columns} FROM crawlerd.result WHERE run_id || document_id::text = %(id)s::text || %(document_id)s::text
ORDER BY change IS NULL, kind <> 'page', place LIMIT 1;

-- name: live_blob
CASE WHEN body_until IS NULL OR body_until > now() THEN blob END;

-- name: captures
-- With `key = ANY`, Postgres may read all the captures of a run that it has no statistics of.
SELECT id::text, url, content_hash, size, fetched_at, fields, {live_blob} AS blob, key::text
FROM unnest(%(keys)s::uuid[]) AS wanted,
LATERAL (SELECT * FROM crawlerd.capture WHERE (run_id, key) = (%(id)s, wanted) LIMIT 1) AS capture;

-- name: responses
SELECT id::text, url, content_hash, size, fetched_at, fields, {live_blob} AS blob
FROM crawlerd.capture WHERE run_id = %(id)s AND loaded_by = %(key)s::uuid ORDER BY fetched_at;

-- name: compared_run
SELECT compared_run FROM crawlerd.result JOIN crawlerd.capture USING (run_id, key)
WHERE result.run_id || document_id::text = %(id)s::text || %(document_id)s::text AND compared_run <> run_id LIMIT 1;

-- name: without_bodies
SELECT count(DISTINCT document_id) FROM crawlerd.result
WHERE run_id = %(id)s AND change <> 'removed' AND {has_wanted_change}
  AND NOT EXISTS (
      SELECT FROM crawlerd.capture WHERE (capture.run_id, capture.key) = (result.run_id, result.key) AND {live_blob} IS NOT NULL);

-- name: anchors
SELECT anchor FROM crawlerd.result WHERE run_id = %(id)s AND anchor <> ''
UNION SELECT url FROM crawlerd.result WHERE run_id = %(id)s AND source_hint = 'seed' AND url <> requested_url
UNION SELECT anchor FROM crawlerd.frontier WHERE run_id = %(id)s AND anchor <> '';
