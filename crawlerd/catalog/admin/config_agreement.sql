-- name: lock
-- Whoever changes the target or the scope holds this, from before comparing them.
SELECT pg_advisory_xact_lock(hashtext('crawlerd.scope'), 0);

-- name: scope
SELECT ARRAY(SELECT id FROM crawlerd.network WHERE configured AND NOT leaving) AS networks,
       ARRAY(SELECT url FROM crawlerd.catalog_index WHERE static) AS static_indexes;
