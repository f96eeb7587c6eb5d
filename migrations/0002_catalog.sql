-- Publishers' catalog ids are stored through crawlerd.db.sql.to_column, because they may hold NUL.
-- Ids of type uuid are hashes of what they name (crawlerd.ids.fingerprint).

-- The configured networks are the scope. The others were named by a trigger.
CREATE TABLE crawlerd.network (
    id text COLLATE "C" PRIMARY KEY,
    configured boolean NOT NULL DEFAULT false,
    next_list_at timestamptz NOT NULL DEFAULT now(),
    tried_at timestamptz,
    -- The last whole listing. Only then does a subscriber's absence from `member` mean anything.
    listed_at timestamptz,
    error text,
    -- Moves a second ahead with each triggered listing; see trigger.sql.
    trigger_clock timestamptz NOT NULL DEFAULT to_timestamp(0)
);

CREATE TABLE crawlerd.member (
    network text COLLATE "C" REFERENCES crawlerd.network ON DELETE CASCADE,
    subscriber text COLLATE "C",
    PRIMARY KEY (network, subscriber)
);

CREATE TABLE crawlerd.catalog_index (
    id uuid PRIMARY KEY,
    url text NOT NULL,
    static boolean NOT NULL DEFAULT false,
    -- Whose share of threads its polls use.
    owner text NOT NULL,
    -- The nodeId inside it, once that was accepted.
    node_id text COLLATE "C",
    etag text,
    last_modified text,
    -- Rises whenever those two are cleared, so that a poll under way does not write them back.
    clearings integer NOT NULL DEFAULT 0,
    -- The publisher's keys as the last poll saw them, to notice a change behind a 304.
    standings json NOT NULL DEFAULT '{}',
    next_poll_at timestamptz NOT NULL,
    polled_at timestamptz,
    error text,
    -- About entries without a usable id. Unlike `error`, it outlasts a 304.
    entry_error text
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX catalog_index_by_due ON crawlerd.catalog_index (next_poll_at);

-- Every subscriber that lists an index, since a rival may list it first.
CREATE TABLE crawlerd.lister (
    index_id uuid REFERENCES crawlerd.catalog_index ON DELETE CASCADE,
    network text COLLATE "C" REFERENCES crawlerd.network ON DELETE CASCADE,
    subscriber text COLLATE "C",
    PRIMARY KEY (index_id, network, subscriber)
);
CREATE INDEX lister_by_network ON crawlerd.lister (network);

-- The keys that stored entries and copies depend on. Signatures are checked against the registry, not this.
CREATE TABLE crawlerd.signing_key (
    node_id text COLLATE "C",
    key_id text COLLATE "C",
    revoked boolean NOT NULL,
    memberships text[],
    url text NOT NULL,
    added_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (node_id, key_id)
);

-- Keyed by node, so that a stranger's tombstone or high version never touches the rightful node's row.
CREATE TABLE crawlerd.catalog (
    id uuid PRIMARY KEY,
    node_id text COLLATE "C" NOT NULL,
    catalog_id text COLLATE "C" NOT NULL,
    index_id uuid NOT NULL,
    listed_in uuid[] NOT NULL,
    missing_since timestamptz,
    -- Missing for longer than hideMissingAfterSeconds.
    lapsed boolean NOT NULL DEFAULT false,

    -- The newest verified entry, and what queries need of it.
    entry text,
    entry_hash uuid,
    entry_version bigint,
    key_id text,
    tombstone boolean NOT NULL DEFAULT false,
    network_ids text[] NOT NULL DEFAULT '{}',
    masters text[] NOT NULL DEFAULT '{}',
    entry_synced boolean NOT NULL DEFAULT false,

    -- Why a poll refused the entry that an index now shows. It never displaces the verified one.
    refusal text,
    refusal_code text,
    refused_in uuid,
    refusal_parks boolean NOT NULL DEFAULT false,

    -- The cursor: NULL until Discovery has acknowledged a sync or a retirement is complete.
    synced_version bigint,
    -- The content version that the Go crawler had pushed. It guards against a rollback until there is a copy.
    imported_version bigint,
    state text NOT NULL DEFAULT 'new' CHECK (state IN ('new', 'live', 'paused', 'hidden', 'withdrawn', 'retired')),
    error text,
    error_code text,
    updated_at timestamptz,
    UNIQUE (node_id, catalog_id)
) WITH (fillfactor = 60, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX catalog_by_index ON crawlerd.catalog (index_id);
CREATE INDEX catalog_missing ON crawlerd.catalog (missing_since) WHERE missing_since IS NOT NULL AND NOT lapsed;
CREATE INDEX catalog_failing ON crawlerd.catalog (node_id, catalog_id)
    WHERE error_code IS NOT NULL OR refusal_code IS NOT NULL;

-- The verified content, compressed. A retry, a pause or a resync needs nothing from the publisher.
CREATE TABLE crawlerd.catalog_copy (
    catalog uuid PRIMARY KEY,
    revision text NOT NULL,
    version bigint NOT NULL,
    entry text NOT NULL,
    key_ids text[] NOT NULL,
    inner_id text NOT NULL,
    size bigint NOT NULL,
    content bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, toast_tuple_target = 8160);
ALTER TABLE crawlerd.catalog_copy ALTER content SET STORAGE EXTERNAL;

-- Who may use an id, and what Discovery was last told under it. The primary key is the ownership rule:
-- two nodes that race for an id cannot both get the row.
CREATE TABLE crawlerd.claim (
    id text COLLATE "C" PRIMARY KEY,
    catalog uuid NOT NULL,
    node_id text COLLATE "C" NOT NULL,
    -- False after an acknowledged wipe. The row stays, for a confirming wipe that may still be due.
    held boolean NOT NULL,
    -- NULL if no push under this id was ever started.
    envelope text,
    -- The @types that Discovery's search index may hold.
    types text[] NOT NULL DEFAULT '{}',
    presentation text,
    -- The revision of the copy that Discovery acknowledged in whole; NULL if that is not known.
    revision text,
    pushing boolean NOT NULL DEFAULT false,
    confirm_at timestamptz,
    confirm_queued boolean NOT NULL DEFAULT false
) WITH (fillfactor = 60, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX claim_by_catalog ON crawlerd.claim (catalog);
CREATE INDEX claim_by_confirm ON crawlerd.claim (confirm_at) WHERE confirm_at IS NOT NULL AND NOT confirm_queued;

-- An empty catalog_id blocks the whole node.
CREATE TABLE crawlerd.block (
    node_id text COLLATE "C",
    catalog_id text COLLATE "C",
    reason text NOT NULL,
    -- Wiped instead of hidden, which frees its ids for others.
    wipes boolean NOT NULL DEFAULT false,
    blocked_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (node_id, catalog_id)
);

CREATE TABLE crawlerd.feedback (
    id uuid PRIMARY KEY,
    node_id text COLLATE "C" NOT NULL,
    catalog_id text COLLATE "C" NOT NULL,
    code text NOT NULL,
    message text NOT NULL,
    url text NOT NULL,
    expected text NOT NULL,
    found text NOT NULL,
    count bigint NOT NULL DEFAULT 1,
    first_at timestamptz NOT NULL DEFAULT now(),
    last_at timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX feedback_by_node ON crawlerd.feedback (node_id, last_at, id);

CREATE TABLE crawlerd.sync_event (
    catalog uuid NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    outcome text NOT NULL,
    entry_version bigint,
    error text
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX sync_event_by_catalog ON crawlerd.sync_event (catalog, at);
CREATE INDEX sync_event_by_time ON crawlerd.sync_event (at);

CREATE TABLE crawlerd.trigger_run (
    id uuid PRIMARY KEY,
    networks text[] NOT NULL,
    networks_hash uuid NOT NULL,
    unlisted text[] NOT NULL,
    errors jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    finished_at timestamptz,
    counts json
);
-- Triggers coalesce: at most one run for the same networks waits to start.
CREATE UNIQUE INDEX trigger_run_one_pending ON crawlerd.trigger_run (networks_hash) WHERE started_at IS NULL;
CREATE INDEX trigger_run_open ON crawlerd.trigger_run (created_at) WHERE finished_at IS NULL;
