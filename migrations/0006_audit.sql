-- What the last audit of a delivery found. It is outdated once the delivery's acked_at has moved.
CREATE TABLE crawlerd.audit (
    id text COLLATE "C",
    target integer,
    acked_at timestamptz NOT NULL,
    revision integer,
    audited_at timestamptz NOT NULL DEFAULT now(),
    result text NOT NULL CHECK (result IN ('equal', 'unseen', 'lost', 'stale', 'short', 'stray', 'on_sale')),
    detail text NOT NULL,
    -- How often in a row this revision was pushed again because of an audit.
    repairs integer NOT NULL,
    -- Set while Discovery differs: what the operator is told.
    error text,
    PRIMARY KEY (id, target),
    CONSTRAINT only_damage_is_an_error CHECK ((error IS NULL) = (result IN ('equal', 'unseen')))
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX audit_with_error ON crawlerd.audit (id) WHERE error IS NOT NULL;
