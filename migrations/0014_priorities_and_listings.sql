-- Gives jobs a priority, moves listings and refusals out of `catalog`, and stores a target's own limits.

ALTER TABLE crawlerd.job ADD priority smallint NOT NULL DEFAULT 1 CHECK (priority BETWEEN 0 AND 2);
ALTER TABLE crawlerd.job DROP CONSTRAINT job_pkey, ADD PRIMARY KEY (key, kind);
DROP INDEX crawlerd.job_by_due, crawlerd.job_by_lane;
CREATE INDEX job_by_due ON crawlerd.job (kind, priority, due_at) WITH (deduplicate_items = off)
    WHERE state = 'queued' AND token IS NULL;
CREATE INDEX job_by_lane ON crawlerd.job (kind, priority, lane, due_at) WITH (deduplicate_items = off)
    WHERE state = 'queued' AND token IS NULL;

CREATE TABLE crawlerd.listing (
    catalog uuid,
    index_id uuid,
    refusal text,
    refusal_code text,
    refused_hash text,
    refused_version bigint,
    PRIMARY KEY (catalog, index_id),
    CONSTRAINT refusal_has_a_code CHECK ((refusal IS NULL) = (refusal_code IS NULL))
) WITH (autovacuum_vacuum_scale_factor = 0.05);

INSERT INTO crawlerd.listing
SELECT id, listed.index_id, refused.*
FROM crawlerd.catalog
CROSS JOIN LATERAL (SELECT DISTINCT unnest(listed_in) AS index_id) AS listed
LEFT JOIN LATERAL (
    SELECT refusal, refusal_code, refused_hash, refused_version
    WHERE refused_in = listed.index_id AND refusal IS NOT NULL AND refusal_code IS NOT NULL
) AS refused ON true;
CREATE INDEX listing_by_index ON crawlerd.listing (index_id);
CREATE INDEX listing_refused ON crawlerd.listing (catalog) WHERE refusal_code IS NOT NULL;

INSERT INTO crawlerd.job (kind, key, owner, priority, state, due_at, park_count, parked_at, abandoned_at)
SELECT 'recheck', id::text, node_id, 2, CASE WHEN refusal_abandoned_at IS NULL THEN 'parked' ELSE 'abandoned' END,
       now(), refusal_park_count, refusal_parked_at, refusal_abandoned_at
FROM crawlerd.catalog WHERE refusal_code IS NOT NULL AND refusal_parks;

DROP INDEX crawlerd.catalog_failing;
ALTER TABLE crawlerd.catalog
    DROP listed_in, DROP refusal, DROP refusal_code, DROP refused_in, DROP refusal_parks, DROP refused_hash,
    DROP refused_version, DROP refusal_park_count, DROP refusal_parked_at, DROP refusal_abandoned_at;
CREATE INDEX catalog_failing ON crawlerd.catalog (node_id, catalog_id) WHERE error_code IS NOT NULL;

ALTER TABLE crawlerd.target ADD paused_until timestamptz, ADD refused_bytes integer;

ALTER TABLE crawlerd.node DROP steady_since;
ALTER TABLE crawlerd.node RENAME wish TO config;
