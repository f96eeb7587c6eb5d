"""A stored file can be lost, as through a damaged restore. No sync may then hang, and no block may fail."""

import pytest

from tests.catalog.push.test_delivery import ID, large
from tests.support import goods


def lose_files(world, mill, *editions):
    for content in editions:
        mill.publish(content)
        assert world.sync() == {}
    world.sql("DELETE FROM crawlerd.blob")


def test_a_block_lands_and_an_unblock_fetches_the_content_again(world, mill):
    lose_files(world, mill, goods(ID))
    world.run("block", "--catalog", ID)
    assert world.sync() == {}
    assert world.on_sale() == set()
    world.run("unblock", "--catalog", ID)
    assert world.sync() == {}
    world.assert_holds(goods(ID))
    assert world.sql("SELECT holds FROM crawlerd.blob") == world.sql(
        "SELECT count(*) FROM crawlerd.chain_file"
    )


@pytest.mark.parametrize(
    "editions",
    [[goods(ID), goods(ID, 3), goods(ID, 1)], [large(), large(r0=2), large(99), large(99, r1=2)]],
    ids=["small", "with item rows"],
)
def test_edits_still_arrive(world, mill, editions):
    lose_files(world, mill, *editions[:2])
    for content in editions[2:]:
        mill.publish(content)
        assert world.sync() == {}
        world.assert_holds(content)


def test_the_loss_is_named_if_the_files_cannot_be_fetched_again(world, mill):
    lose_files(world, mill, goods(ID))
    world.host.files.pop(world.path(mill.entries[ID]["baseline"]))
    world.run("resync", "--all")
    assert world.sync() == {ID: "http_error"}
    assert "content_lost" in world.told("mill.example")
