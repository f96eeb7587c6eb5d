-- `OFFSET 0` makes Postgres run a subquery as an index lookup. As a join, it may read all of a catalog's rows each time.

-- name: cutoff
-- A journal row carries its transaction's start time, but is visible only after the commit. So the cutoff never passes
-- the start of an open transaction. A transaction older than 5 minutes, such as a backup, is not a sync and is ignored.
SELECT least(now() - %(seconds)s * interval '1s', min(xact_start)) AS at FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start > now() - interval '5 minutes';

-- name: mark
SELECT at, id FROM crawlerd.prune_mark WHERE name = %(name)s;

-- name: move_mark
INSERT INTO crawlerd.prune_mark (name, at, id) VALUES (%(name)s, %(at)s, %(id)s)
ON CONFLICT (name) DO UPDATE SET at = excluded.at, id = excluded.id;

-- name: read_batch
SELECT at, id, node_id, catalog_id FROM crawlerd.journal
WHERE (at, id) > (%(after_at)s, %(after_id)s) AND (at, id) <= (%(until_at)s, %(until_id)s)
ORDER BY at, id LIMIT %(limit)s;

-- name: touched
-- The catalogs in a batch of journal rows, each with its last acknowledgement up to the end of the batch.
SELECT named.node_id, named.catalog_id, catalog.id, catalog.revision, catalog.acked_revision,
       last_ack.id AS last_ack_row, last_ack.revision AS last_ack_revision
FROM json_to_recordset(%(catalogs)s::json) AS named (node_id text, catalog_id text)
LEFT JOIN LATERAL (
    SELECT * FROM crawlerd.catalog WHERE (node_id, catalog_id) = (named.node_id, named.catalog_id) LIMIT 1
) AS catalog ON true
LEFT JOIN LATERAL (
    SELECT id, revision FROM crawlerd.journal
    WHERE (node_id, catalog_id) = (named.node_id, named.catalog_id) AND (at, id) <= (%(at)s, %(id)s)
      AND shown IS NOT NULL
    ORDER BY at DESC, id DESC LIMIT 1
) AS last_ack ON true;

-- name: first_recent_revision
-- The first revision seen after the end of the batch. Numbers rise with time, so this bounds the scan of old revisions.
coalesce((SELECT number FROM crawlerd.revision WHERE catalog = touched.id AND seen_at > %(at)s ORDER BY number LIMIT 1),
         2147483647);

-- name: delete_revisions
-- A sync refers only to a new revision or to one that was in use when the sync began, and it stores the reference and
-- its journal row in one transaction. So a revision that is unused in this statement's snapshot stays unused.
WITH touched AS MATERIALIZED ({touched})
DELETE FROM crawlerd.revision WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM touched, LATERAL (
        SELECT ctid, number FROM crawlerd.revision WHERE catalog = touched.id AND number < {first_recent_revision} OFFSET 0
    ) AS old
    WHERE old.number IS DISTINCT FROM touched.revision
      AND old.number IS DISTINCT FROM touched.acked_revision
      AND old.number IS DISTINCT FROM touched.last_ack_revision
      AND NOT EXISTS (
          SELECT FROM crawlerd.delivery
          WHERE delivery.catalog = touched.id AND old.number IN (delivery.acked_revision, delivery.pending_revision)
          OFFSET 0)
      AND NOT EXISTS (
          SELECT FROM (
              SELECT at, id FROM crawlerd.journal
              WHERE (node_id, catalog_id, revision) = (touched.node_id, touched.catalog_id, old.number)
                AND shown IS NOT NULL OFFSET 0
          ) AS ack
          WHERE (ack.at, ack.id) > (%(at)s, %(id)s) OFFSET 0)
    LIMIT %(limit)s
))
RETURNING 1;

-- name: delete_files
-- Deletes the files of unused chains, skipping from chain to chain through the index. A chain's id is the number of its
-- first revision, and its revisions are consecutive. So a chain is in use only if the lowest remaining revision at or
-- above its id belongs to it.
WITH RECURSIVE touched AS MATERIALIZED ({touched}), chains AS (
    SELECT id AS catalog, {first_recent_revision} AS recent, 0 AS chain FROM touched WHERE id IS NOT NULL
    UNION ALL
    SELECT catalog, recent, (SELECT min(chain) FROM crawlerd.chain_file WHERE catalog = chains.catalog AND chain > chains.chain)
    FROM chains WHERE chain < recent
)
DELETE FROM crawlerd.chain_file WHERE ctid = ANY (ARRAY(
    SELECT file.ctid FROM chains, LATERAL (
        SELECT ctid FROM crawlerd.chain_file WHERE (catalog, chain) = (chains.catalog, chains.chain) OFFSET 0
    ) AS file
    WHERE chains.chain IS DISTINCT FROM (
        SELECT chain FROM crawlerd.revision WHERE catalog = chains.catalog AND number >= chains.chain ORDER BY number LIMIT 1)
    LIMIT %(limit)s
))
RETURNING blob;

-- name: delete_listed_changes
-- A revision takes over only places that the one before it has, so none is needed below the oldest revision's first.
WITH touched AS MATERIALIZED ({touched})
DELETE FROM crawlerd.listed_change WHERE ctid = ANY (ARRAY(
    SELECT unused.ctid FROM touched LEFT JOIN LATERAL (
        SELECT coalesce(change_list, number) AS list, (SELECT min(run) FROM unnest(change_runs) AS run) AS place
        FROM crawlerd.revision WHERE catalog = touched.id ORDER BY number LIMIT 1
    ) AS oldest ON true, LATERAL (
        SELECT ctid FROM crawlerd.listed_change
        WHERE catalog = touched.id AND (list, place) < (coalesce(oldest.list, 2147483647), coalesce(oldest.place, 0)) OFFSET 0
    ) AS unused
));

-- name: delete_rows
-- Keeps operators' acts, each catalog's last acknowledgement, and the `revision` rows of revisions that are still stored.
-- A `revision` row that is also an acknowledgement is deleted when a later acknowledgement is. Otherwise history would
-- show the older revision as on sale.
WITH touched AS MATERIALIZED ({touched})
DELETE FROM crawlerd.journal WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM touched, LATERAL (
        SELECT ctid, id, kind, revision, shown FROM crawlerd.journal
        WHERE (node_id, catalog_id) = (touched.node_id, touched.catalog_id) AND (at, id) <= (%(at)s, %(id)s) OFFSET 0
    ) AS old
    WHERE old.kind <> 'act' AND old.id IS DISTINCT FROM touched.last_ack_row
      AND NOT (old.kind = 'revision' AND old.shown IS NULL
               AND EXISTS (SELECT FROM crawlerd.revision WHERE (catalog, number) = (touched.id, old.revision) OFFSET 0))
));
