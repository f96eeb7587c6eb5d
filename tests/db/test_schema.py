"""`migrations/schema.sql` equals a migrated database, and the schema can be published for logical replication."""

import ast
import re

import psycopg
import pytest

from crawlerd.db import migrate
from crawlerd.db.database import Database, Dsn
from tests.support import ROOT, goods

AS_THE_FIRST_RELEASE_MADE_IT = (
    "CREATE TABLE crawlerd.migration (version integer PRIMARY KEY,"
    " compatible boolean NOT NULL, applied_by text NOT NULL, applied_at timestamptz DEFAULT now())"
)
IN_SCHEMA = "relnamespace = 'crawlerd'::regnamespace"
DEFINITIONS = {
    "relations": "SELECT relname, relkind, relpersistence, relreplident, reloptions,"
    " (SELECT reloptions FROM pg_class AS toast WHERE toast.oid = own.reltoastrelid)"
    f" FROM pg_class AS own WHERE {IN_SCHEMA}",
    # The order of columns counts, because some statements insert without naming them.
    "columns": "SELECT relname, rank() OVER (PARTITION BY relname ORDER BY attnum), attname,"
    " format_type(atttypid, atttypmod), attcollation::regcollation::text, attnotnull, attidentity, attgenerated,"
    " attstorage, attcompression, pg_get_expr(adbin, adrelid),"
    # Some servers add the option pg_attver to every column, with a value that differs each time.
    " ARRAY(SELECT option FROM unnest(attoptions) AS option WHERE NOT starts_with(option, 'pg_attver='))"
    " FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid"
    " LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)"
    f" WHERE {IN_SCHEMA} AND relkind = 'r' AND attnum > 0 AND NOT attisdropped",
    "constraints": "SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint"
    " WHERE connamespace = 'crawlerd'::regnamespace",
    "indexes": "SELECT indexdef FROM pg_indexes WHERE schemaname = 'crawlerd'",
    "sequences": "SELECT sequencename, data_type::text, start_value, increment_by, max_value, cycle, cache_size"
    " FROM pg_sequences WHERE schemaname = 'crawlerd'",
    "functions": "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'crawlerd'::regnamespace",
    "triggers": "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal",
}


def tables(connection):
    return [
        name
        for (name,) in connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'crawlerd'")
    ]


def described(connection):
    found = {(kind, repr(row)) for kind, query in DEFINITIONS.items() for row in connection.execute(query)}
    assert {kind for kind, _ in found} == DEFINITIONS.keys()
    for table in set(tables(connection)) - {"migration"}:
        columns = "length(key)" if table == "operator_key" else "*"  # Each database makes its own key.
        rows = connection.execute(f"SELECT {columns} FROM crawlerd.{table}")
        found |= {(f"rows of {table}", repr(row)) for row in rows}
    return found


def test_the_schema_file_equals_a_migrated_database(dsn, empty_dsn):
    with Database(Dsn(empty_dsn)) as database, database.direct() as session, session.transaction():
        session.execute("CREATE SCHEMA crawlerd")
        session.execute(AS_THE_FIRST_RELEASE_MADE_IT)
        for each in migrate.shipped():
            migrate.apply(session, each)
    with psycopg.connect(dsn) as from_file, psycopg.connect(empty_dsn) as migrated:
        assert described(from_file) == described(migrated)


def test_every_table_in_the_schema_file_has_a_comment():
    assert re.findall(r"^(?!-- ).*\nCREATE TABLE (\S+)", migrate.current_schema(), re.MULTILINE) == []


def test_migrations_are_numbered_without_gaps_and_import_nothing_of_crawlerd():
    versions = [each.version for each in migrate.shipped()]
    assert versions == list(range(1, len(versions) + 1))
    steps = list((ROOT / "migrations").glob("0*.py"))
    assert steps
    for path in steps:
        imports = [
            n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Import | ast.ImportFrom)
        ]
        assert not re.search(r"crawlerd|from \.", "\n".join(map(ast.unparse, imports))), path


@pytest.fixture
def published(dsn):
    """A connection to a database whose tables are all published, as backup and analytics tools arrange."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        yield connection


def test_every_table_has_a_primary_key_and_takes_deletes_while_published(published):
    keyed = published.execute(
        f"SELECT relname FROM pg_class JOIN pg_index ON indrelid = pg_class.oid WHERE {IN_SCHEMA} AND indisprimary"
    )
    assert sorted(name for (name,) in keyed) == sorted(tables(published))
    for table in tables(published):
        published.execute(f"DELETE FROM crawlerd.{table}")


@pytest.mark.usefixtures("published")
def test_syncs_update_and_prune_while_published(world):
    mill = world.publisher("mill.example")
    for price in (1, 2):
        mill.publish(goods("flour", price=price))
        assert world.sync() == {}
    world.assert_holds(goods("flour", price=2))
    world.sql("UPDATE crawlerd.journal SET at = at - interval '1 year'")
    world.sql("UPDATE crawlerd.revision SET seen_at = seen_at - interval '1 year'")
    world.sweep_next_time()
    assert world.sync() == {}
    assert world.sql("SELECT number FROM crawlerd.revision") == [(2,)]
    assert world.sql("SELECT DISTINCT revision FROM crawlerd.journal") == [(2,)]
