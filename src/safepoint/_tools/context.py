"""What a tool's body can see of its call."""

from collections.abc import Awaitable
from typing import Any, Protocol

from safepoint._messages import Address


class Asked(BaseException):
    """Unwinds a tool that must wait for an answer. `except Exception` lets it pass."""


class RunningCall(Protocol):
    """The driver's side of a call. All but `data` is safe from the thread of a sync tool."""

    @property
    def key(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def address(self) -> Address: ...
    def is_on_loop(self) -> bool: ...
    def is_interrupted(self) -> bool: ...
    def data(self) -> dict[str, Any]: ...
    def ask(self, question: str) -> str: ...
    def report(self, text: str) -> None: ...


class ToolContext:
    """Given to a tool that has a parameter of this type."""

    __slots__ = ("_call",)

    def __init__(self, call: RunningCall) -> None:
        self._call = call

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, and different for every other call."""
        return self._call.key

    @property
    def run_id(self) -> str:
        return self._call.run_id

    @property
    def address(self) -> Address:
        """Of the agent that made the call."""
        return self._call.address

    @property
    def interrupted(self) -> bool:
        """True once the call is abandoned, so that a sync tool can stop itself."""
        return self._call.is_interrupted()

    @property
    def data(self) -> dict[str, Any]:
        """This call's copy of the host's JSON. Changes to it are saved with the call's result."""
        return self._call.data()

    def ask(self, question: str) -> Awaitable[str]:
        """Ask a person. The run suspends, and on resume the tool runs again from its top.

        So ask first, and act after. A sync tool calls `ask_sync`.
        """
        if not self._call.is_on_loop():
            raise TypeError("a sync tool asks with ctx.ask_sync(...)")
        return self._ask(question)

    async def _ask(self, question: str) -> str:
        return self.ask_sync(question)

    def ask_sync(self, question: str) -> str:
        """`ask`, for a sync tool."""
        if not isinstance(question, str):
            raise TypeError(f"a question must be a string, not {type(question).__name__}")
        return self._call.ask(question)

    def report(self, text: str) -> None:
        """Show progress to the run's readers, as `ToolOutput`. The model does not see it."""
        self._call.report(str(text))
