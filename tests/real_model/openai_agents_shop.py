"""The shop on the OpenAI Agents SDK. As a script, it hangs inside its tool."""

import sys
from pathlib import Path

import agents
import anyio

import safepoint as sp
from tests.frameworks.harness_openai_agents import model_for, protect
from tests.real_model.shop import PROMPT
from tests.support.llama import NAME


def shop(protocol, url, folder, store, *, hang=False):
    @agents.function_tool
    async def charge_card(name: str) -> str:
        """Charge a customer's card."""
        with (folder / "charges").open("a") as file:
            print(name, file=file)
        if hang:
            print("charged", flush=True)
            await anyio.sleep_forever()
        return f"Charged {name}."

    model = model_for(f"{url}/v1", protocol, NAME)
    settings = agents.ModelSettings(temperature=0, max_tokens=64)
    clerk = agents.Agent("clerk", model=model, model_settings=settings, tools=[charge_card])
    return protect(clerk, store=store)


async def main(protocol, url, folder):
    store = sp.SqliteStore(Path(folder) / "runs.db")
    await shop(protocol, url, Path(folder), store, hang=True).run(PROMPT, run_id="r")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
