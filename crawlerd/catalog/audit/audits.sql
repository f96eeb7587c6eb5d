-- name: in_force
delivery.target = (SELECT id FROM crawlerd.target WHERE in_force);

-- name: joins
JOIN crawlerd.catalog ON catalog.id = delivery.catalog
LEFT JOIN crawlerd.audit ON (audit.id, audit.target) = (delivery.id, delivery.target);

-- name: subject
to_json(delivery.*) AS delivery, delivery.acked_at, catalog.node_id, catalog.catalog_id,
delivery.first_acked_at,
coalesce((SELECT size FROM crawlerd.revision AS kept
          WHERE (kept.catalog, kept.number) = (delivery.catalog, delivery.acked_revision)), 0) AS size,
EXISTS (SELECT FROM crawlerd.footprint WHERE footprint.id = delivery.id AND wide_offers = 'sent') AS has_wide_offers,
EXISTS (SELECT FROM crawlerd.footprint WHERE footprint.id = delivery.id AND left_out = 'invalid') AS lacks_invalid,
coalesce(CASE WHEN audit.revision IS NOT DISTINCT FROM delivery.acked_revision THEN audit.repairs END, 0) AS repairs,
audit.result AS last_result, coalesce(audit.detail, '') AS last_detail,
(audit.was_stored AND audit.revision IS NOT DISTINCT FROM delivery.acked_revision) IS TRUE AS was_stored,
audit.error IS NOT NULL AND EXISTS (
    SELECT FROM crawlerd.audit AS other
    WHERE other.error IS NOT NULL AND other.was_stored AND other.revision IS NOT NULL AND other.target = delivery.target
      AND other.id <> delivery.id AND other.audited_at >= audit.audited_at) AS others_were_lost;

-- name: long_ago
now() - %(after)s * interval '1s';

-- name: is_due
-- A delivery is due when its last push is old enough and has not been confirmed, and in any case in its turn.
(delivery.state <> 'in_doubt' AND (
    (delivery.acked_at <= {long_ago} AND delivery.state <> 'sending' AND audit.acked_at IS DISTINCT FROM delivery.acked_at
     AND (audit.audited_at > delivery.acked_at + %(after)s * interval '1s') IS NOT TRUE)
    OR coalesce(audit.audited_at, delivery.first_acked_at) NOT BETWEEN {long_ago} AND now() + interval '1 minute'));

-- name: chosen_subjects
-- An id that is empty and was never acknowledged has nothing to be compared with.
SELECT {subject} FROM crawlerd.delivery {joins}
WHERE {in_force} AND {chosen} AND delivery.id > %(after_id)s AND (delivery.state <> 'empty' OR delivery.acked_at IS NOT NULL)
ORDER BY delivery.id LIMIT %(limit)s;

-- name: by_ids
SELECT {subject} FROM crawlerd.delivery {joins}
WHERE {in_force} AND delivery.id = ANY (%(ids)s::text[]) ORDER BY array_position(%(ids)s::text[], delivery.id::text);

-- name: pushed_since
-- The journal's rows after a position, each with the deliveries that its push makes due for an audit.
SELECT line.at, line.id, ARRAY(
    SELECT delivery.id FROM crawlerd.delivery {joins}
    WHERE line.kind = 'push' AND (catalog.node_id, catalog.catalog_id) = (line.node_id, line.catalog_id)
      AND {in_force} AND {is_due} AND audit.acked_at IS DISTINCT FROM delivery.acked_at
) AS due
FROM crawlerd.journal AS line
WHERE (line.at, line.id) > (coalesce(%(at)s::timestamptz, {long_ago} - interval '1 hour'), %(line)s::bigint)
  AND line.at <= {long_ago}
ORDER BY line.at, line.id LIMIT %(limit)s;

-- name: in_rotation
SELECT delivery.id, coalesce({is_due}, false) AS is_due
FROM crawlerd.delivery LEFT JOIN crawlerd.audit ON (audit.id, audit.target) = (delivery.id, delivery.target)
WHERE {in_force} AND delivery.id > %(after_id)s ORDER BY delivery.id LIMIT %(limit)s;

-- name: sample_candidates
SELECT {subject} FROM crawlerd.delivery {joins}
WHERE {in_force} AND delivery.state = 'delivered' AND delivery.acked_at <= {long_ago} AND catalog.state = 'live';

-- name: sample
-- Row ids are hashes, so the catalogs that follow a random id are a random sample.
({sample_candidates} AND delivery.catalog >= %(start)s::uuid ORDER BY delivery.catalog LIMIT %(limit)s)
UNION ALL
({sample_candidates} AND delivery.catalog < %(start)s::uuid ORDER BY delivery.catalog LIMIT %(limit)s)
LIMIT %(limit)s;

-- name: page_after
SELECT {subject} FROM crawlerd.delivery {joins}
WHERE {in_force} AND delivery.id > %(after_id)s ORDER BY delivery.id LIMIT %(limit)s;

-- name: is_sync_queue_long
SELECT EXISTS (SELECT FROM crawlerd.job WHERE kind = 'sync' AND state = 'queued' AND token IS NULL AND due_at <= now()
               ORDER BY due_at OFFSET %(most)s) AS too_many;

-- name: record
INSERT INTO crawlerd.audit (id, target, acked_at, revision, result, detail, repairs, error, was_stored)
SELECT id, target, found.acked_at, revision, result, detail, repairs, error, was_stored FROM json_to_recordset(%(decisions)s::json) AS found (
    id text, target integer, acked_at timestamptz, revision integer, result text, detail text, repairs integer, error text,
    was_stored boolean, catalog uuid)
JOIN crawlerd.delivery USING (id, target, catalog) ORDER BY id
ON CONFLICT (id, target) DO UPDATE SET
    acked_at = excluded.acked_at, revision = excluded.revision, audited_at = now(), result = excluded.result,
    detail = excluded.detail, repairs = excluded.repairs, error = excluded.error, was_stored = excluded.was_stored
RETURNING id;

-- name: results
SELECT result, count(*) AS deliveries,
       extract(epoch FROM now() - max(audited_at))::float8 AS newest_age,
       extract(epoch FROM now() - min(coalesce(audited_at, delivery.first_acked_at)))::float8 AS oldest_age
FROM crawlerd.delivery LEFT JOIN crawlerd.audit USING (id, target)
WHERE {in_force} AND delivery.acked_at IS NOT NULL GROUP BY 1;

-- name: job
SELECT memo ->> 'error' AS error FROM crawlerd.job WHERE (kind, key) = ('audit', 'all');

-- name: drop_job
DELETE FROM crawlerd.job WHERE (kind, key) = ('audit', 'all') AND token IS NULL;
