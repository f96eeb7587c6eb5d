-- `OFFSET 0` keeps a subquery a lookup for each row. As a join it may read all the rows of a catalog for each.

-- name: horizon
-- A journal row has the time at which its transaction began, and is seen only when that ends. So the marks wait
-- for open transactions, except those that are too old to be a sync's, such as a backup.
SELECT least(now() - %(seconds)s * interval '1s', min(xact_start)) AS at FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start > now() - interval '5 minutes';

-- name: mark
SELECT at, id FROM crawlerd.prune_mark WHERE name = %(name)s;

-- name: move_mark
INSERT INTO crawlerd.prune_mark (name, at, id) VALUES (%(name)s, %(at)s, %(id)s)
ON CONFLICT (name) DO UPDATE SET at = excluded.at, id = excluded.id;

-- name: read_on
SELECT at, id, node_id, catalog_id FROM crawlerd.journal
WHERE (at, id) > (%(after_at)s, %(after_id)s) AND (at, id) <= (%(until_at)s, %(until_id)s)
ORDER BY at, id LIMIT %(limit)s;

-- name: touched
-- The catalogs that a stretch of the journal names, each with its last acknowledgement up to the stretch's end.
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

-- name: first_young_revision
-- Numbers rise with time, so this bounds a scan to the revisions that were seen before the stretch's end.
coalesce((SELECT number FROM crawlerd.revision WHERE catalog = touched.id AND seen_at > %(at)s ORDER BY number LIMIT 1),
         2147483647);

-- name: delete_revisions
-- A sync points only to a new revision, or to one that a pointer held when it began, and moves pointers and writes
-- the journal in one transaction. So whatever this statement's snapshot finds unused stays unused.
WITH touched AS MATERIALIZED ({touched})
DELETE FROM crawlerd.revision WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM touched, LATERAL (
        SELECT ctid, number FROM crawlerd.revision WHERE catalog = touched.id AND number < {first_young_revision} OFFSET 0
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
          ) AS showing
          WHERE (showing.at, showing.id) > (%(at)s, %(id)s) OFFSET 0)
    LIMIT %(limit)s
))
RETURNING 1;

-- name: delete_files
-- Steps from chain to chain without reading their files. A chain's revisions are numbered from the chain's own
-- number with no other chain's in between, so it is in use only if the first revision left from there uses it.
WITH RECURSIVE touched AS MATERIALIZED ({touched}), chains AS (
    SELECT id AS catalog, {first_young_revision} AS young, 0 AS chain FROM touched WHERE id IS NOT NULL
    UNION ALL
    SELECT catalog, young, (SELECT min(chain) FROM crawlerd.chain_file WHERE catalog = chains.catalog AND chain > chains.chain)
    FROM chains WHERE chain < young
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

-- name: delete_rows
-- Operators' acts stay, and so do each catalog's last acknowledgement and the rows of revisions that are kept.
-- Of those, one that is itself an acknowledgement must go when a later one does, or it would speak for that time.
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
