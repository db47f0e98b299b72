"""A protected pydantic-ai agent on the real model. As a script, it hangs inside its tool."""

import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import pytest

import safepoint as sp
from tests.real_model.shop import PROMPT, charges
from tests.support.llama import NAME, ROOT
from tests.support.runs import outcomes

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow]


def shop(url, folder, store, hang=False):
    import pydantic_ai

    from safepoint.adapters.pydantic_ai import protect
    from tests.frameworks.harness_pydantic_ai import model

    async def charge_card(name: str) -> str:
        """Charge a customer's card."""
        with (folder / "charges").open("a") as file:
            print(name, file=file)
        if hang:
            print("charged", flush=True)
            await anyio.sleep_forever()
        return f"Charged {name}."

    pydantic_ai.BANNER_ENABLED = False  # which would also look for a newer version online
    settings = {"temperature": 0, "max_tokens": 64}
    agent = pydantic_ai.Agent(model(url, name=NAME), tools=[charge_card], model_settings=settings)
    return protect(agent, store=store)


async def test_a_run_killed_during_a_tool_makes_its_effect_once(llama, tmp_path):
    command = [sys.executable, "-m", "tests.real_model.test_pydantic_ai", llama.url, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"charged\n"
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    with closing(sp.SqliteStore(tmp_path / "runs.db")) as store:
        result = await shop(llama.url, tmp_path, store).resume("r")
    assert (result.status, outcomes(result.messages)) == ("completed", ["unknown"])
    assert result.output == result.text != "" and charges(tmp_path) == ["Alice"]


async def main(url, folder):
    store = sp.SqliteStore(Path(folder) / "runs.db")
    await shop(url, Path(folder), store, hang=True).run(PROMPT, run_id="r")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
