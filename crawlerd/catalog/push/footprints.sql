-- name: is_used
-- A publisher owns a provider id only while one of its catalogs uses the id.
EXISTS (SELECT FROM crawlerd.footprint WHERE (provider_id, node_id) = (provider.id, provider.node_id));

-- name: provider
SELECT (SELECT node_id FROM crawlerd.provider WHERE id = %(provider)s AND {is_used}) AS owner,
       ARRAY(SELECT DISTINCT node_id FROM crawlerd.footprint
             WHERE provider_id = %(provider)s AND node_id <> %(node_id)s LIMIT 20) AS users;

-- name: is_asked_for
-- In this form Postgres hashes the names once, whatever joins the session allows.
(name IN (SELECT unnest(%(names)s::bigint[]))) IS TRUE;

-- name: masters
SELECT DISTINCT id, name FROM crawlerd.footprint, unnest(resources) AS name
WHERE is_master AND id <> %(id)s AND {is_asked_for};

-- name: ordinary
-- This query reads every footprint, so it runs only for resource ids that a master has, and for trusted publishers.
-- A catalog whose own offers name outside resources cannot be a host, or two catalogs could re-push each other for ever.
SELECT name, (array_agg(DISTINCT id) FILTER (WHERE outsiders = '{}'))[1:%(most)s] AS hosts
FROM crawlerd.footprint, unnest(resources) AS name
WHERE NOT is_master AND id <> %(id)s AND {is_asked_for} GROUP BY name;

-- name: taken
SELECT id AS host, name AS offer FROM crawlerd.footprint, unnest(offers) AS name
WHERE id = ANY (%(hosts)s::text[]) AND {is_asked_for}
UNION ALL
SELECT host, name FROM (SELECT host, offer AS name, dependent FROM crawlerd.link) AS link
WHERE host = ANY (%(hosts)s::text[]) AND dependent <> %(id)s AND {is_asked_for};

-- name: add
-- Stores footprints. Returns other publishers' catalogs whose provider-wide offers will show on the pushed catalogs.
WITH new AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(footprints)s::json) AS new (
        id text, push uuid, node_id text, provider_id text, wide_offers text, is_master boolean, resources bigint[],
        offers bigint[], outsiders bigint[], held_back text, is_large boolean, left_out text, is_rightful boolean)
), added AS (
    INSERT INTO crawlerd.footprint
        (id, push, node_id, provider_id, wide_offers, is_master, resources, offers, outsiders, held_back, is_large, left_out)
    SELECT id, push, node_id, provider_id, wide_offers, is_master, resources, offers, outsiders, held_back, is_large, left_out
    FROM new
    ON CONFLICT DO NOTHING
), uses AS MATERIALIZED (
    SELECT DISTINCT provider_id, node_id, is_rightful FROM new WHERE provider_id IS NOT NULL
), first_uses AS (
    INSERT INTO crawlerd.provider SELECT provider_id, node_id FROM uses ORDER BY provider_id, is_rightful DESC
    ON CONFLICT DO NOTHING
), takeovers AS (
    UPDATE crawlerd.provider SET node_id = uses.node_id FROM uses
    WHERE provider.id = uses.provider_id AND provider.node_id <> uses.node_id AND (is_rightful OR NOT {is_used})
)
SELECT uses.*, other.id AS other_id, other.node_id AS other_node
FROM uses, LATERAL (
    SELECT id, node_id FROM crawlerd.footprint
    WHERE provider_id = uses.provider_id AND wide_offers = 'sent' AND node_id <> uses.node_id
    LIMIT CASE WHEN is_rightful THEN NULL ELSE 1 END
) AS other;

-- name: links
SELECT * FROM json_to_recordset(%(links)s::json) 
    AS link (host text, offer bigint, dependent text, version bigint, paths bigint[]);

-- name: take_links
-- Returns the links that no other dependent has.
INSERT INTO crawlerd.link AS link (host, offer, dependent)
SELECT host, offer, dependent FROM ({links}) AS wanted ORDER BY host COLLATE "C", offer
ON CONFLICT (host, offer) DO UPDATE SET dependent = link.dependent WHERE link.dependent = excluded.dependent
RETURNING 1;

-- name: pushes
pushed AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(pushes)s::json) AS pushed (id text, push uuid, method text, is_off_sale boolean)
);

-- name: take_back
WITH {pushes}, unsent AS (
    DELETE FROM crawlerd.link USING pushed WHERE dependent = pushed.id AND version IS NULL
)
DELETE FROM crawlerd.footprint USING pushed WHERE (footprint.id, footprint.push) = (pushed.id, pushed.push)
RETURNING provider_id;

-- name: acknowledge
-- Returns the providers that may have lost their owner, and the ids that must be pushed again: the hosts of offers
-- that were dropped or lost a key, the dependents whose offers a FULL erased, and catalogs that name a pushed master's
-- resources.
WITH {pushes}, sent AS MATERIALIZED ({links}),
replaced AS (
    DELETE FROM crawlerd.footprint USING pushed
    WHERE footprint.id = pushed.id AND method IN ('full', 'wipe') AND footprint.push IS DISTINCT FROM pushed.push
    RETURNING provider_id
), dropped AS (
    DELETE FROM crawlerd.link USING pushed
    WHERE dependent = pushed.id AND method <> 'merge'
      AND ((host, offer, dependent) NOT IN (SELECT host, offer, dependent FROM sent))
    RETURNING host, is_off_sale
), acknowledged AS (
    UPDATE crawlerd.link SET version = sent.version, paths = sent.paths FROM sent
    WHERE (link.host, link.offer, link.dependent) = (sent.host, sent.offer, sent.dependent)
      AND link.version IS DISTINCT FROM sent.version
), master AS MATERIALIZED (
    SELECT id, resources, offers FROM crawlerd.footprint JOIN pushed USING (id, push) WHERE is_master
)
SELECT ARRAY(SELECT DISTINCT provider_id FROM replaced WHERE provider_id IS NOT NULL) AS providers,
       ARRAY(SELECT DISTINCT host FROM dropped WHERE is_off_sale) AS urgent_hosts, ARRAY(
    SELECT host FROM dropped
    UNION
    SELECT link.host FROM sent JOIN crawlerd.link USING (host, offer) WHERE link.version <> sent.version
        AND (link.paths IS NULL OR EXISTS (SELECT unnest(link.paths) EXCEPT SELECT unnest(sent.paths)))
    UNION
    SELECT dependent FROM pushed JOIN crawlerd.link ON host = pushed.id
    WHERE method IN ('full', 'wipe') OR (offer IN (SELECT unnest(offers) FROM master)) IS TRUE
    UNION
    SELECT id FROM crawlerd.footprint, unnest(outsiders) AS name
    WHERE EXISTS (SELECT FROM master) AND outsiders <> '{}' AND (name IN (SELECT unnest(resources) FROM master)) IS TRUE
) AS affected;

-- name: reassign_providers
-- A provider id that its owner no longer uses goes to another publisher that uses it. Returns the new owner's catalogs
-- with withheld offers. The new owner is the first in the index footprint_by_provider, so only one row is read.
WITH ownerless AS MATERIALIZED (
    SELECT id, (SELECT node_id FROM crawlerd.footprint WHERE provider_id = provider.id ORDER BY node_id LIMIT 1)
        AS next_owner
    FROM crawlerd.provider WHERE id = ANY (%(providers)s::text[]) AND NOT {is_used} FOR UPDATE
), unused AS (
    DELETE FROM crawlerd.provider USING ownerless WHERE provider.id = ownerless.id AND next_owner IS NULL
), reassigned AS (
    UPDATE crawlerd.provider SET node_id = next_owner FROM ownerless
    WHERE provider.id = ownerless.id AND next_owner IS NOT NULL
)
SELECT footprint.id FROM ownerless JOIN crawlerd.footprint ON (provider_id, node_id) = (ownerless.id, next_owner)
WHERE wide_offers = 'withheld';

-- name: is_large
SELECT coalesce(bool_or(is_large) OR sum(cardinality(resources)) > %(most)s, false) AS is_large
FROM crawlerd.footprint WHERE id = %(id)s;

-- name: resources
SELECT resources FROM crawlerd.footprint WHERE id = %(id)s;
