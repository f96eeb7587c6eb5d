-- name: matching
-- Ids have the collation "C", in which Postgres folds only ASCII letters. So the pattern lists both cases of each letter.
crawlerd.catalog
WHERE (%(node_id)s = '' OR node_id = %(node_id)s)
  AND (%(state)s IN ('', state) OR (%(state)s = 'failing' AND {is_failing}))
  AND (%(pattern)s = '' OR concat_ws(E'\n', catalog_id, node_id, provider_id) ~ %(pattern)s
       OR id IN (SELECT claim.catalog FROM crawlerd.claim WHERE held AND claim.id ~ %(pattern)s));

-- name: found
SELECT id::text, node_id, catalog_id, provider_id, state, synced_version, updated_at,
       ARRAY(SELECT claim.id FROM crawlerd.claim
             WHERE claim.catalog = catalog.id AND held AND claim.id <> catalog_id) AS other_ids,
       {reason} AS reason, {is_failing} AS is_failing
FROM (SELECT node_id, catalog_id FROM {matching} ORDER BY 1, 2 LIMIT %(limit)s OFFSET %(offset)s) AS page
JOIN crawlerd.catalog USING (node_id, catalog_id) {with_refusal}
ORDER BY node_id, catalog_id;

-- name: found_total
SELECT count(*) FROM {matching};

-- name: catalog
SELECT catalog.id::text, catalog.node_id, catalog_id, provider_id, network_ids, entry_version,
       split_part(key_id, E'\n', 1) AS key_id, missing_since,
       acked_revision, refusal, CASE WHEN error_code <> 'blocked' THEN catalog.error END AS error,
       {is_failing} AS is_failing, {audit_error} AS audit_error, takedown.cause AS takedown_cause,
       job.token IS NOT NULL AS is_running,
       (ix.retried OR (job.state = 'queued' AND (job.token IS NOT NULL OR job.tried_at IS NULL))) IS TRUE AS is_pending,
       ARRAY(SELECT claim.id FROM crawlerd.claim JOIN crawlerd.delivery USING (id, catalog)
             WHERE claim.catalog = catalog.id AND coalesce(acked, pending) IS NOT NULL
               AND target = (SELECT id FROM crawlerd.target WHERE in_force)) AS shown_as
FROM crawlerd.catalog
LEFT JOIN crawlerd.catalog_index AS ix ON ix.id = catalog.index_id
{with_job} {with_refusal}
LEFT JOIN crawlerd.takedown ON takedown.catalog = catalog.id AND takedown.state = 'waiting'
WHERE catalog.id = %(id)s;

-- name: revisions
SELECT number, lead(number) OVER (ORDER BY number DESC) AS previous, seen_at, version, size
FROM crawlerd.revision WHERE catalog = %(id)s::uuid ORDER BY number DESC LIMIT %(limit)s OFFSET %(offset)s;

-- name: revisions_total
SELECT count(*) FROM crawlerd.revision WHERE catalog = %(id)s::uuid;

-- name: chosen_feedback
crawlerd.feedback
WHERE node_id = ANY (%(nodes)s::text[]) AND (%(catalogs)s::text[] IS NULL OR catalog_id = ANY (%(catalogs)s));

-- name: feedback
SELECT last_at, count AS times, code, catalog_id, message, url, expected, found, resolved_at FROM {chosen_feedback}
ORDER BY last_at DESC, id DESC LIMIT %(limit)s OFFSET %(offset)s;

-- name: feedback_total
SELECT count(*) FROM {chosen_feedback};
