-- name: save
WITH new AS MATERIALIZED (
    SELECT * FROM ROWS FROM (
        json_to_recordset(%(documents)s::json)
            AS (id uuid, url text, content_hash text, size bigint, fetched_at timestamptz, retention float8),
        unnest(%(fields)b::text[]), unnest(%(bodies)b::bytea[])
    ) AS new (id, url, content_hash, size, fetched_at, retention, fields, body)
), kept AS (
    INSERT INTO crawlerd.document_body
    SELECT id, now() + retention * interval '1s', body FROM new WHERE retention > 0
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, body = excluded.body
), outdated AS (
    DELETE FROM crawlerd.document_body WHERE id = ANY (ARRAY(SELECT id FROM new WHERE retention <= 0))
)
INSERT INTO crawlerd.document SELECT id, url, content_hash, size, fetched_at, fields::json FROM new
ON CONFLICT (id) DO UPDATE SET
    content_hash = excluded.content_hash, size = excluded.size, fetched_at = excluded.fetched_at, fields = excluded.fields;

-- name: read
SELECT id::text, url, content_hash, size, fetched_at, fields,
       (SELECT body FROM crawlerd.document_body WHERE %(bodies)s AND id = document.id AND expires_at > now()) AS body
FROM crawlerd.document WHERE id = ANY (%(ids)s::uuid[]);

-- name: has_content
SELECT 1 FROM crawlerd.document WHERE content_hash = %(hash)s LIMIT 1;

-- name: stats
SELECT count(*) AS documents, coalesce(sum(size), 0)::bigint AS size, min(fetched_at) AS first, max(fetched_at) AS last
FROM crawlerd.document;

-- name: record_run
INSERT INTO crawlerd.crawl_run (id, kind, state, stopped_by, first_seed, seeds, tally, started_at, finished_at)
VALUES (%(id)s, 'library', 'finished', %(stopped_by)s, '', %(seeds)s, %(tally)s::json, %(started_at)s, now())
ON CONFLICT (id) DO UPDATE SET stopped_by = excluded.stopped_by, tally = excluded.tally, finished_at = now()
WHERE crawl_run.kind = 'library';

-- name: prune
DELETE FROM crawlerd.document_body WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.document_body WHERE expires_at <= now() LIMIT %(limit)s FOR UPDATE SKIP LOCKED
))
RETURNING 1;
