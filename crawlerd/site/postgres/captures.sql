-- name: save_captures
-- Returns the blobs that new rows hold.
-- A stale holder's rows conflict with its successor's. Its transaction is undone when its lease is checked.
WITH {new_documents}, captured AS (
    INSERT INTO crawlerd.capture
    SELECT run_id, key, id, url, content_hash, size, fetched_at, fields, blob,
           CASE WHEN NOT is_held THEN now() + retention * interval '1s' END, compared_run, loaded_by
    FROM new
    ON CONFLICT DO NOTHING
    RETURNING blob, body_until
), renewed AS (
    UPDATE crawlerd.document SET body_until = greatest(body_until, now() + new.retention * interval '1s')
    FROM new
    WHERE sharing = 'renew' AND document.id = new.id AND document.blob = new.blob
      AND new.id NOT IN (SELECT id FROM new WHERE sharing = 'replace')
), shared AS ({share})
SELECT blob FROM captured WHERE body_until IS NULL;

-- name: add_results
INSERT INTO crawlerd.result SELECT * FROM json_populate_recordset(NULL::crawlerd.result, %(results)s::json);

-- name: delete_captures
-- A capture stays while a dataset points at it.
DELETE FROM crawlerd.capture WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.capture WHERE run_id = ANY (%(ids)s::text[])
      AND NOT EXISTS (SELECT FROM crawlerd.dataset_page WHERE (run_id, capture_key) = (capture.run_id, capture.key))
    LIMIT %(limit)s
))
RETURNING CASE WHEN body_until IS NULL THEN blob END AS held;

-- name: delete_results
DELETE FROM crawlerd.result WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM crawlerd.result WHERE run_id = ANY (%(ids)s::text[]) LIMIT %(limit)s
))
RETURNING 1;
