import pytest

from tests.cli.conftest import inline
from tests.support.provider_server import ProviderServer
from tests.support.runs import Effects, Gate

__all__ = ["inline"]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the frameworks run on nothing else


@pytest.fixture
def effects():
    return Effects()


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def server():
    with ProviderServer() as server:
        yield server


def pytest_ignore_collect(collection_path, config):
    """A framework takes seconds to import, and all of its tests are slow ones."""
    is_fast = config.getoption("markexpr") == "not slow"
    return (is_fast and collection_path.name != "test_shared.py") or None
