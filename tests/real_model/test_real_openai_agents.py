import signal
import subprocess
import sys
from contextlib import closing

import pytest

import safepoint as sp
from tests.real_model.shop import charges
from tests.support.llama import ROOT
from tests.support.runs import outcomes, resume

pytestmark = [pytest.mark.anyio, pytest.mark.service]


async def test_a_protected_agent_that_is_killed_in_a_tool_charges_once(llama, tmp_path):
    """It goes on in the SDK's other protocol, so that one kill tries both."""
    from tests.real_model import openai_agents_shop  # the SDK takes seconds to import

    command = [sys.executable, "-m", openai_agents_shop.__name__, "responses", llama.url, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"charged\n"
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    with closing(sp.SqliteStore(tmp_path / "runs.db")) as store:
        result = await resume(openai_agents_shop.shop("chat", llama.url, tmp_path, store))
    assert (result.status, outcomes(result.messages)) == ("completed", ["unknown"])
    assert result.output.strip() and charges(tmp_path) == ["Alice"]
