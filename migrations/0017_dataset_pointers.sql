-- Makes a dataset's pages pointers to captures, and lets a dataset move only when a run has ended.

ALTER TABLE crawlerd.crawl_run ADD by_command boolean NOT NULL DEFAULT false, ADD links_stored boolean NOT NULL DEFAULT false;

-- Each page gets a capture of its own, which takes over the page's hold on the blob. No run has the id of these.
INSERT INTO crawlerd.capture (run_id, key, id, url, content_hash, size, fetched_at, fields, blob)
SELECT 'dataset:' || dataset, id, id, url, content_hash, size, fetched_at, fields, blob FROM crawlerd.dataset_page;

ALTER TABLE crawlerd.dataset_page
    ADD kind text NOT NULL DEFAULT 'page', ADD run_id text COLLATE "C", ADD capture_key uuid,
    ADD misses integer NOT NULL DEFAULT 0;
UPDATE crawlerd.dataset_page SET run_id = 'dataset:' || dataset, capture_key = id,
    kind = CASE WHEN strpos(fields, '"source_hint":"requisite') > 0 THEN 'requisite' ELSE 'page' END;
ALTER TABLE crawlerd.dataset_page
    ALTER kind DROP DEFAULT, ALTER run_id SET NOT NULL, ALTER capture_key SET NOT NULL,
    DROP content_hash, DROP size, DROP fetched_at, DROP fields, DROP blob, DROP seen_at;
CREATE INDEX dataset_page_by_capture ON crawlerd.dataset_page (run_id, capture_key);

CREATE TABLE crawlerd.dataset_move (
    dataset text COLLATE "C" REFERENCES crawlerd.dataset ON DELETE CASCADE,
    number bigint GENERATED ALWAYS AS IDENTITY,
    run_id text COLLATE "C" NOT NULL,
    run_started_at timestamptz NOT NULL,
    after_place bigint NOT NULL,
    last_place bigint NOT NULL,
    PRIMARY KEY (dataset, number)
);
-- Earlier runs moved their dataset page by page.
INSERT INTO crawlerd.dataset_move (dataset, run_id, run_started_at, after_place, last_place)
SELECT dataset, id, started_at, 0, (SELECT coalesce(max(place), 0) FROM crawlerd.result WHERE run_id = run.id)
FROM crawlerd.crawl_run AS run WHERE dataset IS NOT NULL ORDER BY started_at;

CREATE TABLE crawlerd.bad_link (
    run_id text COLLATE "C" REFERENCES crawlerd.crawl_run ON DELETE CASCADE,
    place bigint,
    is_broken boolean NOT NULL,
    link text NOT NULL,
    PRIMARY KEY (run_id, place)
);

-- A refusal or a failure was shared with runs that might have got another answer. These are fetched again.
UPDATE crawlerd.robots SET expires_at = now() WHERE body = '';
ALTER TABLE crawlerd.robots ADD asker text NOT NULL DEFAULT '';
