import pytest


@pytest.fixture
def mill(world):
    return world.publisher("mill.example")


@pytest.fixture
def rival(world):
    return world.publisher("rival.example")
