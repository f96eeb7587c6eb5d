-- Web runs as immutable results, datasets, and bodies as blobs. Older releases cannot use the result.

CREATE TABLE crawlerd.dataset (
    name text COLLATE "C" PRIMARY KEY,
    -- How long its older runs stay; NULL for historySeconds.
    keep_seconds float8,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- It is no longer shown, and its pages are being deleted.
    deleted boolean NOT NULL DEFAULT false
);

ALTER TABLE crawlerd.crawl_run
    ADD dataset text COLLATE "C" REFERENCES crawlerd.dataset,
    -- A hash of what decides which pages the run can reach: its seeds, scope and patterns.
    ADD shape uuid,
    -- Rises whenever the plan is changed, so that workers read it again.
    ADD edition integer NOT NULL DEFAULT 0,
    ADD had_credentials boolean NOT NULL DEFAULT false,
    -- The run cannot go on, and its frontier rows are gone.
    ADD frontier_pruned boolean NOT NULL DEFAULT false,
    -- It is no longer shown, and its rows are being deleted.
    ADD deleted boolean NOT NULL DEFAULT false;
CREATE INDEX crawl_run_by_dataset ON crawlerd.crawl_run (dataset, started_at) WHERE dataset IS NOT NULL;
UPDATE crawlerd.crawl_run SET had_credentials = true WHERE credentials IS NOT NULL;

-- What became of each of a run's URLs. Rows are appended and deleted with their run, never changed.
CREATE TABLE crawlerd.result (
    run_id text COLLATE "C",
    -- It rises in commit order, so a reader misses none.
    place bigint,
    key uuid NOT NULL,
    kind text NOT NULL,
    requested_url text NOT NULL,
    -- After redirects, with the id of that URL.
    url text NOT NULL,
    document_id uuid NOT NULL,
    depth integer NOT NULL,
    source_hint text NOT NULL,
    anchor text NOT NULL,
    attempts integer NOT NULL,
    -- `unreached` is a page of the dataset that the run no longer found.
    outcome text NOT NULL CHECK (outcome IN ('fetched', 'not_modified', 'filtered', 'skipped', 'failed', 'unreached')),
    -- Set if the result is one of the run's documents.
    change text CHECK (change IN ('new', 'changed', 'unchanged', 'removed')),
    size bigint NOT NULL,
    -- The page may still be there, though the run did not get it.
    inconclusive boolean NOT NULL,
    -- JSON: how the fetch went, if there is no capture to say so.
    report text,
    PRIMARY KEY (run_id, place)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX result_by_key ON crawlerd.result (run_id, key);
CREATE INDEX result_by_document ON crawlerd.result (run_id, document_id, place);

-- The document of a result, as that run fetched it. Rows are appended and deleted with their run, never changed.
CREATE TABLE crawlerd.capture (
    run_id text COLLATE "C",
    key uuid,
    id uuid NOT NULL,
    url text NOT NULL,
    content_hash text COLLATE "C" NOT NULL,
    size bigint NOT NULL,
    fetched_at timestamptz NOT NULL,
    -- JSON: the other fields of crawlerd.site.Document.
    fields text NOT NULL,
    blob bytea,
    -- When the body expires. NULL in a dataset, where the row holds its blob.
    body_until timestamptz,
    -- The run whose capture `change` compares with.
    compared_run text COLLATE "C",
    -- Set for what a browser loaded, which has no result: the key of the rendered page.
    loaded_by uuid,
    PRIMARY KEY (run_id, key)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX capture_by_page ON crawlerd.capture (run_id, loaded_by) WHERE loaded_by IS NOT NULL;

-- A dataset's last capture of each URL. It is a copy, since it outlives its run, and it holds its blob.
CREATE TABLE crawlerd.dataset_page (
    dataset text COLLATE "C" REFERENCES crawlerd.dataset,
    id uuid,
    url text NOT NULL,
    content_hash text COLLATE "C" NOT NULL,
    size bigint NOT NULL,
    fetched_at timestamptz NOT NULL,
    fields text NOT NULL,
    blob bytea,
    -- The frontier key of the URL that led to it.
    key uuid NOT NULL,
    -- The shapes of the runs that have reached it.
    shapes uuid[] NOT NULL,
    seen_at timestamptz NOT NULL,
    PRIMARY KEY (dataset, id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

DO $$ BEGIN
    ALTER TABLE crawlerd.capture ALTER fields SET COMPRESSION lz4;
    ALTER TABLE crawlerd.dataset_page ALTER fields SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

-- The cookies that a site has set during a run. Only the holder of the site's lease touches the row.
CREATE TABLE crawlerd.cookie_jar (
    run_id text COLLATE "C" REFERENCES crawlerd.crawl_run ON DELETE CASCADE,
    site text COLLATE "C",
    cookies text NOT NULL,
    PRIMARY KEY (run_id, site)
);

-- However a run ends, its cookies go in the same transaction.
CREATE FUNCTION crawlerd.erase_cookies() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM crawlerd.cookie_jar WHERE run_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER finished_runs_keep_no_cookies AFTER UPDATE OF state ON crawlerd.crawl_run
FOR EACH ROW WHEN (NEW.state = 'finished' AND OLD.state <> 'finished') EXECUTE FUNCTION crawlerd.erase_cookies();

UPDATE crawlerd.frontier SET progress = (progress::jsonb - 'cookies')::text WHERE progress IS NOT NULL;

-- Bodies become blobs. Postgres cannot unpack them, so these alone are addressed by the hash of their packed form.
ALTER TABLE crawlerd.document ADD blob bytea, ADD body_until timestamptz;
UPDATE crawlerd.document SET blob = sha256(body), body_until = expires_at
FROM crawlerd.document_body WHERE document_body.id = document.id AND expires_at > now();
INSERT INTO crawlerd.blob (hash, holds, keep_until, packed, content)
SELECT DISTINCT ON (blob) blob, 0, body_until, true, body
FROM crawlerd.document JOIN crawlerd.document_body USING (id) WHERE blob IS NOT NULL ORDER BY blob, body_until DESC
ON CONFLICT DO NOTHING;
DROP TABLE crawlerd.document_body;

-- Results leave the frontier. A report may hold \u0000, so it is searched as text.
INSERT INTO crawlerd.result
SELECT run_id, place, key, kind, frontier.url, coalesce(document.url, frontier.url), coalesce(document_id, key), depth,
       source_hint, anchor, attempts, outcome,
       CASE WHEN document_id IS NOT NULL THEN substring(report FROM '"change":"([a-z]+)"') END,
       coalesce(substring(report FROM '"size":([0-9]+)')::bigint, 0), false, report
FROM crawlerd.frontier LEFT JOIN crawlerd.document ON document.id = document_id
WHERE place IS NOT NULL;

-- Schema 3 kept one document for a URL. A run gets it as its capture unless a later run has changed it.
WITH last_change AS (
    SELECT document_id, max(started_at) AS at
    FROM crawlerd.result JOIN crawlerd.crawl_run ON crawl_run.id = run_id WHERE change = 'changed' GROUP BY 1
)
INSERT INTO crawlerd.capture
SELECT run_id, key, document.id, document.url, content_hash, document.size, fetched_at, fields::text, blob,
       coalesce(body_until, now())
FROM crawlerd.result
JOIN crawlerd.crawl_run AS run ON run.id = run_id
JOIN crawlerd.document ON document.id = result.document_id
LEFT JOIN last_change USING (document_id)
WHERE change IS NOT NULL AND (
    strpos(fields::text, '"run_id":"' || run_id || '"') > 0
    OR (result.size = document.size AND (last_change.at IS NULL OR last_change.at <= run.started_at)));

-- A running run still knows its finished pages, so that they are not queued again.
ALTER TABLE crawlerd.frontier
    DROP place, DROP outcome, DROP document_id, DROP report, DROP CONSTRAINT frontier_kind_check,
    ADD CONSTRAINT frontier_kind_check CHECK (kind IN ('page', 'sitemap', 'requisite', 'check', 'seen'));
