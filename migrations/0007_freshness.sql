-- How fresh each index and catalog is.
ALTER TABLE crawlerd.catalog_index
    -- The last poll that reached the index and met no fault.
    ADD succeeded_at timestamptz,
    -- The last poll that was given the whole index, and no 304.
    ADD downloaded_at timestamptz NOT NULL DEFAULT now(),
    -- The first of the polls in a row that could not read it.
    ADD unreadable_since timestamptz,
    -- Unreadable for longer than maxStaleSeconds.
    ADD stale boolean NOT NULL DEFAULT false,
    -- `crawlerd retry` waits for its next poll.
    ADD retried boolean NOT NULL DEFAULT false;
UPDATE crawlerd.catalog_index SET succeeded_at = polled_at WHERE error IS NULL;
CREATE INDEX catalog_index_unreadable ON crawlerd.catalog_index (id) WHERE unreadable_since IS NOT NULL OR stale;

ALTER TABLE crawlerd.catalog
    -- It means something only while the entry is not synced, or a newer one is refused.
    ADD behind_since timestamptz NOT NULL DEFAULT now(),
    -- The rest mean something only while there is a refusal. A refused entry has no job to count its parks.
    ADD refused_hash text,
    ADD refused_version bigint,
    ADD refusal_park_count integer NOT NULL DEFAULT 1,
    ADD refusal_parked_at timestamptz NOT NULL DEFAULT now(),
    ADD refusal_abandoned_at timestamptz;

-- The fault of each subscriber whose record could not be followed in whole.
ALTER TABLE crawlerd.network ADD record_errors jsonb NOT NULL DEFAULT '{}';
