import os

import pytest
from temporalio.client import Client

from tests.support.temporal import PROGRAM, temporal_server
from tests.temporal.cluster import Cluster


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    if not PROGRAM.exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Temporal is missing. Run: .ci/services temporal")
    with temporal_server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture
async def cluster(address):
    return Cluster(await Client.connect(address))
