-- name: provider_act_is_chosen
-- An act on a provider concerns the catalogs that the provider had at the time. A block also concerns later catalogs.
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
-- A selected node may have acts, such as a block, without having a catalog.
crawlerd.journal
WHERE ((%(nodes)s::text[] IS NULL AND %(catalogs)s::text[] IS NULL AND %(providers)s::text[] IS NULL)
       OR node_id = ANY (ARRAY(SELECT DISTINCT node_id FROM picked) || %(nodes)s::text[] || ''::text))
  AND (%(catalogs)s::text[] IS NULL OR catalog_id = ANY (%(catalogs)s::text[] || ''::text))
  AND (%(providers)s::text[] IS NULL OR catalog_id = ''
       OR (node_id, catalog_id) IN (SELECT node_id, catalog_id FROM picked))
  AND CASE WHEN kind <> 'act' OR catalog_id <> '' THEN true
           WHEN detail::jsonb ? 'providerId' THEN {provider_act_is_chosen}
           ELSE true END;

-- name: event_columns
at, id, node_id, catalog_id, kind, outcome, revision, entry_version, shown, error, detail,
       EXISTS (
           SELECT FROM crawlerd.catalog JOIN crawlerd.revision ON revision.catalog = catalog.id
           WHERE (catalog.node_id, catalog.catalog_id, revision.number) = (event.node_id, event.catalog_id, event.revision)
       ) AS archived,
       (SELECT min(at) FROM (
            SELECT at FROM crawlerd.journal
            WHERE (node_id, catalog_id, revision) = (event.node_id, event.catalog_id, event.revision)
              AND shown IS NOT NULL AND event.kind = 'revision' OFFSET 0
        ) AS ack) AS acknowledged_at;

-- name: history_after
{picked}
SELECT {event_columns} FROM (
    SELECT * FROM {chosen_rows} AND (at, id) > (%(at)s, %(id)s) AND at < %(until)s ORDER BY at, id LIMIT %(limit)s
) AS event
ORDER BY at, id;

-- name: history
-- The newest rows first.
{picked}
SELECT {event_columns}
FROM (SELECT * FROM {chosen_rows} ORDER BY at DESC, id DESC LIMIT %(limit)s OFFSET %(offset)s) AS event
ORDER BY at DESC, id DESC;

-- name: history_total
{picked} SELECT count(*) FROM {chosen_rows};

-- name: catalogs
-- `revision` is the last acknowledged revision, or else the newest. A retired catalog has neither.
SELECT id::text, node_id, catalog_id, state, coalesce(acked_revision, revision) AS revision
FROM crawlerd.catalog
WHERE {chosen}
ORDER BY node_id, catalog_id;

-- name: catalog_journal
crawlerd.journal WHERE node_id = %(node_id)s AND catalog_id = %(catalog_id)s;

-- name: moment
-- Pruning deletes an acknowledgement only after its mark has passed a later one. So if the oldest remaining
-- acknowledgement is after the mark, none was deleted.
WITH last AS (
    SELECT * FROM {catalog_journal} AND shown IS NOT NULL AND at <= %(at)s ORDER BY at DESC, id DESC LIMIT 1
), audit_before AS (
    SELECT at, outcome FROM {catalog_journal} AND kind = 'audit' AND at <= %(at)s ORDER BY at DESC, id DESC LIMIT 1
), audit_after AS (
    SELECT at, outcome FROM {catalog_journal} AND kind = 'audit' AND at > %(at)s ORDER BY at, id LIMIT 1
), first AS (
    SELECT min(at) AS at FROM {catalog_journal} AND shown IS NOT NULL
)
SELECT last.shown AS state, last.revision, last.at AS since,
       EXISTS (SELECT FROM crawlerd.revision WHERE catalog = %(id)s AND number = last.revision) AS archived,
       (SELECT max(at) FROM {catalog_journal} AND kind = 'push' AND outcome = 'failed'
           AND at > coalesce(last.at, '-infinity') AND at <= %(at)s) AS failed_push_at,
       (SELECT audit_before.at FROM audit_before WHERE outcome NOT IN ('equal', 'unseen') AND audit_before.at > last.at)
           AS found_damaged_at,
       (SELECT at FROM audit_after WHERE outcome NOT IN ('equal', 'unseen')) AS later_damaged_at,
       (SELECT act.at FROM (SELECT at, kind, detail FROM crawlerd.journal WHERE at > %(at)s ORDER BY at, id LIMIT 1) AS act
        WHERE kind = 'act' AND act.detail ~ '"act":"(resync --)?restored?"') AS restored_at,
       first.at AS first_acknowledged_at,
       last.at IS NULL AND (
           EXISTS (SELECT FROM crawlerd.prune_mark WHERE name = 'journal' AND prune_mark.at >= first.at)
           OR EXISTS (SELECT FROM {catalog_journal} AND before_archive)
       ) AS lacks_early_history
FROM first LEFT JOIN last ON true;
