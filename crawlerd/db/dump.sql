-- name: clear
-- The statements that leave the schema `crawlerd` in place and empty.
SELECT 'CREATE SCHEMA crawlerd' AS statement WHERE to_regnamespace('crawlerd') IS NULL
UNION ALL
SELECT 'DROP ' || CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END
       || ' IF EXISTS crawlerd.' || quote_ident(relname) || ' CASCADE'
FROM (SELECT * FROM pg_class WHERE relnamespace = to_regnamespace('crawlerd') AND relkind IN ('r', 'S')
      ORDER BY relkind DESC) AS relation
UNION ALL
SELECT 'DROP ROUTINE ' || oid::regprocedure || ' CASCADE' FROM pg_proc WHERE pronamespace = to_regnamespace('crawlerd');
