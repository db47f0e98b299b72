"""The demo's agents: scripted models, and tools that leave a line in a file for each effect.

Run as a program, this is the process that the demo kills.
"""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import anyio

from safepoint._api.agent import Agent
from safepoint._cli.keys import Keys
from safepoint._cli.render.screen import Screen
from safepoint._cli.render.transcript import Transcript
from safepoint._events import ToolOutput
from safepoint._tools.context import ToolContext
from safepoint._tools.functions import tool
from safepoint._tools.tool import Tool
from safepoint.stores import SqliteStore
from safepoint.testing import ScriptedModel, call

INDENT = "   "
READY = b"charged\n"

_SCRIPTS: dict[str, list[Any]] = {
    "safe-point": [
        ["I will charge the card first.", call("charge_card", order=1)],
        ["Paid. Now the receipt.", call("send_receipt", order=1)],
        "Order 1 is done.",
    ],
    "timeout": [
        ["Booking the courier.", call("book_courier", order=2)],
        "Order 2 is on its way.",
    ],
    "kill": [
        ["I will charge the card first.", call("charge_card", order=3)],
        ["No result came back. I will charge it again.", call("charge_card", order=3)],
        ["Understood. Now the receipt.", call("send_receipt", order=3)],
        "Order 3 is done.",
    ],
}


class Shop:
    """One scene's files and agent. The scene's name is also its run's id."""

    def __init__(self, folder: Path, scene: str) -> None:
        self.folder = folder
        self.scene = scene
        self.bank_answers = anyio.Event()
        self.store = SqliteStore(folder / "runs.db")
        tools: list[Tool] = [
            tool(self.charge_card),
            tool(self.send_receipt),
            tool(self.book_courier, idempotent=True),
        ]
        self.agent = Agent(ScriptedModel(_SCRIPTS[scene]), tools=tools, store=self.store)

    def close(self) -> None:
        self.store.close()

    def lines(self, effect: str) -> list[str]:
        file = self._file(effect)
        return file.read_text().splitlines() if file.exists() else []

    def _file(self, effect: str) -> Path:
        return self.folder / f"{self.scene}-{effect}.txt"

    def _record(self, effect: str, line: object) -> None:
        with self._file(effect).open("a") as file:
            print(line, file=file)

    async def charge_card(self, order: int, ctx: ToolContext) -> str:
        """Charge the customer's card."""
        self._record("charges", order)
        ctx.report("money sent, waiting for the bank\n")
        await self.bank_answers.wait()
        return "charged"

    async def send_receipt(self, order: int) -> str:
        """Email the receipt."""
        self._record("receipts", order)
        return "sent"

    async def book_courier(self, order: int, ctx: ToolContext) -> str:
        """Book a courier, who takes each key once."""
        self._record("attempts", order)
        if ctx.idempotency_key in self.lines("bookings"):
            return "the courier knows this key: already booked"
        self._record("bookings", ctx.idempotency_key)
        ctx.report("request sent, and the courier's server hangs\n")
        if len(self.lines("attempts")) == 1:
            await anyio.sleep_forever()
        return "booked"


async def _charge_until_killed(folder: Path) -> None:
    screen = Screen(sys.stdout, Keys.of_this_process(), indent=INDENT)
    with closing(Shop(folder, "kill")) as shop:
        async with shop.agent.start("Fill order 3.", run_id=shop.scene) as run:
            async for event in Transcript(screen, screen).events(run):
                if isinstance(event, ToolOutput):
                    os.write(2, READY)
                    os.read(0, 1)  # returns only if the demo itself has died
                    os._exit(1)


if __name__ == "__main__":
    anyio.run(_charge_until_killed, Path(sys.argv[1]))
