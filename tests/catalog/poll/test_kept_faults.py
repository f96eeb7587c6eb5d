"""A fault that is kept as a value must not keep its job's frames, and so the index, in a reference cycle."""

import gc
import logging
from types import FrameType

import pytest

from crawlerd.sandbox.server import Reply
from tests.support import goods

ID = "mill.example/flour"


def fail_requests(world, part):
    world.dedi.intercept = lambda request: Reply(501) if part in request.path else None


FAILURES = {
    "an unknown key": lambda world, mill: world.dedi.keys.clear(),
    "no key lookup": lambda world, mill: fail_requests(world, "lookup"),
    "no listing": lambda world, mill: fail_requests(world, "query"),
    "no index": lambda world, mill: world.host.files.pop(mill.index_path),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_poll_or_listing_leaves_no_reference_cycle(world, mill, name, caplog):
    caplog.set_level(logging.CRITICAL, "crawlerd")  # A captured record would keep the fault reachable.
    mill.publish(goods(ID, price=1))
    assert world.sync() == {}
    mill.publish(goods(ID, price=2))
    FAILURES[name](world, mill)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert world.sync()
        gc.collect()
        frames = [each.f_code for each in gc.garbage if isinstance(each, FrameType)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert {code.co_qualname for code in frames if "/crawlerd/catalog/" in code.co_filename} == set()
