-- name: facts
SELECT extract(epoch FROM clock_timestamp())::float8 AS clock, pg_backend_pid() AS pid, pg_is_in_recovery() AS is_standby,
       current_setting('server_version') AS version, current_setting('max_connections')::integer AS max_connections,
       coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = 'crawlerd'),
                has_database_privilege(current_database(), 'CREATE')) AS may_create,
       to_regclass('crawler_catalog') IS NOT NULL AS has_onix_tables;
