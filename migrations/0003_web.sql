-- One document for each final URL. Its id is a hash of the URL, so a URL of any length can be looked up.
CREATE TABLE crawlerd.document (
    id uuid PRIMARY KEY,
    url text NOT NULL,
    content_hash text COLLATE "C" NOT NULL,
    size bigint NOT NULL,
    fetched_at timestamptz NOT NULL,
    -- The other fields of crawlerd.site.Document, links included.
    fields json NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX document_by_content ON crawlerd.document (content_hash);
DO $$ BEGIN
    ALTER TABLE crawlerd.document ALTER fields SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

-- The bytes as they came, compressed with zlib.
CREATE TABLE crawlerd.document_body (
    id uuid PRIMARY KEY,
    expires_at timestamptz NOT NULL,
    body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, toast.autovacuum_vacuum_scale_factor = 0.05, toast_tuple_target = 8160);
ALTER TABLE crawlerd.document_body ALTER body SET STORAGE EXTERNAL;
CREATE INDEX document_body_by_expiry ON crawlerd.document_body (expires_at);

CREATE TABLE crawlerd.robots (
    origin text COLLATE "C" PRIMARY KEY,
    body bytea NOT NULL,
    failure text NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX robots_by_expiry ON crawlerd.robots (expires_at);

-- Whoever changes a run's counters or frontier holds this row's lock, which is what makes budgets exact.
CREATE TABLE crawlerd.crawl_run (
    id text COLLATE "C" PRIMARY KEY,
    -- `library` runs are only recorded here; their own process works on them.
    kind text NOT NULL CHECK (kind IN ('crawl', 'fetch', 'library')),
    state text NOT NULL CHECK (state IN ('running', 'paused', 'finished')),
    stopped_by text NOT NULL DEFAULT '',
    plan json,
    -- The user's headers and cookies. They are erased when the run ends.
    credentials json,
    first_seed text NOT NULL,
    seeds integer NOT NULL,
    tally json NOT NULL,
    -- Frontier rows that are not done.
    open bigint NOT NULL DEFAULT 0,
    started_at timestamptz NOT NULL DEFAULT now(),
    paused_at timestamptz,
    deadline timestamptz,
    finished_at timestamptz,
    CONSTRAINT finished_runs_keep_no_secrets CHECK (state <> 'finished' OR credentials IS NULL)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX crawl_run_running ON crawlerd.crawl_run (id) WHERE state = 'running';
CREATE INDEX crawl_run_by_start ON crawlerd.crawl_run (started_at, id);

-- Kept only for runs with a budget for each host.
CREATE TABLE crawlerd.crawl_host (
    run_id text COLLATE "C" REFERENCES crawlerd.crawl_run ON DELETE CASCADE,
    host text COLLATE "C",
    pages bigint NOT NULL,
    failures bigint NOT NULL,
    PRIMARY KEY (run_id, host)
);

-- Every URL that a run has accepted. The primary key is what keeps it from being fetched twice.
CREATE TABLE crawlerd.frontier (
    run_id text COLLATE "C" NOT NULL,
    key uuid NOT NULL,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    site text COLLATE "C" NOT NULL,
    url text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('page', 'sitemap', 'seen')),
    depth integer NOT NULL,
    priority integer NOT NULL,
    source_hint text NOT NULL,
    anchor text NOT NULL,
    enqueued_at timestamptz NOT NULL DEFAULT now(),
    ready_at timestamptz NOT NULL DEFAULT now(),
    -- It has its slot in the run's budget, which a retry reuses.
    started boolean NOT NULL DEFAULT false,
    -- Claimed by a visit. The site's lease covers it.
    in_flight boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,
    deaths integer NOT NULL DEFAULT 0,
    progress text,
    done boolean NOT NULL,
    -- A page's place among the run's finished ones. It rises in commit order, so a reader misses none.
    place bigint,
    outcome text,
    document_id uuid,
    -- JSON: what is known of this fetch beyond the stored document.
    report text,
    PRIMARY KEY (run_id, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX frontier_next ON crawlerd.frontier (site, run_id, started DESC, priority DESC, seq) WHERE NOT done;
CREATE INDEX frontier_finished ON crawlerd.frontier (run_id, place) WHERE place IS NOT NULL;
