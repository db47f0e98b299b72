"""A protected agent of each framework, on a worker."""

import pytest

from safepoint.adapters.temporal import worker
from tests.frameworks.test_all import counting, harness
from tests.support.provider_server import Call, ProviderServer, Status
from tests.support.runs import Effects

__all__ = ["harness"]

pytestmark = [pytest.mark.anyio, pytest.mark.service]


async def test_a_new_attempt_replays_the_turn(cluster, harness):
    effects = Effects()
    with ProviderServer(Call("pay"), Status(503), "Paid.") as server:
        agent = harness.protected(server.url, [counting(effects, "pay")], store=cluster.store)
        async with worker(cluster.client, agent, task_queue=cluster.queue):
            handle = await cluster.submit()
            assert await handle.result() == "completed"
    assert ((await cluster.runs.result(handle.id)).text, effects) == ("Paid.", {"pay": 1})
