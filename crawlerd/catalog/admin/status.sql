-- name: audits
-- The audit results for the current target. Each stands until the next audit.
SELECT delivery.catalog, audit.* FROM crawlerd.audit JOIN crawlerd.delivery USING (id, target)
WHERE target = (SELECT id FROM crawlerd.target WHERE in_force);

-- name: with_job
-- These three add to a row of `catalog`. OFFSET 0 makes Postgres look each row up by key, whatever its statistics say.
LEFT JOIN LATERAL (SELECT * FROM crawlerd.job WHERE (kind, key) = ('sync', catalog.id::text) OFFSET 0) AS job ON true;

-- name: with_recheck
LEFT JOIN LATERAL (SELECT * FROM crawlerd.job WHERE (kind, key) = ('recheck', catalog.id::text) OFFSET 0) AS recheck ON true;

-- name: with_refusal
LEFT JOIN LATERAL (
    SELECT refusal, refusal_code, refused_version FROM crawlerd.listing
    WHERE listing.catalog = catalog.id AND refusal_code IS NOT NULL ORDER BY index_id LIMIT 1
) AS refused ON true;

-- name: behind_since
-- For a row of `catalog` with its job and its refusal: since when Discovery has lacked the newest entry, or NULL.
CASE WHEN refusal IS NOT NULL OR (NOT entry_synced AND (job.state IS NOT NULL OR catalog.error IS NOT NULL))
     THEN behind_since END;

-- name: audit_error
(SELECT max(audit.error) FROM ({audits}) AS audit WHERE audit.catalog = catalog.id);

-- name: reason
-- For a row of `catalog` with its refusal, the code that says why it is off sale, or else why buyers may not see its newest edit.
coalesce(
    CASE WHEN catalog.state IN ('hidden', 'withdrawn')
         THEN coalesce(error_code, CASE WHEN missing_since IS NOT NULL THEN 'not_listed' END) END,
    refusal_code, error_code, split_part({audit_error}, ':', 1),
    (SELECT split_part(polled.error, ':', 1) FROM crawlerd.catalog_index AS polled
     WHERE polled.id = catalog.index_id AND catalog.state <> 'retired'));

-- name: catalogs
SELECT * FROM (
    SELECT catalog.id, catalog.node_id, catalog_id, ix.url, ix.polled_at, ix.succeeded_at, synced_version,
           catalog.state AS shown, {reason} AS reason, updated_at,
           coalesce(job.state, replace(recheck.state, 'queued', 'parked')) AS job_state, job.attempts,
           coalesce(job.park_count, recheck.park_count) AS park_count,
           CASE WHEN job.key IS NULL THEN recheck.abandoned_at ELSE job.abandoned_at END AS abandoned_at,
           greatest(job.due_at, job.enqueued_at) AS due_at,
           coalesce(refusal, catalog.error, audit.error) AS last_error, audit.result AS audit_result, audit.audited_at,
           CASE WHEN catalog.state <> 'retired' THEN ix.error END AS index_error,
           greatest(entry_version, refused_version) AS seen_version,
           {behind_since} AS behind_since,
           (SELECT max((SELECT max(held_back) FROM crawlerd.footprint WHERE id = claim.id)) FROM crawlerd.claim
            WHERE claim.catalog = catalog.id) AS held_back,
           ARRAY(SELECT DISTINCT split_part(name, E'\n', 1) FROM unnest(catalog.key_id || (
               SELECT key_ids FROM crawlerd.revision AS kept WHERE (kept.catalog, number) = (catalog.id, catalog.revision)
           )) AS name WHERE name IS NOT NULL ORDER BY 1) AS key_ids
    FROM crawlerd.catalog
    LEFT JOIN LATERAL (SELECT * FROM crawlerd.catalog_index WHERE id = catalog.index_id OFFSET 0) AS ix ON true
    {with_job} {with_recheck} {with_refusal}
    LEFT JOIN LATERAL (SELECT result, audited_at, error FROM ({audits}) AS each WHERE each.catalog = catalog.id
                       ORDER BY error IS NULL, audited_at DESC LIMIT 1) AS audit ON true
) AS status;

-- name: public
-- As in ONIX, a catalog that is out of scope and was never synced is left out.
{catalogs} WHERE (synced_version IS NOT NULL OR job_state IS NOT NULL OR last_error IS NOT NULL);

-- name: of_catalog
{public} AND node_id = %(node_id)s AND catalog_id = %(catalog_id)s;

-- name: of_node
{public} AND node_id = %(node_id)s ORDER BY catalog_id;

-- name: of_chosen
{catalogs} WHERE id IN (
    SELECT id FROM crawlerd.catalog WHERE {chosen} ORDER BY node_id, catalog_id OFFSET %(offset)s LIMIT %(limit)s
) ORDER BY node_id, catalog_id;

-- name: whole_blocks
SELECT FROM crawlerd.block WHERE block.catalog_id = '' AND block.provider_id = '';

-- name: each_failure
-- `row_id` is catalog.id; `index_id` is catalog_index.id.
SELECT 'network' AS kind, '' AS node_id, id AS name, error, NULL::uuid AS row_id, NULL::uuid AS index_id
FROM crawlerd.network WHERE configured AND error IS NOT NULL
UNION ALL
SELECT 'network', record.key, id, record.value, NULL, NULL
FROM crawlerd.network, jsonb_each_text(record_errors) AS record WHERE configured
UNION ALL
SELECT 'network', '', id, 'unapproved_network: it is not in networks, and a trigger that may have had no key admitted its'
       ' sellers. Run `crawlerd networks` to approve or remove it.', NULL, NULL
FROM crawlerd.network WHERE NOT configured AND NOT approved AND EXISTS (SELECT FROM crawlerd.lister WHERE network = id)
UNION ALL
SELECT 'index', coalesce(node_id, ''), url, coalesce(error, entry_error), NULL, id FROM crawlerd.catalog_index AS ix
WHERE coalesce(error, entry_error) IS NOT NULL AND (
    (static AND NOT EXISTS ({whole_blocks} AND block.node_id = ix.node_id))
    OR EXISTS (SELECT FROM crawlerd.lister WHERE index_id = ix.id AND NOT EXISTS ({whole_blocks} AND node_id = subscriber))
    OR EXISTS (SELECT FROM crawlerd.catalog WHERE index_id = ix.id AND state = 'live' AND missing_since IS NOT NULL))
UNION ALL
-- The operator asked for a block, so a block is not a failure.
SELECT 'catalog', node_id, catalog_id, coalesce(refusal, error), id, NULL FROM crawlerd.catalog {with_refusal}
WHERE id = ANY (ARRAY(SELECT id FROM crawlerd.catalog WHERE error_code IS NOT NULL
                      UNION SELECT catalog FROM crawlerd.listing WHERE refusal_code IS NOT NULL))
  AND coalesce(refusal_code, error_code) <> 'blocked' AND ({listed_in} <> '{}' OR state NOT IN ('new', 'withdrawn'))
UNION ALL
SELECT 'audit', node_id, catalog_id, audit.error, catalog.id, NULL
FROM ({audits}) AS audit JOIN crawlerd.catalog ON catalog.id = audit.catalog WHERE audit.error IS NOT NULL
UNION ALL
SELECT 'audit', '', 'of Discovery', 'discovery_unavailable: ' || (memo ->> 'error'), NULL, NULL
FROM crawlerd.job WHERE (kind, key) = ('audit', 'all') AND memo ->> 'error' IS NOT NULL;

-- name: failing
-- The only definition of "failing". All that waits for one server's pause is one failure, of the kind `network`.
WITH failure AS MATERIALIZED ({each_failure})
SELECT * FROM failure WHERE NOT starts_with(error, 'rate_limited:')
UNION ALL
SELECT 'network', '', split_part(split_part(error, ' has asked', 1), ': ', 2),
       split_part(min(error), ',', 1) || ', which holds up ' || count(*) || ' of its listings, polls and syncs', NULL, NULL
FROM failure WHERE starts_with(error, 'rate_limited:') GROUP BY 3;

-- name: is_failing
-- For a row of `catalog`: whether the catalog is failing, or the polls of its index are.
(catalog.id IN (SELECT row_id FROM ({failing}) AS failing WHERE row_id IS NOT NULL)
 OR (catalog.state <> 'retired' AND catalog.index_id IN (
    SELECT polled.id FROM ({failing}) AS failing JOIN crawlerd.catalog_index AS polled ON polled.id = failing.index_id
    WHERE polled.error IS NOT NULL)));

-- name: concerns_chosen
-- For a row of `failing`: whether it affects the selection. A failed listing or a failed search affects every catalog.
((%(nodes)s::text[], %(catalogs)s::text[], %(providers)s::text[]) IS NULL
 OR (kind IN ('network', 'audit') AND failing.node_id = '')
 OR (kind = 'network' AND failing.node_id = ANY (%(nodes)s))
 OR row_id IN (SELECT id FROM crawlerd.catalog WHERE {chosen})
 OR failing.index_id IN (SELECT unnest({listed_in}) FROM crawlerd.catalog WHERE {chosen})
 OR ((%(catalogs)s::text[], %(providers)s::text[]) IS NULL
     AND failing.index_id IN (SELECT index_id FROM crawlerd.lister WHERE subscriber = ANY (%(nodes)s))));

-- name: failures
SELECT kind, node_id, name, error, row_id::text FROM ({failing}) AS failing WHERE {concerns_chosen}
ORDER BY array_position(%(kinds)s::text[], kind), node_id COLLATE "C", name COLLATE "C" LIMIT %(limit)s;

-- name: failure_counts
SELECT kind, count(*) FROM ({failing}) AS failing GROUP BY kind;

-- name: states
SELECT state, count(*) FROM crawlerd.catalog GROUP BY state;

-- name: outcomes_since
SELECT outcome, count(DISTINCT (node_id, catalog_id)) FROM crawlerd.journal
WHERE at >= %(since)s AND kind IN ('push', 'fault') AND outcome <> 'unchanged' GROUP BY outcome;

-- name: indexes
SELECT count(*) AS total,
       coalesce(extract(epoch FROM now() - min(polled_at)), 0)::float8 AS oldest_poll_age,
       coalesce(extract(epoch FROM now() - min(coalesce(succeeded_at, unreadable_since))), 0)::float8 AS oldest_success_age
FROM crawlerd.catalog_index AS ix
WHERE static OR id IN (SELECT index_id FROM crawlerd.lister JOIN crawlerd.network ON network.id = network WHERE configured);

-- name: refused_entries
-- A catalog that has a sync job is left out of `parked` and `abandoned`, since the counts of sync jobs include it.
SELECT count(*) AS total,
       count(*) FILTER (WHERE job.key IS NULL AND recheck.state <> 'abandoned') AS parked,
       count(*) FILTER (WHERE job.key IS NULL AND recheck.state = 'abandoned') AS abandoned
FROM (SELECT DISTINCT catalog AS id FROM crawlerd.listing WHERE refusal_code IS NOT NULL) AS catalog
{with_job} {with_recheck};

-- name: takedowns_waiting
SELECT count(*) FROM crawlerd.takedown WHERE state = 'waiting';

-- name: knows_key
SELECT 1 FROM crawlerd.signing_key WHERE node_id = %(node_id)s AND split_part(key_id, E'\n', 1) = %(key_id)s;

-- name: lags
SELECT node_id, count(*) AS edits, percentile_cont(0.5) WITHIN GROUP (ORDER BY lag) AS median, max(lag)::float8 AS worst
FROM crawlerd.catalog, unnest(lags) AS lag WHERE lags <> '{}' AND {chosen} GROUP BY node_id ORDER BY worst DESC, node_id;

-- name: type_count
SELECT count(DISTINCT name) FROM crawlerd.delivery, unnest(types) AS name
WHERE target = (SELECT id FROM crawlerd.target WHERE in_force);
