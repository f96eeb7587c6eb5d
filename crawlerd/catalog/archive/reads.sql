-- name: provider_act_is_chosen
-- It concerns the catalogs that the provider had then. A block also concerns those that came later.
(%(catalogs)s::text[] IS NULL
 AND (%(providers)s::text[] IS NULL OR detail::jsonb ->> 'providerId' = ANY (%(providers)s)))
OR EXISTS (
    SELECT FROM picked WHERE picked.node_id = journal.node_id AND (
        detail::jsonb -> 'catalogIds' ? picked.catalog_id
        OR (detail::jsonb ->> 'act' = 'block' AND EXISTS (
            SELECT FROM crawlerd.revision
            WHERE revision.catalog = picked.id AND provider_id = detail::jsonb ->> 'providerId'))));

-- name: picked
WITH picked AS (SELECT id, node_id, catalog_id FROM crawlerd.catalog WHERE {chosen});

-- name: chosen_rows
-- An empty catalog_id stands for a whole node or one of its providers, and an empty node_id for every node.
-- A named node may have acts and no catalog.
crawlerd.journal
WHERE ((%(nodes)s::text[] IS NULL AND %(catalogs)s::text[] IS NULL AND %(providers)s::text[] IS NULL)
       OR node_id = ANY (ARRAY(SELECT DISTINCT node_id FROM picked) || %(nodes)s::text[] || ''::text))
  AND (%(catalogs)s::text[] IS NULL OR catalog_id = ANY (%(catalogs)s::text[] || ''::text))
  AND (%(providers)s::text[] IS NULL OR catalog_id = ''
       OR (node_id, catalog_id) IN (SELECT node_id, catalog_id FROM picked))
  AND CASE WHEN kind <> 'act' OR catalog_id <> '' THEN true
           WHEN detail::jsonb ? 'providerId' THEN {provider_act_is_chosen}
           ELSE true END;

-- name: history
-- The newest rows first.
{picked}
SELECT at, node_id, catalog_id, kind, outcome, revision, entry_version, shown, error, detail,
       EXISTS (
           SELECT FROM crawlerd.catalog JOIN crawlerd.revision ON revision.catalog = catalog.id
           WHERE (catalog.node_id, catalog.catalog_id, revision.number) = (event.node_id, event.catalog_id, event.revision)
       ) AS archived,
       (SELECT min(at) FROM (
            SELECT at FROM crawlerd.journal
            WHERE (node_id, catalog_id, revision) = (event.node_id, event.catalog_id, event.revision)
              AND shown IS NOT NULL AND event.kind = 'revision' OFFSET 0
        ) AS showing) AS acknowledged_at
FROM (SELECT * FROM {chosen_rows} ORDER BY at DESC, id DESC LIMIT %(limit)s OFFSET %(offset)s) AS event
ORDER BY at DESC, id DESC;

-- name: history_total
{picked} SELECT count(*) FROM {chosen_rows};

-- name: catalogs
-- `revision` is the last one that was acknowledged, or else the newest. A retired catalog has neither.
SELECT id::text, node_id, catalog_id, state, coalesce(acked_revision, revision) AS revision
FROM crawlerd.catalog
WHERE {chosen}
ORDER BY node_id, catalog_id;

-- name: its_journal
crawlerd.journal WHERE node_id = %(node_id)s AND catalog_id = %(catalog_id)s;

-- name: moment
-- Pruning takes an acknowledgement only once it has read past a later one, so while the first that is left lies
-- ahead of the mark, none was taken. Rows from before the archive are pushes without detail, and converted copies.
WITH last AS (
    SELECT * FROM {its_journal} AND shown IS NOT NULL AND at <= %(at)s ORDER BY at DESC, id DESC LIMIT 1
), first AS (
    SELECT min(at) AS at FROM {its_journal} AND shown IS NOT NULL
)
SELECT last.shown AS state, last.revision, last.at AS since,
       EXISTS (SELECT FROM crawlerd.revision WHERE catalog = %(id)s AND number = last.revision) AS archived,
       (SELECT max(at) FROM {its_journal} AND kind = 'push' AND outcome = 'failed'
           AND at > coalesce(last.at, '-infinity') AND at <= %(at)s) AS failed_push_at,
       first.at AS first_acknowledged_at,
       last.at IS NULL AND (
           EXISTS (SELECT FROM crawlerd.prune_mark WHERE name = 'journal' AND prune_mark.at >= first.at)
           OR EXISTS (SELECT FROM {its_journal}
                      AND ((kind = 'push' AND detail IS NULL AND shown IS NULL)
                           OR (kind = 'revision' AND detail LIKE '{"converted"%%')))
       ) AS has_lost_its_start
FROM first LEFT JOIN last ON true;
