-- name: item
SELECT key, is_offer, body, links FROM crawlerd.item WHERE catalog = %(catalog)s::uuid;

-- name: excerpt
-- The items asked for, the resources that the offers among them name, and the offers of all those resources.
WITH asked AS MATERIALIZED ({item} AND key = ANY (%(keys)s::uuid[])),
resources AS MATERIALIZED (
    {item} AND key = ANY (ARRAY(
        SELECT key FROM asked WHERE NOT is_offer UNION SELECT unnest(links) FROM asked WHERE is_offer))
), offers AS MATERIALIZED (
    {item} AND key = ANY (ARRAY(SELECT key FROM asked WHERE is_offer UNION SELECT unnest(links) FROM resources))
)
SELECT frame, names_resources, names_outsiders,
       (SELECT array_agg(body) FROM resources) AS resources, (SELECT array_agg(body) FROM offers) AS offers
FROM crawlerd.item_set
WHERE (catalog, chain, chain_length) = (%(catalog)s::uuid, %(chain)s, %(length)s)
  AND (SELECT coalesce(sum(octet_length(body)), 0) FROM (TABLE resources UNION ALL TABLE offers) AS found)
      <= %(most_bytes)s;

-- name: remove
DELETE FROM crawlerd.item WHERE catalog = %(catalog)s::uuid AND key = ANY (%(keys)s::uuid[]);

-- name: upsert
INSERT INTO crawlerd.item (catalog, key, is_offer, body, links)
SELECT %(catalog)s::uuid, * FROM json_to_recordset(%(items)s::json) AS new (key uuid, is_offer boolean, body text, links uuid[])
ON CONFLICT (catalog, key) DO UPDATE SET body = excluded.body, links = excluded.links;

-- name: set_outline
INSERT INTO crawlerd.item_set (catalog, chain, chain_length, frame, names_resources, names_outsiders)
VALUES (%(catalog)s, %(chain)s, %(length)s, %(frame)s, %(names_resources)s, %(names_outsiders)s)
ON CONFLICT (catalog) DO UPDATE SET
    chain = excluded.chain, chain_length = excluded.chain_length, frame = excluded.frame,
    names_resources = excluded.names_resources, names_outsiders = excluded.names_outsiders;

-- name: forget
WITH outlines AS (DELETE FROM crawlerd.item_set WHERE catalog = ANY (%(catalogs)s::uuid[]))
DELETE FROM crawlerd.item WHERE catalog = ANY (%(catalogs)s::uuid[]);
