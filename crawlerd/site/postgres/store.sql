-- name: new_documents
-- `sharing` says what a row does to its URL's document: replace it, renew its body, or nothing.
new AS MATERIALIZED (
    SELECT * FROM ROWS FROM (
        json_to_recordset(%(documents)s::json) AS (
            id uuid, url text, content_hash text, size bigint, fetched_at timestamptz, retention float8, sharing text,
            run_id text, key uuid, is_held boolean, compared_run text, loaded_by uuid),
        unnest(%(fields)b::text[]), unnest(%(blobs)b::bytea[])
    ) AS new (id, url, content_hash, size, fetched_at, retention, sharing, run_id, key, is_held, compared_run,
               loaded_by, fields, blob)
);

-- name: share
INSERT INTO crawlerd.document
SELECT DISTINCT ON (id) id, url, content_hash, size, fetched_at, fields::json, blob, now() + retention * interval '1s'
FROM new WHERE sharing = 'replace' ORDER BY id, fetched_at DESC
ON CONFLICT (id) DO UPDATE SET
    content_hash = excluded.content_hash, size = excluded.size, fetched_at = excluded.fetched_at,
    fields = excluded.fields, blob = excluded.blob, body_until = excluded.body_until;

-- name: save
WITH {new_documents} {share};

-- name: renew
UPDATE crawlerd.document SET body_until = greatest(body_until, now() + %(seconds)s * interval '1s')
WHERE id = %(id)s::uuid AND blob IS NOT NULL AND body_until > now()
RETURNING blob, %(seconds)s AS seconds;

-- name: read
SELECT id::text, url, content_hash, size, fetched_at, fields::text, CASE WHEN body_until > now() THEN blob END AS blob
FROM crawlerd.document WHERE id = ANY (%(ids)s::uuid[]);

-- name: prune
-- `body_until` rises with every fetch and every 304, so it tells when the URL was last seen.
DELETE FROM crawlerd.document WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.document WHERE body_until < now() - %(seconds)s * interval '1s'
    LIMIT %(limit)s FOR UPDATE SKIP LOCKED
))
RETURNING 1;

-- name: has_content
SELECT 1 FROM crawlerd.document WHERE content_hash = %(hash)s LIMIT 1;

-- name: stats
SELECT count(*) AS documents, coalesce(sum(size), 0)::bigint AS size, min(fetched_at) AS first, max(fetched_at) AS last
FROM crawlerd.document;

-- name: record_run
INSERT INTO crawlerd.crawl_run (id, kind, state, stopped_by, first_seed, seeds, tally, started_at, finished_at)
VALUES (%(run_id)s, 'library', 'finished', %(stopped_by)s, '', %(seeds)s, %(tally)s::json, %(started_at)s, now())
ON CONFLICT (id) DO UPDATE SET stopped_by = excluded.stopped_by, tally = excluded.tally, finished_at = now()
WHERE crawl_run.kind = 'library';
