"""What a tool's body can see of its call."""

import hashlib
import threading
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any, Protocol

from safepoint._checks import check_seconds, check_text
from safepoint._messages import Address


class Asked(BaseException):
    """Unwinds a tool that must wait, or stop. `except Exception` lets it pass."""


class CallSteps(Protocol):
    async def step(
        self, name: str, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any: ...
    async def wait(self, signal: str | None, seconds: float | None) -> Any: ...


class RunningCall(Protocol):
    """The driver's side of a call. A sync tool's thread may use it, once its data is pinned."""

    @property
    def key(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def address(self) -> Address: ...
    @property
    def deps(self) -> Any: ...
    def is_on_loop(self) -> bool: ...
    def is_interrupted(self) -> bool: ...
    def pin_data(self) -> object: ...
    def data(self) -> dict[str, Any]: ...
    def ask(self, question: str) -> str: ...
    def answers(self) -> dict[str, str]: ...
    def report(self, text: str) -> None: ...
    def steps(self) -> CallSteps: ...
    def abandon(self, thread: threading.Thread) -> None: ...


current_step: ContextVar[tuple[RunningCall | None, str]] = ContextVar("step", default=(None, ""))
"""The call whose step this code runs in, and the step's name."""


class ToolContext:
    """Given to a tool that has a parameter of this type."""

    __slots__ = ("_call",)

    def __init__(self, call: RunningCall) -> None:
        self._call = call

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, and different for every other call.

        Inside a step it is the step's own.
        """
        call, step = current_step.get()
        if call is not self._call:
            return self._call.key
        digest = hashlib.sha256(step.encode(errors="surrogatepass")).hexdigest()
        return f"{self._call.key}-{digest[:16]}"

    @property
    def deps(self) -> Any:
        """What the start or the resume was given as `deps`. It is never saved."""
        return self._call.deps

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
        self._check_not_in_a_step("ask")
        return self._call.ask(question)

    async def step(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """In a resumable tool, call `function` at most once, and return its result as JSON.

        When the tool runs again, a finished step returns or raises what it did, and one that was
        cut off raises `OutcomeUnknown`, unless `function` is an idempotent tool.
        """
        return await self._steps("step").step(name, function, args, kwargs)

    async def wait_for(self, signal: str, *, timeout: float | None = None) -> Any:
        """In a resumable tool, suspend the run until `Runs.signal` sends it, and return its value.

        Raises `TimeoutError` if it has not come within `timeout` seconds of the first asking.
        """
        return await self._steps("wait_for").wait(check_text("a signal's name", signal), timeout)

    async def sleep(self, seconds: float) -> None:
        """In a resumable tool, suspend the run until that long after the first asking."""
        await self._steps("sleep").wait(None, check_seconds("the time to sleep", seconds))

    def _steps(self, method: str) -> CallSteps:
        self._check_not_in_a_step(method)
        return self._call.steps()

    def _check_not_in_a_step(self, method: str) -> None:
        if current_step.get()[0] is self._call:
            raise TypeError(f"ctx.{method} cannot be used inside a step; use it between steps")

    def report(self, text: str) -> None:
        """Show progress to the run's readers, as `ToolOutput`. The model does not see it."""
        self._call.report(str(text))


def pin_data(ctx: ToolContext) -> None:
    ctx._call.pin_data()  # noqa: SLF001


def abandon(ctx: ToolContext, thread: threading.Thread) -> None:
    ctx._call.abandon(thread)  # noqa: SLF001


def answers(ctx: ToolContext) -> dict[str, str]:
    """To the questions that earlier runs of this body have asked."""
    return ctx._call.answers()  # noqa: SLF001
