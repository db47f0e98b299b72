import time

import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.runs import outcomes, rule

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow]

LEASE = 2


@rule("O2", "O3")
async def test_a_sync_tool_that_outlasts_three_leases_keeps_its_run(postgres_url):  # noqa: F811
    def grind():
        time.sleep(3 * LEASE)  # the lease goes by the database's clock, which no test can wind

    store = sp.PostgresStore(postgres_url, lease=LEASE)
    agent = sp.Agent(ScriptedModel([call("grind"), "Done."]), tools=[grind], store=store)
    result = await agent.run("Go.")
    store.close()
    assert (result.status, outcomes(result.messages)) == ("completed", ["ok"])
