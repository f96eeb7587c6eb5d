-- Makes each URL's latest document a pointer to a capture, and rebuilds three indexes.

-- A deleted run's captures are now found through its results, so finish the deletions that are under way.
WITH deleted AS (
    DELETE FROM crawlerd.capture WHERE run_id IN (SELECT id FROM crawlerd.crawl_run WHERE deleted)
      AND NOT EXISTS (SELECT FROM crawlerd.dataset_page WHERE (run_id, capture_key) = (capture.run_id, capture.key))
    RETURNING blob, body_until
)
UPDATE crawlerd.blob SET holds = blob.holds - released.holds
FROM (SELECT blob, count(*) AS holds FROM deleted WHERE body_until IS NULL GROUP BY blob) AS released
WHERE hash = released.blob;

-- Each document gets a capture of its own, which belongs to no run.
INSERT INTO crawlerd.capture (run_id, key, id, url, content_hash, size, fetched_at, fields, blob, body_until)
SELECT '', id, id, url, content_hash, size, fetched_at, fields::text, blob, coalesce(body_until, now())
FROM crawlerd.document;

CREATE TEMPORARY TABLE old_document AS SELECT id, url, content_hash, body_until FROM crawlerd.document;
TRUNCATE crawlerd.document;
ALTER TABLE crawlerd.document DROP size, DROP fetched_at, DROP fields, DROP blob,
    ADD run_id text COLLATE "C" NOT NULL, ADD capture_key uuid NOT NULL;
INSERT INTO crawlerd.document SELECT id, url, content_hash, body_until, '', id FROM old_document;
DROP TABLE old_document;

-- With run_id as a column of its own, Postgres could use the wrong index for a new run, and read all the run's rows.
DROP INDEX crawlerd.result_by_key, crawlerd.result_by_document;
CREATE INDEX result_by_key ON crawlerd.result ((run_id || key::text));
CREATE INDEX result_by_document ON crawlerd.result ((run_id || document_id::text));

-- The same could happen to a lease, which then read every waiting job.
DROP INDEX crawlerd.job_by_lane;
CREATE INDEX job_by_lane ON crawlerd.job (kind, priority, lane, due_at) WITH (deduplicate_items = off)
    WHERE CASE WHEN token IS NULL THEN state END = 'queued';

-- A run's plan says the same.
ALTER TABLE crawlerd.crawl_run DROP notifies;
