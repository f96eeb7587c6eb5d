"""Ways for a database to be up but unusable, each for the length of a `with` block."""

from contextlib import contextmanager

import psycopg

_DISK = """
CREATE TABLE public.full_table (name text);
CREATE FUNCTION public.write_to_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF EXISTS (SELECT FROM public.full_table WHERE name = TG_TABLE_NAME) THEN
        RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device';
    END IF;
    RETURN NULL;
END $$"""
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'crawlerd' ORDER BY 1"
_END_OTHER_SESSIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND application_name = 'crawlerd'"""


@contextmanager
def _admin(dsn):
    with psycopg.connect(dsn, autocommit=True, options="-c default_transaction_read_only=off") as admin:
        yield admin


def tables(dsn):
    with _admin(dsn) as admin:
        return [name for (name,) in admin.execute(_TABLES)]


@contextmanager
def read_only(dsn):
    """Ends crawlerd's sessions, as a failover does. Sessions opened in the block stay read-only afterwards."""
    with _admin(dsn) as admin:
        alter = f'ALTER DATABASE "{admin.info.dbname}"'
        admin.execute(f"{alter} SET default_transaction_read_only = on")
        try:
            admin.execute(_END_OTHER_SESSIONS)
            yield
        finally:
            admin.execute(f"{alter} RESET default_transaction_read_only")


def install_disk(dsn):
    """Adds the triggers that `disk_full` needs."""
    with _admin(dsn) as admin:
        admin.execute(_DISK)
        for table in tables(dsn):
            admin.execute(
                f"CREATE TRIGGER disk AFTER INSERT OR UPDATE ON crawlerd.{table}"
                " FOR EACH ROW EXECUTE FUNCTION public.write_to_disk()"
            )


@contextmanager
def disk_full(dsn, full_tables):
    """Refuses writes to `full_tables`. On a real full disk, too, tables with room in their files still work."""
    with _admin(dsn) as admin:
        admin.execute("INSERT INTO public.full_table SELECT unnest(%s::text[])", [full_tables])
        try:
            yield
        finally:
            admin.execute("DELETE FROM public.full_table")


@contextmanager
def locked(dsn, table):
    with _admin(dsn) as admin, admin.transaction():
        admin.execute(f"LOCK TABLE crawlerd.{table}")
        yield
