"""What a tool's body can see of its call."""

from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any

from safepoint._driver.events import Flow
from safepoint._journal import data
from safepoint._messages import Address
from safepoint._runtime.control import Work
from safepoint._runtime.conversation import Call

if TYPE_CHECKING:
    from safepoint._runtime.runner import Runner


class Asked(BaseException):
    """Unwinds a tool that must wait for an answer. `except Exception` lets it pass."""


class ToolContext:
    """Given to a tool that has a parameter of this type."""

    __slots__ = ("_asks", "_call", "_data", "_flow", "_over", "_question", "_runner", "_work")

    def __init__(self, runner: "Runner", one: Call, work: Work) -> None:
        self._runner = runner
        self._call = one
        self._work = work
        self._asks = 0
        self._question: tuple[int, str] | None = None  # the first that had no answer
        self._data: tuple[dict[str, Any], dict[str, Any]] | None = None  # as it was, and as it is
        self._flow: Flow | None = None
        self._over = False

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, and different for every other call."""
        return self._call.key

    @property
    def run_id(self) -> str:
        return self._runner.activation.run_id

    @property
    def address(self) -> Address:
        """Of the agent that made the call."""
        return self._runner.talk.address

    @property
    def interrupted(self) -> bool:
        """True once the call is abandoned, so that a sync tool can stop itself."""
        if self._runner.signals.chores.queue:
            self._runner.signals.chores.drain()  # on the event loop only: takes in cancel requests
        return self._work.aborted

    @property
    def data(self) -> dict[str, Any]:
        """This call's copy of the host's JSON. Changes to it are saved with the call's result."""
        if self._data is None:
            current = self._runner.activation.data.current()
            self._data = (data.copy_json(current, "data"), data.copy_json(current, "data"))
        return self._data[1]

    def ask(self, question: str) -> Awaitable[str]:
        """Ask a person. The run suspends, and on resume the tool runs again from its top.

        So ask first, and act after. A sync tool calls `ask_sync`.
        """
        if not self._runner.signals.chores.on_loop():
            raise TypeError("a sync tool asks with ctx.ask_sync(...)")
        return self._ask(question)

    async def _ask(self, question: str) -> str:
        return self.ask_sync(question)

    def ask_sync(self, question: str) -> str:
        """`ask`, for a sync tool."""
        if not isinstance(question, str):
            raise TypeError(f"a question must be a string, not {type(question).__name__}")
        place = (self._asks, question)
        self._asks += 1
        answers = self._call.answers
        if answers is not None and place in answers:
            return answers[place]
        self._question = self._question or place
        raise Asked

    def report(self, text: str) -> None:
        """Show progress to the run's readers, as `ToolOutput`. The model does not see it."""
        chores = self._runner.signals.chores
        if chores.on_loop():
            self._write(str(text))
        else:
            chores.post(partial(self._write, str(text)))

    def _write(self, text: str) -> None:
        if not self._over:
            feed = self._runner.activation.feed
            self._flow = self._flow or feed.open(self.address, self._call.request)
            feed.write(self._flow, text)

    def _close(self) -> None:
        self._over = True
        if self._flow is not None:
            self._runner.activation.feed.close(self._flow)
