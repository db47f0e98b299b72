"""How a tracer watches activations. It is told what happens, and changes none of it."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from safepoint._driver.definition import Definition
from safepoint._engine.commands import Command, RunTool
from safepoint._engine.inputs import Replied, SessionEnded, ToolEnded
from safepoint._journal.records import Record
from safepoint._journal.transcript import Transcript
from safepoint._messages import Model, Request


class Observer(Protocol):
    """Of one activation. None of its methods raises."""

    note: Record
    """Saved with the activation's `begin`, for the next one's observer."""

    def see(self, command: Command) -> None:
        """Each command of the engine, before it is performed."""

    async def model_call(
        self, agent: int, model: Model, request: Request, reading: Awaitable[Replied]
    ) -> Replied: ...

    async def session(self, agent: int, running: Awaitable[SessionEnded]) -> SessionEnded: ...

    async def body(self, offer: RunTool, running: Awaitable[ToolEnded]) -> ToolEnded: ...


make_observer: Callable[[Definition, str, Transcript], Observer | None] | None = None
"""Given the agent, the run's id and its transcript, in the context in which the run is entered."""
