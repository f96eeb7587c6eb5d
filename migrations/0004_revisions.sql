-- Catalogs as revisions, deliveries for each target, and the journal. Older releases cannot use the result.

-- Bytes by their SHA-256. A blob stays while a record holds it, and until keep_until in any case.
CREATE TABLE crawlerd.blob (
    hash bytea PRIMARY KEY,
    holds integer NOT NULL CHECK (holds >= 0),
    keep_until timestamptz NOT NULL,
    -- Whether `content` is the bytes compressed with zlib, or the bytes themselves.
    packed boolean NOT NULL,
    content bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, toast_tuple_target = 8160);
ALTER TABLE crawlerd.blob ALTER content SET STORAGE EXTERNAL;
CREATE INDEX blob_unheld ON crawlerd.blob (keep_until) WHERE holds = 0;

-- One verified state of a catalog. Rows are appended and pruned, never changed.
CREATE TABLE crawlerd.revision (
    catalog uuid,
    number integer,
    seen_at timestamptz NOT NULL DEFAULT now(),
    -- The catalog's `resets` when the entry was accepted. Versions compare only within one epoch.
    epoch integer NOT NULL,
    entry text NOT NULL,
    -- The entry's key as the registry gave it; NULL if the entry was accepted before keys were archived.
    key_record text,
    version bigint NOT NULL,
    -- The content is the fold of the first chain_length files of this chain.
    chain integer NOT NULL,
    chain_length integer NOT NULL,
    chain_bytes bigint NOT NULL,
    -- The snapshot that starts the chain. Its version is NULL if it is a copy that was not kept as signed.
    snapshot_version bigint,
    snapshot_bytes bigint NOT NULL,
    -- The keys that signed those files.
    key_ids text[] NOT NULL,
    inner_id text NOT NULL,
    provider_id text,
    size bigint NOT NULL,
    -- JSON: the ids whose MERGE leads here from the revision before; NULL if no MERGE does.
    edits text,
    PRIMARY KEY (catalog, number)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- A snapshot and the changes after it. A chain has the number of the revision that began it, and later
-- revisions only add to its end. Each row holds its blob.
CREATE TABLE crawlerd.chain_file (
    catalog uuid,
    chain integer,
    place integer,
    -- A `copy` is a folded catalog, compressed with zlib, as schema 3 kept it. The others are signed files.
    role text NOT NULL CHECK (role IN ('baseline', 'latest', 'change', 'copy')),
    blob bytea NOT NULL,
    url text NOT NULL,
    key_record text,
    PRIMARY KEY (catalog, chain, place),
    CONSTRAINT a_chain_starts_with_its_only_snapshot CHECK ((place = 0) = (role <> 'change'))
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- The content of a large catalog once more, item by item, so that an edit reads and writes only its own rows.
-- It can always be built again from the chain.
CREATE TABLE crawlerd.item_set (
    catalog uuid PRIMARY KEY,
    chain integer NOT NULL,
    chain_length integer NOT NULL,
    -- JSON: the catalog with empty lists.
    frame text NOT NULL,
    -- Whether any offer names a resource, and whether any names one that the catalog lacks.
    names_resources boolean NOT NULL,
    names_outsiders boolean NOT NULL
) WITH (fillfactor = 70);

CREATE TABLE crawlerd.item (
    catalog uuid,
    key uuid,
    is_offer boolean NOT NULL,
    body text NOT NULL,
    -- The keys of the resources that an offer names, or of the offers that name a resource.
    links uuid[] NOT NULL,
    PRIMARY KEY (catalog, key)
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.05);

-- Every Discovery service that was ever configured, by a hash of its push URL.
CREATE TABLE crawlerd.target (
    id integer PRIMARY KEY,
    -- NULL for the first one, until a worker or a pass says which it is.
    hash uuid UNIQUE,
    in_force boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX target_one_in_force ON crawlerd.target (in_force) WHERE in_force;
INSERT INTO crawlerd.target VALUES (1, NULL, true);

-- What one target holds under one id. crawlerd.catalog.rules.delivery has the table of transitions.
CREATE TABLE crawlerd.delivery (
    id text COLLATE "C",
    target integer,
    catalog uuid NOT NULL,
    state text NOT NULL CHECK (state IN ('empty', 'delivered', 'sending', 'unfinished', 'in_doubt')),
    -- What Discovery last acknowledged: a presentation as JSON, and the revision if that is known.
    acked text,
    acked_revision integer,
    acked_at timestamptz,
    -- What is under way. A wipe has neither a presentation nor a revision.
    pending_method text CHECK (pending_method IN ('full', 'merge', 'flag', 'wipe')),
    pending text,
    pending_revision integer,
    -- Names the requests of the pending push, so that a retry knows whether it may go on from parts_acked.
    pending_plan uuid,
    parts integer,
    parts_acked integer,
    -- The @types that Discovery's search index may hold; NULL if they are not known.
    types text[],
    -- JSON: what is known of content that crawlerd has no revision of, such as the Go crawler's.
    inherited text,
    -- A request of unknown outcome may land until then, so then the delivery falls into doubt.
    confirm_at timestamptz,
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

-- What happened, in order. Rows are appended and pruned, never changed.
CREATE TABLE crawlerd.journal (
    id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT now(),
    node_id text COLLATE "C" NOT NULL,
    catalog_id text COLLATE "C" NOT NULL,
    kind text NOT NULL CHECK (kind IN ('revision', 'push', 'fault', 'audit', 'act')),
    -- For a push or a fault: pushed, wiped, unchanged (nothing had to be sent), failed or skipped.
    outcome text,
    revision integer,
    entry_version bigint,
    -- Set when an acknowledgement changed what buyers see: the catalog's state from then on.
    shown text,
    error text,
    -- JSON, by kind: see crawlerd.catalog.rules.journal.
    detail text
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX journal_by_catalog ON crawlerd.journal (node_id, catalog_id, at, id);
CREATE INDEX journal_by_time ON crawlerd.journal (at, id);
-- Lets pruning ask whether a revision was shown inside the window without reading the window.
CREATE INDEX journal_by_shown ON crawlerd.journal (node_id, catalog_id, revision) WHERE shown IS NOT NULL;

-- How far each kind of pruning has read the journal, so that it never reads again what must stay.
CREATE TABLE crawlerd.prune_mark (
    name text PRIMARY KEY,
    at timestamptz NOT NULL,
    id bigint NOT NULL
);

ALTER TABLE crawlerd.catalog
    ADD key_record text,
    -- The newest revision, and the last one that any target acknowledged.
    ADD revision integer,
    ADD acked_revision integer,
    -- The newest revision's, or else the one that the Go crawler pushed.
    ADD provider_id text COLLATE "C",
    -- `crawlerd reset` raises resets. The next entry is then taken whatever its versions, and sets entry_epoch.
    ADD resets integer NOT NULL DEFAULT 0,
    ADD entry_epoch integer NOT NULL DEFAULT 0,
    -- The id whose holder keeps this catalog out.
    ADD wanted_id text COLLATE "C",
    -- After a restore from a backup: whether an index has shown the entry again. NULL once that entry is pushed.
    ADD restored text CHECK (restored IN ('unread', 'read'));
CREATE INDEX catalog_by_wanted_id ON crawlerd.catalog (wanted_id) WHERE wanted_id IS NOT NULL;

-- Every node keeps reading the scope in force, to compare it with its own.
CREATE INDEX catalog_index_static ON crawlerd.catalog_index (id) WHERE static;

ALTER TABLE crawlerd.node
    -- JSON: the target and the scope in this worker's configuration.
    ADD wish text,
    -- Since when it has reported without a gap.
    ADD steady_since timestamptz NOT NULL DEFAULT now();

-- The provider is the second field of the envelope. Postgres cannot look into JSON that holds U+0000.
UPDATE crawlerd.catalog SET provider_id = (
    SELECT envelope::json -> 1 ->> 'id' FROM crawlerd.claim
    WHERE claim.catalog = catalog.id AND strpos(envelope, E'\\u0000') = 0 ORDER BY presentation IS NULL LIMIT 1)
WHERE id IN (SELECT catalog FROM crawlerd.claim WHERE envelope IS NOT NULL);
UPDATE crawlerd.catalog SET provider_id = NULL WHERE octet_length(provider_id) NOT BETWEEN 1 AND 2000;

-- Each copy becomes its catalog's first revision. A copy of version -1 was reset.
INSERT INTO crawlerd.blob
SELECT sha256(content), count(*) OVER (PARTITION BY sha256(content)), now(), false, content
FROM crawlerd.catalog_copy ON CONFLICT DO NOTHING;

INSERT INTO crawlerd.chain_file SELECT catalog, 1, 0, 'copy', sha256(content), '', NULL FROM crawlerd.catalog_copy;

INSERT INTO crawlerd.revision
    (catalog, number, seen_at, epoch, entry, version, chain, chain_length, chain_bytes, snapshot_bytes, key_ids,
     inner_id, provider_id, size)
SELECT catalog, 1, coalesce(updated_at, now()), least(version, 0), copy.entry, greatest(version, 0), 1, 1, size, size,
       key_ids, inner_id, provider_id, size
FROM crawlerd.catalog_copy AS copy JOIN crawlerd.catalog ON catalog.id = copy.catalog;

-- A claim named a revision only while Discovery was known to hold it. `onix-N-M` named the Go crawler's versions.
INSERT INTO crawlerd.delivery (id, target, catalog, state, acked, acked_revision, acked_at, types, inherited, confirm_at)
SELECT claim.id, 1, claim.catalog,
       CASE WHEN pushing OR confirm_at <= now() THEN 'in_doubt'
            WHEN presentation IS NULL THEN 'empty'
            WHEN claim.revision = copy.revision OR claim.revision LIKE 'onix-%' THEN 'delivered'
            ELSE 'in_doubt' END,
       presentation,
       CASE WHEN presentation IS NOT NULL AND claim.revision = copy.revision THEN 1 END,
       CASE WHEN presentation IS NOT NULL THEN coalesce(updated_at, now()) END,
       CASE WHEN '(imported)' <> ALL (types) THEN types END,
       CASE WHEN presentation IS NOT NULL AND claim.revision IS DISTINCT FROM coalesce(copy.revision, '') THEN
           '{"envelope":' || envelope || ',"versions":'
           || coalesce('[' || replace(substring(claim.revision FROM '^onix-(.*)'), '-', ',') || ']', 'null') || '}'
       END,
       CASE WHEN pushing THEN now() + interval '1 minute' WHEN NOT confirm_queued OR confirm_at > now() THEN confirm_at END
FROM crawlerd.claim
JOIN crawlerd.catalog ON catalog.id = claim.catalog
LEFT JOIN crawlerd.catalog_copy AS copy ON copy.catalog = claim.catalog
WHERE envelope IS NOT NULL;

UPDATE crawlerd.catalog SET
    revision = 1,
    acked_revision = (
        SELECT max(delivery.acked_revision) FROM crawlerd.claim JOIN crawlerd.delivery USING (id)
        WHERE claim.catalog = catalog.id)
WHERE id IN (SELECT catalog FROM crawlerd.revision);

UPDATE crawlerd.catalog SET wanted_id = CASE
    WHEN error LIKE '%…). %' THEN catalog_id ELSE coalesce(substring(error FROM '\(found (.*)\)\. '), catalog_id) END
WHERE error_code = 'id_conflict';

-- An imported catalog has versions, but no entry until an index shows one.
UPDATE crawlerd.catalog SET entry = NULL, entry_hash = NULL, key_id = NULL WHERE key_id = '';

INSERT INTO crawlerd.journal (at, node_id, catalog_id, kind, outcome, entry_version, error)
SELECT at, node_id, catalog_id, CASE WHEN outcome IN ('pushed', 'wiped') THEN 'push' ELSE 'fault' END, outcome,
       event.entry_version, event.error
FROM crawlerd.sync_event AS event JOIN crawlerd.catalog ON catalog.id = event.catalog ORDER BY at;

-- The archive begins with what each catalog's last sync left behind.
INSERT INTO crawlerd.journal (at, node_id, catalog_id, kind, revision, entry_version, shown, detail)
SELECT seen_at, node_id, catalog_id, 'revision', 1, CASE WHEN revision.entry = catalog.entry THEN entry_version END,
       CASE WHEN acked_revision = 1 AND state IN ('live', 'paused', 'hidden') THEN state END, '{"converted":true}'
FROM crawlerd.revision JOIN crawlerd.catalog ON catalog.id = revision.catalog;

DROP TABLE crawlerd.catalog_copy, crawlerd.sync_event;

-- A claim is now only the right to use an id, on every target.
ALTER TABLE crawlerd.claim
    DROP envelope, DROP types, DROP presentation, DROP revision, DROP pushing, DROP confirm_at, DROP confirm_queued;
