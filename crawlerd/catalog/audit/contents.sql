-- name: delivery
SELECT to_json(delivery.*) AS delivery, greatest(acked_at, sent_at) > %(since)s AS was_sent_since
FROM crawlerd.delivery WHERE (id, target) = (%(id)s, %(target)s);

-- name: of_catalog
crawlerd.journal WHERE (node_id, catalog_id) = (%(node_id)s, %(catalog_id)s);

-- name: pushes
-- The pushes from the last one that was acknowledged before `since`.
SELECT at, revision, detail FROM {of_catalog} AND kind = 'push' AND at >= coalesce(
    (SELECT at FROM {of_catalog} AND at <= %(since)s AND shown IS NOT NULL AND outcome <> 'unchanged' ORDER BY at DESC LIMIT 1),
    %(since)s)
  AND outcome <> 'unchanged';

-- name: offers_of_others
-- Footprints from before schema 16 do not say which provider-wide offers were sent.
WITH wide AS (
    SELECT offers FROM crawlerd.footprint WHERE provider_id = %(provider)s AND wide_offers = 'sent' AND id <> %(id)s
)
SELECT ARRAY(SELECT offer FROM crawlerd.link WHERE host = %(id)s) AS linked,
       ARRAY(SELECT unnest(offers) FROM wide) AS wide, EXISTS (SELECT FROM wide WHERE offers = '{}') AS has_unrecorded;

-- name: newest_files
SELECT role, blob FROM crawlerd.chain_file WHERE catalog = %(catalog)s::uuid ORDER BY chain DESC, place DESC LIMIT 2001;

-- name: last_removal
-- The text is matched as it is, because JSON with U+0000 cannot be cast.
SELECT revision FROM (SELECT revision, detail FROM {of_catalog} AND kind = 'revision' ORDER BY at DESC LIMIT 1000) AS edit
WHERE revision <= %(revision)s AND detail ~ '"resources":\{"added":[0-9]+,"changed":[0-9]+,"removed":[1-9]'
ORDER BY revision DESC LIMIT 1;
