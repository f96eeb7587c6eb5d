-- name: save
-- Returns the blobs that new rows hold, and the captures that documents pointed at before.
-- `sharing` says what a row does to its URL's document: replace it, renew its body, or nothing.
-- A stale holder's rows conflict with its successor's. Its transaction is undone when its lease is checked.
WITH new AS MATERIALIZED (
    SELECT * FROM ROWS FROM (
        json_to_recordset(%(captures)s::json) AS (
            id uuid, url text, content_hash text, size bigint, fetched_at timestamptz, retention float8, sharing text,
            run_id text, key uuid, is_held boolean, compared_run text, loaded_by uuid),
        unnest(%(fields)b::text[]), unnest(%(blobs)b::bytea[])
    ) AS new (id, url, content_hash, size, fetched_at, retention, sharing, run_id, key, is_held, compared_run,
              loaded_by, fields, blob)
), captured AS (
    INSERT INTO crawlerd.capture
    SELECT run_id, key, id, url, content_hash, size, fetched_at, fields, blob,
           CASE WHEN NOT is_held THEN now() + retention * interval '1s' END, compared_run, loaded_by
    FROM new
    ON CONFLICT DO NOTHING
    RETURNING blob, body_until
), renewed AS (
    UPDATE crawlerd.document SET body_until = greatest(body_until, now() + new.retention * interval '1s')
    FROM new
    WHERE sharing = 'renew' AND document.id = new.id AND new.id NOT IN (SELECT id FROM new WHERE sharing = 'replace')
      AND new.blob = (SELECT blob FROM crawlerd.capture WHERE (run_id, key) = (document.run_id, capture_key))
), replaced AS (
    INSERT INTO crawlerd.document
    SELECT DISTINCT ON (id) id, url, content_hash, now() + retention * interval '1s', run_id, key
    FROM new WHERE sharing = 'replace' ORDER BY id, fetched_at DESC
    ON CONFLICT (id) DO UPDATE SET
        content_hash = excluded.content_hash, body_until = excluded.body_until,
        run_id = excluded.run_id, capture_key = excluded.capture_key
)
SELECT blob AS held, NULL AS run_id, NULL AS capture_key FROM captured WHERE body_until IS NULL AND blob IS NOT NULL
UNION ALL
SELECT NULL, run_id, capture_key::text FROM crawlerd.document
WHERE id = ANY (ARRAY(SELECT id FROM new WHERE sharing = 'replace'));

-- name: given
unnest(%(run_ids)s::text[], %(keys)s::uuid[]) AS given (run_id, key);

-- name: lock
-- Two transactions may each drop one of a capture's pointers. The second waits here, and then sees that both are gone.
SELECT FROM {given}, LATERAL (
    SELECT FROM crawlerd.capture WHERE (run_id, key) = (given.run_id, given.key) FOR UPDATE
) AS locked;

-- name: release
-- A capture that only its URL's document still needs gives up its hold, since the document says when the body expires.
WITH unused AS MATERIALIZED (
    SELECT found.* FROM {given}, LATERAL (
        SELECT ctid AS address, body_until IS NULL AS is_held,
               (SELECT (document.run_id, capture_key) = (given.run_id, given.key)
                FROM crawlerd.document WHERE document.id = capture.id) IS TRUE AS is_latest
        FROM crawlerd.capture WHERE (run_id, key) = (given.run_id, given.key) LIMIT 1
    ) AS found
    WHERE (SELECT deleted FROM crawlerd.crawl_run WHERE id = given.run_id) IS NOT FALSE
      AND (SELECT 1 FROM crawlerd.dataset_page WHERE (run_id, capture_key) = (given.run_id, given.key) LIMIT 1) IS NULL
), deleted AS (
    DELETE FROM crawlerd.capture WHERE ctid = ANY (ARRAY(SELECT address FROM unused WHERE NOT is_latest))
    RETURNING blob, body_until
), unheld AS (
    UPDATE crawlerd.capture SET body_until = now()
    WHERE ctid = ANY (ARRAY(SELECT address FROM unused WHERE is_latest AND is_held))
    RETURNING blob
)
SELECT blob FROM deleted WHERE body_until IS NULL UNION ALL SELECT blob FROM unheld;

-- name: rename_run
WITH renamed AS (
    UPDATE crawlerd.capture SET run_id = %(new)s WHERE run_id = %(old)s RETURNING id
), pages AS (
    UPDATE crawlerd.dataset_page SET run_id = %(new)s WHERE run_id = %(old)s
)
UPDATE crawlerd.document SET run_id = %(new)s WHERE id = ANY (ARRAY(SELECT id FROM renamed)) AND run_id = %(old)s;
