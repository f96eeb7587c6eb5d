-- name: configure
-- Returns the networks that joined the scope. Removed networks are only marked as `leaving`.
WITH marked AS (
    UPDATE crawlerd.network SET leaving = id <> ALL (%(ids)s::text[])
    WHERE configured AND leaving = (id = ANY (%(ids)s::text[]))
)
INSERT INTO crawlerd.network AS network (id, configured)
SELECT name, true FROM unnest(%(ids)s::text[]) AS name
WHERE NOT EXISTS (SELECT FROM crawlerd.network WHERE id = name AND configured)
ON CONFLICT (id) DO UPDATE SET configured = true, next_list_at = now(), tried_at = NULL, listed_at = NULL
RETURNING id;

-- name: lock_leaving
-- If two new networks are listed at the same time, the later transaction must see the earlier one's listing.
SELECT pg_advisory_xact_lock(hashtext('crawlerd.leaving'), 0);

-- name: drop_leaving
-- Returns the networks that left the scope, with the indexes that they listed.
DELETE FROM crawlerd.network AS gone
WHERE leaving AND NOT EXISTS (SELECT FROM crawlerd.network WHERE configured AND NOT leaving AND listed_at IS NULL)
RETURNING id, ARRAY(SELECT index_id FROM crawlerd.lister WHERE network = gone.id) AS indexes;

-- name: set_static
-- Returns the indexes that became static or ceased to be.
WITH given AS (SELECT * FROM json_to_recordset(%(indexes)s::json) AS given (id uuid, url text)),
added AS (
    INSERT INTO crawlerd.catalog_index AS ix (id, url, static, owner, next_poll_at)
    SELECT id, url, true, id::text, now() + %(interval)s * interval '1s' FROM given
    ON CONFLICT (id) DO UPDATE SET static = true, {read_afresh}
    WHERE NOT ix.static
    RETURNING id
), removed AS (
    UPDATE crawlerd.catalog_index SET static = false WHERE static AND id NOT IN (SELECT id FROM given) RETURNING id
)
SELECT id FROM added UNION ALL SELECT id FROM removed;

-- name: shorten_waits
-- Makes listings and polls due that lie over one interval ahead: it has become shorter, or the clock was put back.
WITH networks AS (
    UPDATE crawlerd.network SET next_list_at = now(), trigger_clock = least(trigger_clock, now()) WHERE id = ANY (ARRAY(
        SELECT id FROM crawlerd.network
        WHERE next_list_at > clock_timestamp() + %(interval)s * interval '1s' OR trigger_clock > now() + interval '1 minute'
        FOR NO KEY UPDATE SKIP LOCKED))
)
UPDATE crawlerd.catalog_index SET next_poll_at = now() WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.catalog_index WHERE next_poll_at > now() + (%(interval)s + 1) * interval '1s'
    FOR NO KEY UPDATE SKIP LOCKED));

-- name: verified_catalogs
SELECT id::text AS key, node_id AS owner FROM crawlerd.catalog WHERE entry_version IS NOT NULL AND state <> 'retired';

-- name: index_owners
SELECT id::text AS key, owner FROM crawlerd.catalog_index WHERE id = ANY (%(ids)s::uuid[]);

-- name: record_try
UPDATE crawlerd.network AS network SET
    tried_at = now(), error = %(error)s, listed_at = CASE WHEN %(whole)s THEN now() ELSE network.listed_at END,
    record_errors = CASE WHEN %(whole)s THEN '{}' ELSE record_errors END || %(record_errors)s::jsonb
FROM (SELECT listed_at FROM crawlerd.network WHERE id = %(id)s FOR UPDATE) AS before
WHERE id = %(id)s
RETURNING configured, approved, before.listed_at IS NULL AS never_listed;

-- name: set_members
-- Returns the subscribers who joined or left.
WITH given AS MATERIALIZED (SELECT json_array_elements_text(%(subscribers)s::json) AS subscriber),
joined AS (
    INSERT INTO crawlerd.member SELECT %(id)s, subscriber FROM given ON CONFLICT DO NOTHING RETURNING subscriber
), gone AS (
    DELETE FROM crawlerd.member
    WHERE network = %(id)s AND %(whole)s AND subscriber NOT IN (SELECT subscriber FROM given) RETURNING subscriber
)
SELECT subscriber FROM joined UNION ALL SELECT subscriber FROM gone;

-- name: listers
SELECT index_id::text AS id, subscriber FROM crawlerd.lister WHERE network = %(id)s;

-- name: add_listers
WITH given AS (SELECT * FROM json_to_recordset(%(listers)s::json) AS given (id uuid, url text, subscriber text)),
indexes AS (
    INSERT INTO crawlerd.catalog_index AS ix (id, url, owner, next_poll_at)
    SELECT DISTINCT ON (id) id, url, subscriber, now() + %(interval)s * interval '1s' FROM given ORDER BY id
    ON CONFLICT (id) DO UPDATE SET {read_afresh}
)
INSERT INTO crawlerd.lister SELECT id, %(id)s, subscriber FROM given;

-- name: drop_listers
DELETE FROM crawlerd.lister USING json_to_recordset(%(listers)s::json) AS gone (id uuid, subscriber text)
WHERE (index_id, network, lister.subscriber) = (gone.id, %(id)s, gone.subscriber);

-- name: catalogs_naming
SELECT id::text AS key, node_id AS owner FROM crawlerd.catalog
WHERE node_id = ANY (%(nodes)s::text[]) AND %(id)s = ANY (network_ids) AND NOT tombstone;

-- name: non_members_naming
-- Publishers who name a network that does not list them.
SELECT DISTINCT node_id FROM crawlerd.catalog
WHERE %(id)s = ANY (network_ids)
  AND NOT EXISTS (SELECT FROM crawlerd.member WHERE (network, subscriber) = (%(id)s, node_id));

-- name: scope
SELECT id FROM crawlerd.network WHERE configured;

-- name: want_keys
UPDATE crawlerd.catalog_index SET keys_wanted_at = now() WHERE id = ANY (ARRAY(
    SELECT id FROM crawlerd.catalog_index WHERE id = ANY (%(ids)s::uuid[]) FOR NO KEY UPDATE SKIP LOCKED
));

-- name: outside
SELECT id, approved, count(DISTINCT subscriber) AS sellers
FROM crawlerd.network JOIN crawlerd.lister ON lister.network = network.id WHERE NOT configured GROUP BY id ORDER BY id;

-- name: approve
UPDATE crawlerd.network SET approved = true WHERE id = ANY (%(ids)s::text[]) AND NOT configured;

-- name: catalogs_only_of
SELECT id::text AS key, node_id AS owner FROM crawlerd.catalog
WHERE index_id IN (SELECT index_id FROM crawlerd.lister WHERE network = %(id)s)
  AND entry_version IS NOT NULL AND NOT tombstone AND NOT EXISTS (
    SELECT FROM crawlerd.catalog_index AS ix WHERE ix.id = ANY ({listed_in}) AND (static OR EXISTS (
        SELECT FROM crawlerd.lister WHERE index_id = ix.id AND subscriber = catalog.node_id AND network <> %(id)s)));

-- name: remove
WITH lapsed AS (
    UPDATE crawlerd.catalog SET missing_since = now(), lapsed = true WHERE id = ANY (%(catalogs)s::uuid[])
), unlisted AS (
    DELETE FROM crawlerd.listing WHERE catalog = ANY (%(catalogs)s::uuid[])
), approved AS (
    INSERT INTO crawlerd.takedown (catalog, cause, state) SELECT unnest(%(catalogs)s::uuid[]), 'no longer listed', 'approved'
    ON CONFLICT (catalog) DO UPDATE SET state = 'approved'
)
DELETE FROM crawlerd.network WHERE id = %(id)s AND NOT configured;
