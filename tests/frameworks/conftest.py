import pytest

from tests.support.provider_server import ProviderServer
from tests.support.runs import Effects, Gate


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
