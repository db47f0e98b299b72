"""An agent whose one tool leaves a line in a file. As a script, it hangs inside that tool."""

import sys
from pathlib import Path

import anyio

import safepoint as sp
from tests.support.llama import real_model

PROMPT = "Use charge_card for Alice."


def charges(folder):
    path = folder / "charges"
    return path.read_text().split() if path.exists() else []


def shop(model, folder, store, *, hang=False, needs_approval=False, **options):
    @sp.tool(needs_approval=needs_approval)
    async def charge_card(name: str) -> str:
        """Charge a customer's card."""
        with (folder / "charges").open("a") as file:
            print(name, file=file)
        if hang:
            print("charged", flush=True)
            await anyio.sleep_forever()
        return f"Charged {name}."

    return sp.Agent(model, tools=[charge_card], store=store, **options)


async def main(protocol, url, folder):
    store = sp.SqliteStore(Path(folder) / "runs.db")
    await shop(real_model(protocol, url), Path(folder), store, hang=True).run(PROMPT, run_id="r")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
