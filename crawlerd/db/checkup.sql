-- name: facts
SELECT extract(epoch FROM clock_timestamp())::float8 AS clock, pg_is_in_recovery() AS is_standby,
       current_setting('transaction_read_only')::boolean AS is_read_only,
       current_setting('server_version') AS version, current_setting('max_connections')::integer AS max_connections,
       coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = 'crawlerd'),
                has_database_privilege(current_database(), 'CREATE')) AS may_create,
       to_regclass('crawler_catalog') IS NOT NULL AS has_onix_tables;

-- name: backend
SELECT pg_backend_pid() AS pid;

-- name: write_nothing
DELETE FROM crawlerd.job WHERE false;
