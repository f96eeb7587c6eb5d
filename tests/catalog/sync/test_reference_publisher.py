"""The Go publisher's real output, through the real command."""

import json

import pytest

from crawlerd.blobs import Blobs
from crawlerd.catalog.archive import revisions
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.network import NETWORK
from tests.support import shared_data

pytestmark = pytest.mark.xdist_group("the port in the signed URLs")
SCENARIOS = ["lifecycle", "gzip-latest", "scope", "numbers"]


@pytest.fixture(scope="module")
def site():
    with Host(port=18471) as host:
        yield host


def steps(scenario):
    return sorted(shared_data(f"publisher/{scenario}").glob("step-*"), key=lambda path: int(path.name[5:]))


def show(world, site, step):
    key = json.loads((step.parent / "key.json").read_text())
    site.files.clear()
    for file in step.rglob("*.*"):
        site.put(f"/{step.parent.name}/{file.relative_to(step)}", file.read_bytes())
    world.dedi.add_key(key["nodeId"], key["keyId"], key["publicKey"])
    world.dedi.enlist(NETWORK, key["nodeId"], f"{site.url}/{step.parent.name}/index/becknCatalogs.index.json")


def check(world, step):
    for catalog_id, expected in json.loads((step / "expected.json").read_text())["catalogs"].items():
        networks = expected.get("networkIds") or [NETWORK]
        if expected["retired"] or NETWORK not in networks:
            world.assert_gone(catalog_id)
            assert world.status(catalog_id).get("retired", False) == expected["retired"]
            continue
        world.assert_holds(expected["catalog"], networks=networks)
        assert world.status(catalog_id)["entryVersion"] == expected["entryVersion"]


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("stride", [1, 3], ids=["step by step", "skipping steps"])
def test_the_command_follows_a_scenario(world, site, scenario, stride):
    for step in dict.fromkeys([*steps(scenario)[::stride], steps(scenario)[-1]]):
        show(world, site, step)
        world.run("sync", "--workers", 1)
        check(world, step)
    pushes = len(world.discovery.accepted)
    assert json.loads(world.run("sync", "--json").stdout)["pushed"] == 0
    assert len(world.discovery.accepted) == pushes


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_command_reaches_every_step_from_nothing(new_world, site, scenario):
    for step in steps(scenario):
        with new_world() as world:
            show(world, site, step)
            world.run("sync", "--workers", 1)
            check(world, step)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_step_is_reached_from_every_earlier_one(world, site, scenario):
    for position, first in enumerate(steps(scenario)):
        for later in steps(scenario)[position + 1 :]:
            world.sql(
                "TRUNCATE crawlerd.catalog, crawlerd.revision, crawlerd.chain_file, crawlerd.item_set, crawlerd.claim,"
                " crawlerd.delivery, crawlerd.catalog_index CASCADE"
            )
            world.discovery.lose_everything()
            for step in (first, later):
                show(world, site, step)
                assert world.sync() == {}
            check(world, later)


def test_awkward_text_verifies_and_folds_but_its_nul_character_is_not_pushed(world, site):
    for step in steps("text"):
        show(world, site, step)
        [(catalog_id, expected)] = json.loads((step / "expected.json").read_text())["catalogs"].items()
        assert world.sync() == {catalog_id: "nul_character"}
        [row] = world.sql("SELECT id::text, revision FROM crawlerd.catalog")
        revision = revisions.load(world.database, row.id, row.revision)
        assert revisions.content(world.database, Blobs(world.database), revision) == expected["catalog"]
    assert world.discovery.accepted == []
