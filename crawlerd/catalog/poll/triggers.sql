-- name: open_runs
SELECT count(*) FROM crawlerd.trigger_run WHERE finished_at IS NULL AND (subscriber IS NOT NULL) = %(of_sellers)s;

-- name: indexes_of_seller
SELECT id::text AS key, owner FROM crawlerd.catalog_index WHERE id = ANY (ARRAY(
    SELECT index_id FROM crawlerd.lister WHERE subscriber = %(subscriber)s
    UNION SELECT id FROM crawlerd.catalog_index WHERE static AND node_id = %(subscriber)s
));

-- name: count_seller_trigger
-- A rate limit. Each trigger moves the seller's `clock` 1 s ahead, and no row is returned if that would put it more
-- than `burst` seconds in the future.
INSERT INTO crawlerd.seller_trigger AS seller VALUES (%(subscriber)s, now() + interval '1s')
ON CONFLICT (subscriber) DO UPDATE SET clock = greatest(seller.clock, now()) + interval '1s'
WHERE seller.clock <= clock_timestamp() + (%(burst)s - 1) * interval '1s'
RETURNING clock;

-- name: add_for_seller
INSERT INTO crawlerd.trigger_run (id, networks, networks_hash, unlisted, started_at, subscriber, indexes)
VALUES (gen_random_uuid(), '{}', %(hash)s, '{}', now(), %(subscriber)s, %(indexes)s::uuid[])
RETURNING id::text;

-- name: join_or_add
INSERT INTO crawlerd.trigger_run AS run (id, networks, networks_hash, unlisted, has_key)
VALUES (gen_random_uuid(), %(networks)s::text[], %(hash)s, %(networks)s::text[], %(has_key)s)
ON CONFLICT (networks_hash) WHERE started_at IS NULL DO UPDATE SET has_key = run.has_key OR excluded.has_key
RETURNING id::text;

-- name: waits
-- A rate limit. Each triggered listing moves trigger_clock 1 s ahead, so three may start at once, then one a second.
-- The wait grows by `cost` for each of the network's indexes.
WITH added AS (INSERT INTO crawlerd.network (id) SELECT unnest(%(networks)s::text[]) ON CONFLICT DO NOTHING)
SELECT name, coalesce(extract(epoch FROM trigger_clock - now())::float8 - 2
                      + %(cost)s * (SELECT count(*) FROM crawlerd.lister WHERE network = name), 0) AS wait
FROM unnest(%(networks)s::text[]) AS name LEFT JOIN crawlerd.network ON id = name;

-- name: start
WITH started AS (
    UPDATE crawlerd.trigger_run SET started_at = coalesce(started_at, now())
    WHERE finished_at IS NULL AND %(network)s = ANY (unlisted) RETURNING id::text, has_key
), spent AS (
    UPDATE crawlerd.network SET trigger_clock = greatest(trigger_clock, now()) + interval '1s'
    WHERE id = %(network)s AND EXISTS (SELECT FROM started)
)
SELECT id, has_key FROM started;

-- name: mark_listed
UPDATE crawlerd.trigger_run SET
    unlisted = array_remove(unlisted, %(network)s),
    errors = errors || jsonb_strip_nulls(jsonb_build_object(%(network)s::text, %(error)s::text))
WHERE id = ANY (%(ids)s::uuid[]);

-- name: progress
-- Progress is computed from the indexes and catalogs, so a run needs no row for each index or catalog.
LATERAL (
    WITH ix AS (
        SELECT id, coalesce(polled_at >= run.started_at, false) AS polled, error FROM crawlerd.catalog_index
        WHERE id IN (SELECT index_id FROM crawlerd.lister WHERE network = ANY (run.networks))
        UNION ALL
        -- A poll that began before a seller's trigger does not count. Its job stays in the queue and runs again.
        SELECT id, coalesce(polled_at >= run.started_at, false) AND NOT EXISTS (
                   SELECT FROM crawlerd.job WHERE (kind, key) = ('poll', catalog_index.id::text)
                   AND enqueued_at <= polled_at AND (token IS NOT NULL OR tried_at IS NULL)), error
        FROM crawlerd.catalog_index WHERE id = ANY (run.indexes)
    ), touched AS MATERIALIZED (
        SELECT (SELECT outcome FROM crawlerd.journal
                WHERE (node_id, catalog_id) = (catalog.node_id, catalog.catalog_id) AND at >= run.started_at
                  AND outcome IS NOT NULL
                  AND (kind = 'fault' OR (kind = 'push' AND (shown IS NOT NULL OR outcome = 'failed')))
                ORDER BY at DESC, id DESC LIMIT 1) AS outcome,
               (SELECT state = 'queued' AND (token IS NOT NULL OR tried_at IS NULL) FROM crawlerd.job
                WHERE (kind, key) = ('sync', catalog.id::text)) IS TRUE AS pending,
               (SELECT count(refusal_code) > 0 FROM crawlerd.listing WHERE listing.catalog = catalog.id) AS refused
        FROM crawlerd.catalog WHERE index_id IN (SELECT id FROM ix WHERE polled)
    )
    SELECT run.unlisted = '{}' AND indexes.polled = indexes.total AND catalogs.pending = 0 AS finished,
           json_build_object('indexes', to_json(indexes.*), 'catalogs', to_json(catalogs.*)) AS counts
    FROM (SELECT count(*) AS total, count(*) FILTER (WHERE polled) AS polled,
                 count(*) FILTER (WHERE polled AND error IS NOT NULL) AS failed FROM ix) AS indexes,
         (SELECT count(*) FILTER (WHERE pending) AS pending,
                 count(*) FILTER (WHERE NOT pending AND outcome = 'pushed') AS pushed,
                 count(*) FILTER (WHERE NOT pending AND outcome = 'wiped') AS wiped,
                 count(*) FILTER (WHERE NOT pending AND outcome = 'skipped') AS skipped,
                 count(*) FILTER (WHERE NOT pending AND outcome = 'failed') AS failed,
                 count(*) FILTER (WHERE refused) AS refused FROM touched) AS catalogs
) AS progress;

-- name: read
SELECT id::text, subscriber, networks, errors, created_at, started_at, finished_at, run.counts, true AS finished
FROM crawlerd.trigger_run AS run WHERE id = %(id)s AND finished_at IS NOT NULL
UNION ALL
SELECT id::text, subscriber, networks, errors, created_at, started_at, now(), progress.counts, progress.finished
FROM crawlerd.trigger_run AS run, {progress} WHERE id = %(id)s AND finished_at IS NULL;

-- name: listed_runs
SELECT * FROM crawlerd.trigger_run WHERE finished_at IS NULL AND unlisted = '{}';

-- name: close_finished
-- Stores the final counts, which later syncs would change. Sellers' runs are many and cheap to count, so a call
-- checks 200 of them and only 20 runs of networks.
UPDATE crawlerd.trigger_run SET finished_at = now(), counts = done.counts
FROM (
    SELECT id, progress.counts, progress.finished, created_at
    FROM (({listed_runs} AND subscriber IS NULL ORDER BY random() LIMIT 20)
          UNION ALL ({listed_runs} AND subscriber IS NOT NULL ORDER BY random() LIMIT 200)) AS run, {progress}
) AS done
WHERE trigger_run.id = done.id AND (done.finished OR done.created_at < now() - interval '1 hour');

-- name: prune_clocks
DELETE FROM crawlerd.seller_trigger WHERE clock < now();

-- name: prune
DELETE FROM crawlerd.trigger_run WHERE finished_at IS NOT NULL AND (
    finished_at < now() - %(seconds)s * interval '1s'
    OR created_at < (SELECT created_at FROM crawlerd.trigger_run ORDER BY created_at DESC OFFSET %(kept)s LIMIT 1)
);

-- name: open_for_job
-- A seller's own trigger is preferred to one of its whole network.
WITH own AS MATERIALIZED (
    SELECT CASE kind WHEN 'poll' THEN key::uuid WHEN 'sync' THEN (SELECT index_id FROM crawlerd.catalog WHERE id = key::uuid) END
    AS index_id FROM crawlerd.job WHERE (kind, key) = (%(kind)s, %(key)s)
)
SELECT id::text FROM crawlerd.trigger_run, own
WHERE finished_at IS NULL AND (
    index_id = ANY (indexes) OR %(key)s = ANY (unlisted)
    OR networks && ARRAY(SELECT network FROM crawlerd.lister WHERE lister.index_id = own.index_id))
ORDER BY subscriber IS NULL, created_at DESC LIMIT 1;
