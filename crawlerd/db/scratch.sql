-- name: tables
-- Lists the tables in the order of their creation, so that filling them in turn satisfies the foreign keys.
SELECT relname AS name, string_agg(quote_ident(attname), ', ') AS columns
FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
WHERE relnamespace = pg_my_temp_schema() AND relname = ANY (%(names)s::text[])
  AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
GROUP BY pg_class.oid, relname ORDER BY pg_class.oid;

-- name: end_leases
UPDATE crawlerd.job SET token = NULL, holder = NULL, leased_until = NULL, again = false WHERE token IS NOT NULL;
