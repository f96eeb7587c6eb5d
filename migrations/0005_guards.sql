-- What keeps sellers from harming each other, and a slip from emptying the market.

-- What a push leaves in Discovery that other catalogs can meet. Each push adds a row before it is sent, and an
-- acknowledged FULL or wipe deletes the older ones. Names are 64-bit hashes (crawlerd.catalog.rules.harm).
CREATE TABLE crawlerd.footprint (
    id text COLLATE "C",
    push uuid,
    node_id text COLLATE "C" NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    provider_id text COLLATE "C",
    -- Provider-wide offers: none, sent, or withheld because the provider's id is another node's.
    wide_offers text NOT NULL DEFAULT 'none' CHECK (wide_offers IN ('none', 'sent', 'withheld')),
    is_master boolean NOT NULL DEFAULT false,
    resources bigint[] NOT NULL DEFAULT '{}',
    -- Kept for masters only.
    offers bigint[] NOT NULL DEFAULT '{}',
    -- The resources outside the catalog that its offers would name if they could.
    outsiders bigint[] NOT NULL DEFAULT '{}',
    -- What was left out of the signed content, in words.
    held_back text,
    PRIMARY KEY (id, push)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX footprint_by_provider ON crawlerd.footprint (provider_id, node_id);
CREATE INDEX footprint_with_wide_offers ON crawlerd.footprint (provider_id) WHERE wide_offers = 'sent';
CREATE INDEX footprint_of_masters ON crawlerd.footprint (id) WHERE is_master;
CREATE INDEX footprint_of_dependents ON crawlerd.footprint (id) WHERE outsiders <> '{}';

-- The node whose provider-wide offers may show under a provider's id.
CREATE TABLE crawlerd.provider (
    id text COLLATE "C" PRIMARY KEY,
    node_id text COLLATE "C" NOT NULL
);

-- An offer that one catalog has put on another's resources. Only a FULL of the host takes it off again.
-- The primary key keeps two dependents from rewriting each other's offer.
CREATE TABLE crawlerd.link (
    host text COLLATE "C",
    offer bigint,
    dependent text COLLATE "C" NOT NULL,
    -- A hash of the offer as it was acknowledged; NULL until then.
    version bigint,
    PRIMARY KEY (host, offer)
);
CREATE INDEX link_by_dependent ON crawlerd.link (dependent);

-- A hiding or a wipe that nobody signed or ordered. The row goes when the catalog comes back.
CREATE TABLE crawlerd.takedown (
    catalog uuid PRIMARY KEY,
    cause text NOT NULL,
    due_at timestamptz NOT NULL DEFAULT now(),
    -- The brake lets it go ahead (`allowed`), or has it wait until `crawlerd approve` does (`approved`).
    state text NOT NULL CHECK (state IN ('allowed', 'waiting', 'approved'))
);
CREATE INDEX takedown_by_time ON crawlerd.takedown (due_at);

-- No longer in the configuration, but in the scope until every network that is has been listed.
ALTER TABLE crawlerd.network ADD leaving boolean NOT NULL DEFAULT false;

-- A block names a catalog, a provider, or with neither the whole node. Only the operator sees its note.
ALTER TABLE crawlerd.block
    ADD provider_id text COLLATE "C" NOT NULL DEFAULT '',
    ADD note text NOT NULL DEFAULT '',
    DROP CONSTRAINT block_pkey,
    ADD PRIMARY KEY (node_id, catalog_id, provider_id),
    ADD CONSTRAINT a_block_names_one_thing CHECK (catalog_id = '' OR provider_id = '');

-- Of what was pushed before, only the provider is known. It goes to the node that has been quiet the longest.
INSERT INTO crawlerd.footprint (id, push, node_id, at, provider_id)
SELECT claim.id, catalog.id, claim.node_id, coalesce(updated_at, now()), provider_id
FROM crawlerd.claim JOIN crawlerd.catalog ON catalog.id = claim.catalog
WHERE held AND provider_id IS NOT NULL AND EXISTS (
    SELECT FROM crawlerd.delivery WHERE delivery.id = claim.id AND acked IS NOT NULL);

INSERT INTO crawlerd.provider
SELECT DISTINCT ON (provider_id) provider_id, node_id FROM crawlerd.footprint
ORDER BY provider_id, split_part(provider_id, '/', 1) = node_id DESC, at, node_id;

-- The leader walks these in batches, to warn of masters that are absent.
CREATE INDEX catalog_with_masters ON crawlerd.catalog (id) WHERE masters <> '{}';
