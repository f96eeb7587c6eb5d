import json
import os
import secrets
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import jsonschema_rs
import psycopg
import pytest
import yaml
from hypothesis import HealthCheck, settings
from psycopg.conninfo import make_conninfo

from crawlerd.db.database import Database, Dsn
from crawlerd.db.embedded import throwaway_cluster
from crawlerd.db.migrate import migrate
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.storage import Storage
from tests.support import World, shared_data, unpack_commit

pytest_plugins = ["tests.tiers"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

RELEASES = ["55e7fbf", "975c8de"]
POSTGRES_OPTIONS = ["fsync = off", "max_connections = 300"]


def docker_is_running():
    import docker

    try:
        return docker.from_env(timeout=2).ping()
    except Exception:
        return False


@pytest.fixture(scope="session")
def server_dsn():
    if url := os.environ.get("CRAWLERD_TEST_DATABASE_URL"):
        yield url
    elif docker_is_running():
        from testcontainers.postgres import PostgresContainer

        command = "postgres " + " ".join(f"-c {option.replace(' ', '')}" for option in POSTGRES_OPTIONS)
        with PostgresContainer("postgres:16-alpine", driver=None).with_command(command) as container:
            yield container.get_connection_url()
    else:
        with throwaway_cluster(POSTGRES_OPTIONS) as (_, dsn):
            yield dsn


@contextmanager
def new_database(server_dsn, template="template0"):
    name = f"crawlerd_test_{secrets.token_hex(6)}"
    with psycopg.connect(server_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield name, make_conninfo(server_dsn, dbname=name)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def template(server_dsn):
    with new_database(server_dsn) as (name, dsn):
        migrate(Database(Dsn(dsn)))
        yield name


@pytest.fixture
def empty_dsn(server_dsn):
    with new_database(server_dsn) as (_, dsn):
        yield dsn


@pytest.fixture
def dsn(server_dsn, template):
    with new_database(server_dsn, template) as (_, dsn):
        yield dsn


@pytest.fixture
def database(dsn):
    with Database(Dsn(dsn), size=4, keyed=True) as database:
        yield database


@pytest.fixture
def world(database, tmp_path):
    with World(database, tmp_path) as world:
        yield world


@pytest.fixture
def mill(world):
    return world.publisher("mill.example")


@pytest.fixture
def rival(world):
    return world.publisher("rival.example")


@pytest.fixture
def new_world(server_dsn, template, tmp_path):
    """For tests that need several worlds, one after the other."""

    @contextmanager
    def make():
        with ExitStack() as stack:
            _, dsn = stack.enter_context(new_database(server_dsn, template))
            database = stack.enter_context(Database(Dsn(dsn), size=4, keyed=True))
            yield stack.enter_context(World(database, tmp_path))

    return make


@pytest.fixture
def host():
    """A test server on four loopback addresses. The crawler treats each address as one site, whatever the port."""
    with Host([f"127.0.0.{n}" for n in (1, 2, 3, 4)]) as host:
        yield host


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    """Gives a folder, named for a released commit, in which `python -m crawlerd` is that release."""
    return cache(lambda commit: unpack(commit, tmp_path_factory.mktemp("release") / commit))


@pytest.fixture(scope="session", params=RELEASES)
def release(request, released_code):
    return released_code(request.param)


def unpack(commit, folder):
    folder.mkdir()
    if not unpack_commit(commit, folder):
        pytest.skip(f"git lacks the released commit {commit}; a shallow clone needs `git fetch --unshallow`")
    return folder


@pytest.fixture
def state_home():
    """A folder for the embedded database, which Postgres's own user can reach."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o711)
        yield Path(folder)


@pytest.fixture(scope="session", autouse=True)
def beckn_schema():
    """Beckn's own schema for a catalog, which the sandbox's Discovery then applies too. None without the data."""
    try:
        document = yaml.load((shared_data("beckn") / "beckn.yaml").read_text(), yaml.CSafeLoader)
    except pytest.skip.Exception:
        return None
    components = json.loads(json.dumps({"schemas": document["components"]["schemas"]}, default=str))
    schema = components["schemas"]["Catalog"] | {"components": components}
    Storage.keeps_full_schema = jsonschema_rs.Draft202012Validator(schema, validate_formats=False).is_valid
    return schema
