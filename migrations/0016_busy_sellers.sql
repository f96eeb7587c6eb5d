-- Stores what audits, spaced pushes and long lists of changes need for sellers who edit all day.

ALTER TABLE crawlerd.delivery
    ADD first_acked_at timestamptz, ADD began_at timestamptz, ADD sent_at timestamptz, ADD next_full_at timestamptz;
UPDATE crawlerd.delivery SET first_acked_at = acked_at;

ALTER TABLE crawlerd.audit ADD was_stored boolean NOT NULL DEFAULT false;
UPDATE crawlerd.audit SET was_stored = true WHERE result = 'equal';

ALTER TABLE crawlerd.link ADD paths bigint[];

-- The expanded size of earlier pushes is not known, so any catalog that needed several requests by default counts.
ALTER TABLE crawlerd.footprint ADD is_large boolean NOT NULL DEFAULT false;
UPDATE crawlerd.footprint SET is_large = true WHERE id IN (
    SELECT id FROM crawlerd.delivery JOIN crawlerd.revision ON (revision.catalog, number) = (delivery.catalog, acked_revision)
    WHERE size > 10485760);

ALTER TABLE crawlerd.revision ADD change_list integer, ADD change_count integer, ADD change_runs integer[];
CREATE TABLE crawlerd.listed_change (
    catalog uuid,
    list integer,
    place integer,
    text text NOT NULL,
    PRIMARY KEY (catalog, list, place)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

ALTER TABLE crawlerd.catalog ADD edited_after timestamptz, ADD lags real[] NOT NULL DEFAULT '{}';
ALTER TABLE crawlerd.feedback ADD resolved_at timestamptz;
CREATE INDEX feedback_unresolved ON crawlerd.feedback (node_id, catalog_id) WHERE resolved_at IS NULL;
