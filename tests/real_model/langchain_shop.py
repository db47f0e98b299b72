"""The shop as a protected LangChain agent. As a script, it hangs inside its tool."""

import sys
from pathlib import Path

import anyio
from langchain.agents import create_agent

import safepoint as sp
from safepoint.adapters.langchain import SafepointMiddleware, protect
from tests.frameworks.harness_langchain import chat_model
from tests.real_model.shop import PROMPT


def shop(url, folder, store, *, hang=False):
    async def charge_card(name: str) -> str:
        """Charge a customer's card."""
        with (folder / "charges").open("a") as file:
            print(name, file=file)
        if hang:
            print("charged", flush=True)
            await anyio.sleep_forever()
        return f"Charged {name}."

    model = chat_model(url, temperature=0, max_tokens=64)
    return protect(
        create_agent(model, [charge_card], middleware=[SafepointMiddleware()]), store=store
    )


async def main(url, folder):
    store = sp.SqliteStore(Path(folder) / "runs.db")
    await shop(url, Path(folder), store, hang=True).run(PROMPT, run_id="r")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
