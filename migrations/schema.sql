-- Today's whole schema, by feature. A new database and a dry run are built from this file, and an older database is
-- upgraded by the numbered migrations. tests/db/test_schema.py holds the two equal, so change both together.
--
-- Most uuid columns are hashes of what they name (crawlerd.ids.fingerprint). Publishers' ids may hold NUL, so they
-- are stored through crawlerd.db.sql.to_column. JSON that may hold U+0000 is stored as text or json, never as jsonb.
-- Tables with many updates or deletes are vacuumed early, and a low fillfactor keeps an updated row in its page.


-- THE QUEUE AND THE NODES

-- The migrations that were applied. A node refuses to start if one of them is newer than its own.
CREATE TABLE crawlerd.migration (
    version integer PRIMARY KEY,
    -- New rows have false, which makes release 1.1.0 refuse the schema. Later releases do not read the column.
    compatible boolean NOT NULL,
    applied_by text NOT NULL,
    applied_at timestamptz DEFAULT now()
);

-- One row for each piece of work. The primary key keeps two workers from doing the same work at once.
CREATE TABLE crawlerd.job (
    kind text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    -- The publisher or site whose share of a fetcher's threads the job uses.
    owner text COLLATE "C" NOT NULL,
    -- Each owner has a lane. Jobs whose worker died twice in a row share the lane '!', and run in a process of their own.
    lane text COLLATE "C" NOT NULL GENERATED ALWAYS AS (CASE WHEN deaths >= 2 THEN '!' ELSE '=' || owner END) STORED,
    state text NOT NULL DEFAULT 'queued' CHECK (state IN ('queued', 'parked', 'abandoned')),
    due_at timestamptz NOT NULL,
    enqueued_at timestamptz NOT NULL DEFAULT now(),
    tried_at timestamptz,
    -- The lease. Every write of the job's result checks the token.
    token bigint,
    holder text,
    leased_until timestamptz,
    -- More work arrived during the lease, so the job runs again at due_at however the lease ends.
    again boolean NOT NULL DEFAULT false,
    -- The last lease ended with no result, so its holder's last action is not known.
    interrupted boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,
    -- How many times in a row a worker died while it ran the job.
    deaths integer NOT NULL DEFAULT 0,
    park_count integer NOT NULL DEFAULT 0,
    parked_at timestamptz,
    abandoned_at timestamptz,
    -- State that the job passes to its next holder. The queue does not read it.
    memo json,
    memo_at timestamptz,
    -- 0 takes something off sale, 1 is a fresh edit or a trigger, and 2 is bulk work.
    priority smallint NOT NULL DEFAULT 1 CHECK (priority BETWEEN 0 AND 2),
    -- With `kind` first, a planner that takes the table for empty would read all jobs of a kind to find a few keys.
    PRIMARY KEY (key, kind),
    CONSTRAINT lease_is_whole CHECK (num_nulls(token, holder, leased_until) IN (0, 3)),
    CONSTRAINT only_queued_jobs_are_leased CHECK (token IS NULL OR state = 'queued')
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_cost_delay = 0);
CREATE SEQUENCE crawlerd.lease_token CACHE 64;
-- Many jobs have the same time. A scan can mark a deduplicated index entry as dead only when all its rows are dead,
-- so deduplication would leave every lease reading finished jobs.
CREATE INDEX job_by_due ON crawlerd.job (kind, priority, due_at) WITH (deduplicate_items = off)
    WHERE state = 'queued' AND token IS NULL;
-- The condition is spelled differently, so that Postgres cannot look for a lane by reading all of job_by_due.
CREATE INDEX job_by_lane ON crawlerd.job (kind, priority, lane, due_at) WITH (deduplicate_items = off)
    WHERE CASE WHEN token IS NULL THEN state END = 'queued';
CREATE INDEX job_by_expiry ON crawlerd.job (leased_until) WITH (deduplicate_items = off) WHERE token IS NOT NULL;
CREATE INDEX job_by_park ON crawlerd.job (parked_at) WHERE state = 'parked';

-- When each of the leader's periodic tasks last ran, so that a restart or a new leader keeps the schedule.
CREATE TABLE crawlerd.chore (
    name text PRIMARY KEY,
    ran_at timestamptz NOT NULL
);

-- Each running node's heartbeat and configuration. In the catalog tables, `node_id` means a publisher instead.
CREATE TABLE crawlerd.node (
    id text PRIMARY KEY,
    host text NOT NULL,
    version text NOT NULL,
    fetchers integer NOT NULL,
    -- The duties, `catalog` and `web`, for which this node is the leader.
    leads text[] NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    -- JSON: the Discovery service and the scope in this worker's configuration.
    config text
);


-- The last archiveSeconds, historySeconds and webRetention that a configuration named.
CREATE TABLE crawlerd.retention (
    name text PRIMARY KEY,
    seconds float8 NOT NULL
);

-- The key that nodes without apiKey use.
CREATE TABLE crawlerd.operator_key (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    key text NOT NULL DEFAULT replace(gen_random_uuid()::text || gen_random_uuid()::text, '-', '')
);
INSERT INTO crawlerd.operator_key DEFAULT VALUES;

-- Console sessions that were signed out. Their cookies are signed, so they would otherwise work until they expire.
CREATE TABLE crawlerd.ended_session (
    id text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);


-- BLOBS: CATALOG FILES AND WEB BODIES

-- Bytes under their SHA-256. A blob is deleted when no record holds it and keep_until has passed.
CREATE TABLE crawlerd.blob (
    hash bytea PRIMARY KEY,
    -- How many rows of chain_file, and captures of datasets, refer to the blob.
    holds integer NOT NULL CHECK (holds >= 0),
    keep_until timestamptz NOT NULL,
    -- The bytes, compressed with zlib. NULL if they are only in a bucket or a folder.
    content bytea,
    -- The object in a bucket or a folder. It stays readable when webBodyStore changes. A row has both an object and
    -- `content` if the same bytes were later stored in Postgres.
    location text,
    name text COLLATE "C",
    size integer,
    CONSTRAINT object_is_whole CHECK (num_nulls(location, name, size) IN (0, 3)),
    CONSTRAINT blob_is_somewhere CHECK (content IS NOT NULL OR name IS NOT NULL)
) WITH (autovacuum_vacuum_scale_factor = 0.05, toast_tuple_target = 8160);
-- The content is compressed already, so Postgres must not try again.
ALTER TABLE crawlerd.blob ALTER content SET STORAGE EXTERNAL;
CREATE INDEX blob_unheld ON crawlerd.blob (keep_until) WHERE holds = 0;

-- Objects that no blob names: uploads that are not committed yet, and the objects of deleted blobs.
-- An object is listed here before its first byte is sent, so every object is in this table or in `blob`.
CREATE TABLE crawlerd.loose_object (
    name text COLLATE "C" PRIMARY KEY,
    location text COLLATE "C" NOT NULL,
    delete_at timestamptz NOT NULL,
    -- Deleting the object may have begun, so it can no longer become a blob.
    condemned boolean NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
CREATE INDEX loose_object_by_due ON crawlerd.loose_object (location, delete_at);


-- CATALOGS: LISTING NETWORKS AND POLLING INDEXES

-- The networks in the configuration, and others that the operator has triggered.
CREATE TABLE crawlerd.network (
    id text COLLATE "C" PRIMARY KEY,
    configured boolean NOT NULL DEFAULT false,
    next_list_at timestamptz NOT NULL DEFAULT now(),
    tried_at timestamptz,
    -- The last complete listing. Before the first, a subscriber's absence from `member` means nothing.
    listed_at timestamptz,
    error text,
    -- The rate limit of triggers: each triggered listing moves this time one second ahead.
    trigger_clock timestamptz NOT NULL DEFAULT to_timestamp(0),
    -- The network has left the configuration. It stays in the scope until every configured network has been listed.
    leaving boolean NOT NULL DEFAULT false,
    -- The error of each subscriber whose registry record could not be followed completely.
    record_errors jsonb NOT NULL DEFAULT '{}',
    -- The operator has admitted the sellers of this network, although it is not configured.
    approved boolean NOT NULL DEFAULT false
);

-- The subscribers that the registry lists in each network.
CREATE TABLE crawlerd.member (
    network text COLLATE "C" REFERENCES crawlerd.network ON DELETE CASCADE,
    subscriber text COLLATE "C",
    PRIMARY KEY (network, subscriber)
);

-- Each publisher's index of catalogs, and the state of polling it.
CREATE TABLE crawlerd.catalog_index (
    id uuid PRIMARY KEY,
    url text NOT NULL,
    -- The URL is in staticIndexUrls.
    static boolean NOT NULL DEFAULT false,
    -- The owner of its poll jobs.
    owner text NOT NULL,
    -- The nodeId inside the index, once a poll has accepted it.
    node_id text COLLATE "C",
    etag text,
    last_modified text,
    -- Rises whenever etag and last_modified are cleared, so that a running poll does not write them back.
    clearings integer NOT NULL DEFAULT 0,
    -- The state of the publisher's keys at the last poll, to notice a change although the host answers 304.
    standings json NOT NULL DEFAULT '{}',
    next_poll_at timestamptz NOT NULL,
    polled_at timestamptz,
    error text,
    -- The error about entries without a usable id. Unlike `error`, it is kept after a 304.
    entry_error text,
    -- The last poll that reached the index and had no error.
    succeeded_at timestamptz,
    -- The last poll that downloaded the whole index, and got no 304.
    downloaded_at timestamptz NOT NULL DEFAULT now(),
    -- The first of the consecutive polls that could not read the index.
    unreadable_since timestamptz,
    -- The index has been unreadable for longer than maxStaleSeconds.
    stale boolean NOT NULL DEFAULT false,
    -- `crawlerd retry` has asked for a poll, which has not happened yet.
    retried boolean NOT NULL DEFAULT false,
    -- A poll asks the registry again about keys that it cached before this time. A stranger's trigger leaves it alone.
    keys_wanted_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX catalog_index_by_due ON crawlerd.catalog_index (next_poll_at);
-- Every node regularly reads the stored scope, to compare it with its own configuration.
CREATE INDEX catalog_index_static ON crawlerd.catalog_index (id) WHERE static;
CREATE INDEX catalog_index_static_by_node ON crawlerd.catalog_index (node_id) WHERE static;
CREATE INDEX catalog_index_unreadable ON crawlerd.catalog_index (id) WHERE unreadable_since IS NOT NULL OR stale;

-- Every subscriber whose record lists an index. All are kept, since the first to list it may not be its publisher.
CREATE TABLE crawlerd.lister (
    index_id uuid REFERENCES crawlerd.catalog_index ON DELETE CASCADE,
    network text COLLATE "C" REFERENCES crawlerd.network ON DELETE CASCADE,
    subscriber text COLLATE "C",
    PRIMARY KEY (index_id, network, subscriber)
);
CREATE INDEX lister_by_network ON crawlerd.lister (network);
CREATE INDEX lister_by_subscriber ON crawlerd.lister (subscriber);

-- The keys that signed stored entries and files. Signatures are checked against the registry, not against this table.
CREATE TABLE crawlerd.signing_key (
    node_id text COLLATE "C",
    -- The key's name, which other tables use too. It is the registry's id, with a suffix if other bytes had the id first.
    key_id text COLLATE "C",
    -- The registry says that the key is revoked or suspended, or two polls in a row have missed it.
    revoked boolean NOT NULL,
    memberships text[],
    url text NOT NULL,
    added_at timestamptz NOT NULL DEFAULT now(),
    -- At the last poll the registry had no such key, or had other bytes under its id.
    is_missing boolean NOT NULL DEFAULT false,
    -- In base64. NULL until the first poll if release 1.0.0 stored the row.
    public_key text,
    PRIMARY KEY (node_id, key_id)
);

-- The progress of each trigger, which is an HTTP request to crawl some networks or one seller now.
CREATE TABLE crawlerd.trigger_run (
    id uuid PRIMARY KEY,
    networks text[] NOT NULL,
    networks_hash uuid NOT NULL,
    -- The networks that the run has yet to list.
    unlisted text[] NOT NULL,
    errors jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    finished_at timestamptz,
    counts json,
    -- A trigger of one seller lists no network, and polls these indexes.
    subscriber text,
    indexes uuid[] NOT NULL DEFAULT '{}',
    -- A caller with the operator's key has started or joined the run.
    has_key boolean NOT NULL DEFAULT false
);
-- At most one run for the same networks waits to start, and further triggers join that run.
CREATE UNIQUE INDEX trigger_run_one_pending ON crawlerd.trigger_run (networks_hash) WHERE started_at IS NULL;
CREATE INDEX trigger_run_open ON crawlerd.trigger_run (created_at) WHERE finished_at IS NULL;

-- The rate limit of each seller's triggers. Only sellers with an index get a row.
CREATE TABLE crawlerd.seller_trigger (
    subscriber text COLLATE "C" PRIMARY KEY,
    -- Each trigger moves this time one second ahead. The row is pruned once the time has passed.
    clock timestamptz NOT NULL
);


-- CATALOGS: THE STATE OF EACH CATALOG

-- One row for each publisher and catalog id, so one publisher's entry can never change another publisher's row.
CREATE TABLE crawlerd.catalog (
    id uuid PRIMARY KEY,
    node_id text COLLATE "C" NOT NULL,
    catalog_id text COLLATE "C" NOT NULL,
    -- The index that supplied the entry.
    index_id uuid NOT NULL,
    -- Since when no index has listed the catalog.
    missing_since timestamptz,
    -- The catalog has been missing for longer than hideMissingAfterSeconds.
    lapsed boolean NOT NULL DEFAULT false,

    -- The newest verified entry, and the fields of it that queries need.
    entry text,
    entry_hash uuid,
    entry_version bigint,
    key_id text,
    tombstone boolean NOT NULL DEFAULT false,
    network_ids text[] NOT NULL DEFAULT '{}',
    masters text[] NOT NULL DEFAULT '{}',
    entry_synced boolean NOT NULL DEFAULT false,

    -- NULL until Discovery has acknowledged a sync or a retirement is complete.
    synced_version bigint,
    -- The content version that ONIX's Go crawler had pushed. It prevents a rollback until there is a revision.
    imported_version bigint,
    state text NOT NULL DEFAULT 'new' CHECK (state IN ('new', 'live', 'paused', 'hidden', 'withdrawn', 'retired')),
    error text,
    error_code text,
    updated_at timestamptz,

    -- The entry's key as the registry gave it.
    key_record text,
    -- The newest revision, and the last revision that any target acknowledged.
    revision integer,
    acked_revision integer,
    -- The provider of the newest revision, or else the provider that the Go crawler pushed.
    provider_id text COLLATE "C",
    -- `crawlerd reset` raises `resets`. The next entry is then accepted whatever its versions, and sets entry_epoch.
    resets integer NOT NULL DEFAULT 0,
    entry_epoch integer NOT NULL DEFAULT 0,
    -- The id that this catalog waits for, because another catalog has claimed it.
    wanted_id text COLLATE "C",
    -- After a restore from a backup: whether an index has shown the entry again. NULL once that entry is pushed.
    restored text CHECK (restored IN ('unread', 'read')),
    -- Since when Discovery is behind. Read it only while the entry is not synced, or a newer entry is refused.
    behind_since timestamptz NOT NULL DEFAULT now(),
    -- The last entryVersion that each earlier key signed. If the entry's own key is revoked, these are the ones to beat.
    versions_by_key json,
    -- The trigger, or else the last poll, before the oldest edit that Discovery lacks.
    edited_after timestamptz,
    -- For the last 20 edits, the seconds from edited_after to Discovery's acknowledgement.
    lags real[] NOT NULL DEFAULT '{}',
    UNIQUE (node_id, catalog_id)
) WITH (fillfactor = 60, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX catalog_by_index ON crawlerd.catalog (index_id);
CREATE INDEX catalog_by_wanted_id ON crawlerd.catalog (wanted_id) WHERE wanted_id IS NOT NULL;
CREATE INDEX catalog_missing ON crawlerd.catalog (missing_since) WHERE missing_since IS NOT NULL AND NOT lapsed;
CREATE INDEX catalog_failing ON crawlerd.catalog (node_id, catalog_id) WHERE error_code IS NOT NULL;
-- The leader reads these catalogs in batches, to warn of master catalogs that Discovery lacks.
CREATE INDEX catalog_with_masters ON crawlerd.catalog (id) WHERE masters <> '{}';

-- An index that lists a catalog now.
CREATE TABLE crawlerd.listing (
    catalog uuid,
    index_id uuid,
    -- Why a poll refused the entry that this index shows. A refused entry never replaces the verified entry.
    -- If the same entry may pass later, the catalog also has a parked job of the kind `recheck`.
    refusal text,
    refusal_code text,
    refused_hash text,
    refused_version bigint,
    PRIMARY KEY (catalog, index_id),
    CONSTRAINT refusal_has_a_code CHECK ((refusal IS NULL) = (refusal_code IS NULL))
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX listing_by_index ON crawlerd.listing (index_id);
CREATE INDEX listing_refused ON crawlerd.listing (catalog) WHERE refusal_code IS NOT NULL;

-- The refusals and warnings that a publisher can read. A repeat raises `count`.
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
    last_at timestamptz NOT NULL DEFAULT now(),
    -- When a later poll or sync no longer found it.
    resolved_at timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX feedback_by_node ON crawlerd.feedback (node_id, last_at, id);
CREATE INDEX feedback_unresolved ON crawlerd.feedback (node_id, catalog_id) WHERE resolved_at IS NULL;

-- An operator's block of a catalog, of a provider, or of the whole publisher if both ids are empty.
CREATE TABLE crawlerd.block (
    node_id text COLLATE "C",
    catalog_id text COLLATE "C",
    reason text NOT NULL,
    -- The catalogs are wiped instead of hidden, which frees their ids for others.
    wipes boolean NOT NULL DEFAULT false,
    blocked_at timestamptz NOT NULL DEFAULT now(),
    provider_id text COLLATE "C" NOT NULL DEFAULT '',
    -- Only the operator sees the note.
    note text NOT NULL DEFAULT '',
    PRIMARY KEY (node_id, catalog_id, provider_id),
    CONSTRAINT a_block_names_one_thing CHECK (catalog_id = '' OR provider_id = '')
);

-- A hiding or a wipe that no publisher signed and no operator ordered. The row is deleted if the catalog comes back.
CREATE TABLE crawlerd.takedown (
    catalog uuid PRIMARY KEY,
    cause text NOT NULL,
    due_at timestamptz NOT NULL DEFAULT now(),
    -- A takedown within maxTakedownPercent is `allowed`. Others are `waiting` until `crawlerd approve` is run.
    state text NOT NULL CHECK (state IN ('allowed', 'waiting', 'approved'))
);
CREATE INDEX takedown_by_time ON crawlerd.takedown (due_at);


-- CATALOGS: CONTENT AND THE ARCHIVE

-- One verified state of a catalog. Rows are inserted and pruned, never updated.
CREATE TABLE crawlerd.revision (
    catalog uuid,
    number integer,
    seen_at timestamptz NOT NULL DEFAULT now(),
    -- The catalog's `resets` when the entry was accepted. Versions can be compared only within one epoch.
    epoch integer NOT NULL,
    entry text NOT NULL,
    -- The entry's key as the registry gave it. NULL if release 1.0.0 accepted the entry.
    key_record text,
    version bigint NOT NULL,
    -- Applying the first chain_length files of this chain, in order, gives the content.
    chain integer NOT NULL,
    chain_length integer NOT NULL,
    chain_bytes bigint NOT NULL,
    -- The snapshot that starts the chain. Its version is NULL if the snapshot has the role `copy`.
    snapshot_version bigint,
    snapshot_bytes bigint NOT NULL,
    -- The keys that signed the chain's files.
    key_ids text[] NOT NULL,
    -- The id inside the catalog's files, which is the id that Discovery uses.
    inner_id text NOT NULL,
    provider_id text,
    size bigint NOT NULL,
    -- JSON: the ids of the items that a MERGE from the previous revision must carry. NULL if a FULL is needed.
    edits text,
    -- If these are set, `entry` lacks its changes. They are the rows of this list in `listed_change`, from the first to
    -- the last place of each pair in change_runs. The list had change_count rows after this revision.
    change_list integer,
    change_count integer,
    change_runs integer[],
    PRIMARY KEY (catalog, number)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- The items of entries' long lists of changes, each stored once. A list has the number of the revision that began it.
CREATE TABLE crawlerd.listed_change (
    catalog uuid,
    list integer,
    place integer,
    text text NOT NULL,
    PRIMARY KEY (catalog, list, place)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- The files of each chain: a snapshot, and the changes after it. A chain has the number of the revision that began
-- it, and later revisions only add to its end. Each row holds its blob.
CREATE TABLE crawlerd.chain_file (
    catalog uuid,
    chain integer,
    place integer,
    -- A `copy` is a whole catalog as release 1.0.0 stored it, with no signature. The other roles are signed files.
    role text NOT NULL CHECK (role IN ('baseline', 'latest', 'change', 'copy')),
    blob bytea NOT NULL,
    url text NOT NULL,
    key_record text,
    PRIMARY KEY (catalog, chain, place),
    CONSTRAINT a_chain_starts_with_its_only_snapshot CHECK ((place = 0) = (role <> 'change'))
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- Marks a large catalog whose content is also stored in `item`, so that an edit reads and writes only its own rows.
-- Both tables can always be built again from the chain.
CREATE TABLE crawlerd.item_set (
    catalog uuid PRIMARY KEY,
    chain integer NOT NULL,
    chain_length integer NOT NULL,
    -- JSON: the catalog with empty lists of resources and offers.
    frame text NOT NULL,
    -- Whether any offer names a resource, and whether any offer names a resource that the catalog lacks.
    names_resources boolean NOT NULL,
    names_outsiders boolean NOT NULL
) WITH (fillfactor = 70);

-- One resource or offer of a large catalog.
CREATE TABLE crawlerd.item (
    catalog uuid,
    key uuid,
    is_offer boolean NOT NULL,
    body text NOT NULL,
    -- The keys of the resources that an offer names, or of the offers that name a resource.
    links uuid[] NOT NULL,
    PRIMARY KEY (catalog, key)
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.05);

-- What happened, in order. Rows are inserted and pruned, never updated.
CREATE TABLE crawlerd.journal (
    id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT now(),
    node_id text COLLATE "C" NOT NULL,
    catalog_id text COLLATE "C" NOT NULL,
    -- An `act` is an operator's command.
    kind text NOT NULL CHECK (kind IN ('revision', 'push', 'fault', 'audit', 'act')),
    -- For a push or a fault: pushed, wiped, unchanged (nothing had to be sent), failed or skipped.
    outcome text,
    revision integer,
    entry_version bigint,
    -- Set when an acknowledgement changed what buyers see: the catalog's state from then on.
    shown text,
    error text,
    -- JSON, whose fields depend on the kind. See crawlerd.catalog.archive.journal_events.
    detail text,
    -- The row is a push or a copy of release 1.0.0, so the archive lacks the catalog's earlier states.
    before_archive boolean NOT NULL DEFAULT false,
    PRIMARY KEY (at, id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX journal_by_catalog ON crawlerd.journal (node_id, catalog_id, at, id);
-- Pruning finds out here whether buyers saw a revision within the retention, without reading that whole period.
CREATE INDEX journal_by_shown ON crawlerd.journal (node_id, catalog_id, revision) WHERE shown IS NOT NULL;

-- How far each kind of pruning has read the journal, so that it never reads the rows that must stay a second time.
CREATE TABLE crawlerd.prune_mark (
    name text PRIMARY KEY,
    at timestamptz NOT NULL,
    id bigint NOT NULL
);


-- CATALOGS: PUSHING TO DISCOVERY

-- Every Discovery service that was ever configured. Pushes go to the target that is in force.
CREATE TABLE crawlerd.target (
    id integer PRIMARY KEY,
    -- A hash of the push URL. It is NULL in the first row until a worker or `crawlerd sync` has run.
    hash uuid UNIQUE,
    in_force boolean NOT NULL DEFAULT false,
    -- The end of the latest Retry-After. No fetcher pushes before then.
    paused_until timestamptz,
    -- The size of the smallest request that got a 413. Later pushes are split into smaller parts.
    refused_bytes integer,
    -- crawlerd's database was restored, so the target may hold catalogs that no row knows of.
    may_hold_unknown boolean NOT NULL DEFAULT false,
    -- An audit has shown that the target discards a catalog that breaks the schema.
    validates boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX target_one_in_force ON crawlerd.target (in_force) WHERE in_force;
INSERT INTO crawlerd.target VALUES (1, NULL, true);

-- Which catalog may use an id in Discovery, on every target. The primary key lets only one publisher win a race.
CREATE TABLE crawlerd.claim (
    id text COLLATE "C" PRIMARY KEY,
    catalog uuid NOT NULL,
    node_id text COLLATE "C" NOT NULL,
    -- False after an acknowledged wipe. The row stays, because the wipe may have to be sent again.
    held boolean NOT NULL
) WITH (fillfactor = 60, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX claim_by_catalog ON crawlerd.claim (catalog);

-- What one target holds under one id. crawlerd.catalog.push.delivery has the table of transitions.
CREATE TABLE crawlerd.delivery (
    id text COLLATE "C",
    target integer,
    catalog uuid NOT NULL,
    state text NOT NULL CHECK (state IN ('empty', 'delivered', 'sending', 'unfinished', 'in_doubt')),
    -- What Discovery last acknowledged: a presentation, and the revision if that is known. A presentation is a JSON
    -- object with the parts of a push that do not come from the catalog's files, such as its networks.
    acked text,
    acked_revision integer,
    acked_at timestamptz,
    -- The push that is under way. A wipe has neither a presentation nor a revision.
    pending_method text CHECK (pending_method IN ('full', 'merge', 'flag', 'wipe')),
    pending text,
    pending_revision integer,
    -- A hash of the pending push's requests. A retry with the same hash continues after parts_acked.
    pending_plan uuid,
    parts integer,
    parts_acked integer,
    -- The @types that Discovery's search index may hold. NULL if they are not known.
    types text[],
    -- JSON: what is known of content that crawlerd has no revision of, such as content that the Go crawler pushed.
    inherited text,
    -- A request that got no answer may still take effect until this time. The state then becomes `in_doubt`.
    confirm_at timestamptz,
    -- A delivery that was never audited is due for it counting from here, however often it is pushed.
    first_acked_at timestamptz,
    -- When the first request of the latest push was about to be sent, put off by its long pauses, and when the last one ended.
    began_at timestamptz,
    sent_at timestamptz,
    -- A FULL leaves buyers with less until its other parts, and its dependents' offers, have followed. So the next waits.
    next_full_at timestamptz,
    PRIMARY KEY (id, target),
    CONSTRAINT empty_holds_nothing CHECK (state <> 'empty' OR acked IS NULL),
    CONSTRAINT delivered_was_acknowledged CHECK (state <> 'delivered' OR acked IS NOT NULL),
    CONSTRAINT revisions_have_presentations CHECK (
        (acked_revision IS NULL OR acked IS NOT NULL) AND (pending_revision IS NULL OR pending IS NOT NULL)),
    CONSTRAINT pending_only_while_under_way CHECK (
        num_nulls(pending_method, parts, parts_acked) = CASE WHEN state IN ('sending', 'unfinished') THEN 0 ELSE 3 END),
    CONSTRAINT only_a_wipe_presents_nothing CHECK ((pending IS NULL) = (coalesce(pending_method, 'wipe') = 'wipe')),
    CONSTRAINT a_pending_push_has_parts_left CHECK (parts_acked >= 0 AND parts_acked < parts)
) WITH (fillfactor = 60, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX delivery_by_catalog ON crawlerd.delivery (catalog);
CREATE INDEX delivery_by_confirm ON crawlerd.delivery (confirm_at) WHERE confirm_at IS NOT NULL;

-- The ids that a push has put into Discovery and that other catalogs could collide with. Each push adds a row before
-- it is sent, and an acknowledged FULL or wipe deletes the older rows. The arrays hold 64-bit hashes of the ids.
CREATE TABLE crawlerd.footprint (
    id text COLLATE "C",
    push uuid,
    node_id text COLLATE "C" NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    provider_id text COLLATE "C",
    -- Offers for a whole provider are `withheld` if the provider's id belongs to another publisher.
    wide_offers text NOT NULL DEFAULT 'none' CHECK (wide_offers IN ('none', 'sent', 'withheld')),
    is_master boolean NOT NULL DEFAULT false,
    resources bigint[] NOT NULL DEFAULT '{}',
    -- All the offers of a master catalog, and the provider-wide offers of any other.
    offers bigint[] NOT NULL DEFAULT '{}',
    -- The resources outside the catalog that its signed offers name.
    outsiders bigint[] NOT NULL DEFAULT '{}',
    -- A description of the signed content that was left out of the push.
    held_back text,
    -- One request could not rewrite all of the rows, so no MERGE may hide them.
    is_large boolean NOT NULL DEFAULT false,
    -- Which items the push left out: those that fail searches, or also those that break the schema.
    left_out text NOT NULL DEFAULT 'nothing' CHECK (left_out IN ('nothing', 'harmful', 'invalid')),
    PRIMARY KEY (id, push)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX footprint_by_provider ON crawlerd.footprint (provider_id, node_id);
CREATE INDEX footprint_with_wide_offers ON crawlerd.footprint (provider_id) WHERE wide_offers = 'sent';
CREATE INDEX footprint_of_masters ON crawlerd.footprint (id) WHERE is_master;
CREATE INDEX footprint_of_dependents ON crawlerd.footprint (id) WHERE outsiders <> '{}';

-- For each provider id, the only publisher that may make offers for that whole provider.
CREATE TABLE crawlerd.provider (
    id text COLLATE "C" PRIMARY KEY,
    node_id text COLLATE "C" NOT NULL
);

-- An offer that the catalog `dependent` has put on resources of the catalog `host`. Only a FULL of the host removes
-- the offer from Discovery. The primary key keeps two dependents from overwriting each other's offer.
CREATE TABLE crawlerd.link (
    host text COLLATE "C",
    offer bigint,
    dependent text COLLATE "C" NOT NULL,
    -- A hash of the offer as Discovery acknowledged it. NULL until then.
    version bigint,
    -- Hashes of its keys' paths and its resource ids. Discovery patches an offer, so only losing one needs the host's FULL.
    paths bigint[],
    PRIMARY KEY (host, offer)
);
CREATE INDEX link_by_dependent ON crawlerd.link (dependent);

-- The one row through which all fetchers share maxPushesPerSecond.
CREATE TABLE crawlerd.push_pace (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- The latest time that a fetcher has reserved for a request, and the interval between requests that it used.
    last_turn timestamptz NOT NULL,
    gap interval NOT NULL
);

-- The result of each delivery's last audit. It stands until the next audit.
CREATE TABLE crawlerd.audit (
    id text COLLATE "C",
    target integer,
    acked_at timestamptz NOT NULL,
    revision integer,
    audited_at timestamptz NOT NULL DEFAULT now(),
    result text NOT NULL CHECK (result IN ('equal', 'unseen', 'lost', 'stale', 'short', 'stray', 'on_sale')),
    detail text NOT NULL,
    -- How many times in a row this revision was pushed again for the same finding.
    repairs integer NOT NULL,
    -- The message for the operator, while Discovery differs from what it acknowledged.
    error text,
    -- An audit has found this revision equal, so Discovery is able to store it.
    was_stored boolean NOT NULL DEFAULT false,
    PRIMARY KEY (id, target),
    CONSTRAINT only_damage_is_an_error CHECK ((error IS NULL) = (result IN ('equal', 'unseen')))
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX audit_with_error ON crawlerd.audit (id) WHERE error IS NOT NULL;


-- WEB CRAWLS: RUNS

-- A named series of runs, each of which is compared with the runs before it.
CREATE TABLE crawlerd.dataset (
    name text COLLATE "C" PRIMARY KEY,
    -- How long its older runs are kept. NULL means historySeconds.
    keep_seconds float8,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- The dataset is no longer shown, and its pages are being deleted.
    deleted boolean NOT NULL DEFAULT false,
    -- Its schedule: how often it is crawled, with which options, and when next.
    every_seconds float8,
    plan json,
    next_run_at timestamptz,
    -- When a run last ended that was not partial and held no removals.
    succeeded_at timestamptz
);

-- One crawl. A transaction that changes the run's counts or its frontier locks this row, which makes budgets exact.
CREATE TABLE crawlerd.crawl_run (
    id text COLLATE "C" PRIMARY KEY,
    -- Workers ignore a `library` run, because the program that started it does the crawling.
    kind text NOT NULL CHECK (kind IN ('crawl', 'fetch', 'library')),
    state text NOT NULL CHECK (state IN ('running', 'paused', 'finished')),
    stopped_by text NOT NULL DEFAULT '',
    -- The run's options.
    plan json,
    -- The user's headers and cookies. They are erased when the run ends.
    credentials json,
    first_seed text NOT NULL,
    seeds integer NOT NULL,
    -- The run's counts of pages, bytes and failures.
    tally json NOT NULL,
    -- How many of the run's frontier rows are not done.
    open bigint NOT NULL DEFAULT 0,
    started_at timestamptz NOT NULL DEFAULT now(),
    paused_at timestamptz,
    deadline timestamptz,
    finished_at timestamptz,
    dataset text COLLATE "C" REFERENCES crawlerd.dataset,
    -- A hash of the options that say where the run starts and how far it goes.
    shape uuid,
    -- Rises whenever the plan is changed, so that workers read the plan again.
    edition integer NOT NULL DEFAULT 0,
    had_credentials boolean NOT NULL DEFAULT false,
    -- The run cannot be resumed, and its frontier rows are deleted.
    frontier_pruned boolean NOT NULL DEFAULT false,
    -- The run is no longer shown, and its rows are being deleted.
    deleted boolean NOT NULL DEFAULT false,
    -- A command started the run, and moves its dataset once the output is written.
    by_command boolean NOT NULL DEFAULT false,
    -- `bad_link` has the result of the run's link check.
    links_stored boolean NOT NULL DEFAULT false,
    -- The name of the API key that started the run, or else the user or the schedule.
    started_by text NOT NULL DEFAULT '',
    CONSTRAINT finished_runs_keep_no_secrets CHECK (state <> 'finished' OR credentials IS NULL)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX crawl_run_running ON crawlerd.crawl_run (id) WHERE state = 'running';
CREATE INDEX crawl_run_by_start ON crawlerd.crawl_run (started_at, id);
CREATE INDEX crawl_run_by_dataset ON crawlerd.crawl_run (dataset, started_at) WHERE dataset IS NOT NULL;

-- A run's counts for each host. Only runs with a budget for each host have rows.
CREATE TABLE crawlerd.crawl_host (
    run_id text COLLATE "C" REFERENCES crawlerd.crawl_run ON DELETE CASCADE,
    host text COLLATE "C",
    pages bigint NOT NULL,
    failures bigint NOT NULL,
    PRIMARY KEY (run_id, host)
);

-- Every URL that a run has accepted. The primary key keeps the run from fetching a URL twice.
CREATE TABLE crawlerd.frontier (
    run_id text COLLATE "C" NOT NULL,
    key uuid NOT NULL,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    site text COLLATE "C" NOT NULL,
    url text NOT NULL,
    -- Why the URL is fetched. A `seen` URL is not fetched: its row only keeps it from being queued.
    kind text NOT NULL CHECK (kind IN ('page', 'sitemap', 'requisite', 'check', 'seen')),
    depth integer NOT NULL,
    priority integer NOT NULL,
    source_hint text NOT NULL,
    anchor text NOT NULL,
    enqueued_at timestamptz NOT NULL DEFAULT now(),
    -- Claiming the URL sets this in the future. A visit sets 'infinity', since its site's lease expires instead.
    ready_at timestamptz NOT NULL DEFAULT now(),
    -- The URL has been counted against the run's budget, so a retry is not counted again.
    started boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,
    deaths integer NOT NULL DEFAULT 0,
    -- JSON: the redirects and retries so far of a fetch that was postponed.
    progress text,
    done boolean NOT NULL,
    PRIMARY KEY (run_id, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX frontier_next ON crawlerd.frontier (site, run_id, started DESC, priority DESC, seq) WHERE NOT done;

-- The cookies that a site has set during a run. Only the holder of the site's lease uses the row.
CREATE TABLE crawlerd.cookie_jar (
    run_id text COLLATE "C" REFERENCES crawlerd.crawl_run ON DELETE CASCADE,
    site text COLLATE "C",
    cookies text NOT NULL,
    PRIMARY KEY (run_id, site)
);

-- However a run ends, its cookies are deleted in the same transaction.
CREATE FUNCTION crawlerd.erase_cookies() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM crawlerd.cookie_jar WHERE run_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER finished_runs_keep_no_cookies AFTER UPDATE OF state ON crawlerd.crawl_run
FOR EACH ROW WHEN (NEW.state = 'finished' AND OLD.state <> 'finished') EXECUTE FUNCTION crawlerd.erase_cookies();

-- The robots.txt of each origin, or the reason why it could not be fetched. All runs and nodes share these rows.
CREATE TABLE crawlerd.robots (
    origin text COLLATE "C" PRIMARY KEY,
    body bytea NOT NULL,
    failure text NOT NULL,
    expires_at timestamptz NOT NULL,
    -- A hash of the agent, timeout and allowed hosts of the runs that a refusal or a failure holds for. Else empty.
    asker text NOT NULL DEFAULT ''
);
CREATE INDEX robots_by_expiry ON crawlerd.robots (expires_at);


-- WEB CRAWLS: RESULTS AND PAGES

-- The outcome of each URL of a run. Rows are never updated, and are deleted with their run.
CREATE TABLE crawlerd.result (
    run_id text COLLATE "C",
    -- It rises in commit order, so a reader that pages through the results misses none.
    place bigint,
    -- The URL's key in the frontier, and the key of its capture.
    key uuid NOT NULL,
    kind text NOT NULL,
    requested_url text NOT NULL,
    -- The URL after redirects, and the id of that URL.
    url text NOT NULL,
    document_id uuid NOT NULL,
    depth integer NOT NULL,
    source_hint text NOT NULL,
    anchor text NOT NULL,
    attempts integer NOT NULL,
    -- `unreached` is a page that the run removes from its dataset.
    outcome text NOT NULL CHECK (outcome IN ('fetched', 'not_modified', 'filtered', 'skipped', 'failed', 'unreached')),
    -- Set if the result is one of the run's documents.
    change text CHECK (change IN ('new', 'changed', 'unchanged', 'removed')),
    size bigint NOT NULL,
    -- The page may still exist, although the run did not get it.
    inconclusive boolean NOT NULL,
    -- JSON: the details of the fetch, if the result has no capture.
    report text,
    PRIMARY KEY (run_id, place)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
-- The run's id is joined to the other value, so that a lookup fits no other index. Postgres takes a run that it has no
-- statistics of for one row, and would otherwise read the whole run through any index that starts with run_id.
CREATE INDEX result_by_key ON crawlerd.result ((run_id || key::text));
CREATE INDEX result_by_document ON crawlerd.result ((run_id || document_id::text));

-- A document as it was fetched. A row stays while its run does, or a dataset's page or a `document` points at it.
-- What a program saves through PostgresStore has an empty run_id.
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
    -- The run with whose capture this page was compared to give the result's `change`.
    compared_run text COLLATE "C",
    -- For a file that the browser loaded while rendering: the key of the rendered page. Such a file has no result.
    loaded_by uuid,
    PRIMARY KEY (run_id, key)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX capture_by_page ON crawlerd.capture (run_id, loaded_by) WHERE loaded_by IS NOT NULL;

-- Points at each final URL's last capture that was made without credentials. webMetadataRetention prunes the rows.
CREATE TABLE crawlerd.document (
    -- A hash of the URL, so that a URL of any length can be looked up.
    id uuid PRIMARY KEY,
    url text NOT NULL,
    content_hash text COLLATE "C" NOT NULL,
    -- When the body expires for readers of this row. Each 304 puts that off.
    body_until timestamptz,
    run_id text COLLATE "C" NOT NULL,
    capture_key uuid NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX document_by_content ON crawlerd.document (content_hash);

-- A dataset's pages. Each points at its last capture, which stays for as long as that.
CREATE TABLE crawlerd.dataset_page (
    dataset text COLLATE "C" REFERENCES crawlerd.dataset,
    id uuid,
    url text NOT NULL,
    -- The frontier key of the URL that led to the page.
    key uuid NOT NULL,
    -- The `shape` of each run that has reached the page.
    shapes uuid[] NOT NULL,
    kind text NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    capture_key uuid NOT NULL,
    -- The whole runs in a row that found no link to the page.
    misses integer NOT NULL DEFAULT 0,
    PRIMARY KEY (dataset, id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX dataset_page_by_capture ON crawlerd.dataset_page (run_id, capture_key);

-- Each step in which a dataset took a run's results. A run that goes on, or whose removals are allowed, has several.
CREATE TABLE crawlerd.dataset_move (
    dataset text COLLATE "C" REFERENCES crawlerd.dataset ON DELETE CASCADE,
    number bigint GENERATED ALWAYS AS IDENTITY,
    run_id text COLLATE "C" NOT NULL,
    run_started_at timestamptz NOT NULL,
    after_place bigint NOT NULL,
    last_place bigint NOT NULL,
    PRIMARY KEY (dataset, number)
);

-- The links that an ended run found broken or could not check, with the broken ones first.
CREATE TABLE crawlerd.bad_link (
    run_id text COLLATE "C" REFERENCES crawlerd.crawl_run ON DELETE CASCADE,
    place bigint,
    is_broken boolean NOT NULL,
    -- JSON: a crawlerd.site.BadLink.
    link text NOT NULL,
    PRIMARY KEY (run_id, place)
);

-- lz4 is faster than the default compression, but some builds of Postgres lack it.
DO $$ BEGIN
    ALTER TABLE crawlerd.capture ALTER fields SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;
