-- One row for each piece of work. The primary key keeps anything from being worked on twice at once.
CREATE TABLE crawlerd.job (
    kind text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    -- The publisher or site whose share of a fetcher's threads the job uses.
    owner text COLLATE "C" NOT NULL,
    -- Jobs that were running at two deaths in a row share the suspects' lane, which is one job wide.
    lane text COLLATE "C" NOT NULL GENERATED ALWAYS AS (CASE WHEN deaths >= 2 THEN '!' ELSE '=' || owner END) STORED,
    state text NOT NULL DEFAULT 'queued' CHECK (state IN ('queued', 'parked', 'abandoned')),
    due_at timestamptz NOT NULL,
    enqueued_at timestamptz NOT NULL DEFAULT now(),
    tried_at timestamptz,
    token bigint,
    holder text,
    leased_until timestamptz,
    -- Work arrived during the lease; it is due at due_at, whatever becomes of the lease.
    again boolean NOT NULL DEFAULT false,
    -- The last lease ended without a settle, so what its holder did last is not known.
    interrupted boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,
    deaths integer NOT NULL DEFAULT 0,
    park_count integer NOT NULL DEFAULT 0,
    parked_at timestamptz,
    abandoned_at timestamptz,
    -- Kept for the job's next holder; the queue does not read it.
    memo json,
    memo_at timestamptz,
    PRIMARY KEY (kind, key),
    CONSTRAINT lease_is_whole CHECK (num_nulls(token, holder, leased_until) IN (0, 3)),
    CONSTRAINT only_queued_jobs_are_leased CHECK (token IS NULL OR state = 'queued')
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_cost_delay = 0);
CREATE SEQUENCE crawlerd.lease_token CACHE 64;
-- Jobs share due times, and a scan can retire a merged index entry only once all its rows are dead.
CREATE INDEX job_by_due ON crawlerd.job (kind, due_at) WITH (deduplicate_items = off)
    WHERE state = 'queued' AND token IS NULL;
CREATE INDEX job_by_lane ON crawlerd.job (kind, lane, due_at) WITH (deduplicate_items = off)
    WHERE state = 'queued' AND token IS NULL;
CREATE INDEX job_by_expiry ON crawlerd.job (leased_until) WITH (deduplicate_items = off) WHERE token IS NOT NULL;
CREATE INDEX job_by_park ON crawlerd.job (parked_at) WHERE state = 'parked';

-- When each of the leader's chores last ran, so that a restart or a new leader keeps the rhythm.
CREATE TABLE crawlerd.chore (
    name text PRIMARY KEY,
    ran_at timestamptz NOT NULL
);

-- Nodes report here for the console and the metrics. No node's work depends on another's row.
CREATE TABLE crawlerd.node (
    id text PRIMARY KEY,
    host text NOT NULL,
    version text NOT NULL,
    fetchers integer NOT NULL,
    leads text[] NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now()
);
