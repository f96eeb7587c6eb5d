-- name: its_capture
FROM crawlerd.capture WHERE (run_id, key) = (document.run_id, capture_key);

-- name: lock_id
-- Two saves of one URL take turns, so that the second finds the first's capture and deletes it.
SELECT pg_advisory_xact_lock(hashtext('crawlerd.document'), hashtext(%(id)s));

-- name: renew
UPDATE crawlerd.document SET body_until = greatest(body_until, now() + %(seconds)s * interval '1s')
WHERE id = %(id)s::uuid AND (SELECT blob {its_capture}) IS NOT NULL AND body_until > now()
RETURNING (SELECT blob {its_capture}), %(seconds)s AS seconds;

-- name: read
SELECT capture.id::text, capture.url, capture.content_hash, size, fetched_at, fields,
       CASE WHEN document.body_until > now() THEN blob END AS blob
FROM crawlerd.document, LATERAL (SELECT * {its_capture} LIMIT 1) AS capture WHERE document.id = ANY (%(ids)s::uuid[]);

-- name: prune
-- `body_until` rises with every fetch and every 304, so it tells when the URL was last seen.
DELETE FROM crawlerd.document WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.document WHERE body_until < now() - %(seconds)s * interval '1s'
    LIMIT %(limit)s FOR UPDATE SKIP LOCKED
))
RETURNING run_id, capture_key::text;

-- name: has_content
SELECT 1 FROM crawlerd.document WHERE content_hash = %(hash)s LIMIT 1;

-- name: stats
SELECT count(*) AS documents, coalesce(sum(size), 0)::bigint AS size, min(fetched_at) AS first, max(fetched_at) AS last
FROM crawlerd.document JOIN crawlerd.capture ON (capture.run_id, key) = (document.run_id, capture_key);

-- name: record_run
INSERT INTO crawlerd.crawl_run (id, kind, state, stopped_by, first_seed, seeds, tally, started_at, finished_at)
VALUES (%(run_id)s, 'library', 'finished', %(stopped_by)s, '', %(seeds)s, %(tally)s::json, %(started_at)s, now())
ON CONFLICT (id) DO UPDATE SET stopped_by = excluded.stopped_by, tally = excluded.tally, finished_at = now()
WHERE crawl_run.kind = 'library';
