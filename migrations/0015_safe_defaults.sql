-- Stores the bytes of keys, approved networks, retentions and the operator's key.

ALTER TABLE crawlerd.signing_key ADD is_missing boolean NOT NULL DEFAULT false, ADD public_key text;
ALTER TABLE crawlerd.catalog ADD versions_by_key json;
ALTER TABLE crawlerd.catalog_index ADD keys_wanted_at timestamptz NOT NULL DEFAULT now();
ALTER TABLE crawlerd.network ADD approved boolean NOT NULL DEFAULT false;
ALTER TABLE crawlerd.trigger_run ADD has_key boolean NOT NULL DEFAULT false;
ALTER TABLE crawlerd.target ADD may_hold_unknown boolean NOT NULL DEFAULT false;

CREATE TABLE crawlerd.retention (
    name text PRIMARY KEY,
    seconds float8 NOT NULL
);

CREATE TABLE crawlerd.operator_key (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    key text NOT NULL DEFAULT replace(gen_random_uuid()::text || gen_random_uuid()::text, '-', '')
);
INSERT INTO crawlerd.operator_key DEFAULT VALUES;

CREATE TABLE crawlerd.ended_session (
    id text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
