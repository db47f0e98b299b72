"""`Run`: the host's handle on one activation."""

from collections.abc import AsyncIterator, Callable, Generator, Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

import anyio

from safepoint._api.messages import MessageId, post_message
from safepoint._api.results import Result, loop_snapshot, result_of
from safepoint._driver.events import Event, Reader
from safepoint._engine.requests import SAFE_POINTS, Mode, check_address, demand
from safepoint._errors import Refused
from safepoint._messages import Address
from safepoint._runtime.activation import Activation
from safepoint._runtime.control import CancelHandle, outwait

if TYPE_CHECKING:
    from pydantic import BaseModel

    from safepoint._api.checkpoint import Checkpoint
    from safepoint._api.runs import Runs, WaitingMessage
    from safepoint._api.state import RunState


class Run:
    """One activation of a run, from `Agent.start` or `Agent.resume`. Use it in `async with`.

    Entering saves the prompt and starts the work. Leaving waits for the end. An exception in the
    block, or cancelling its task, cancels the run at once and saves it.
    """

    __slots__ = ("_activation", "_raised", "_result")

    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        self._raised = False
        self._result: Result | None = None

    async def __aenter__(self) -> Self:
        activation = self._activation
        signals = activation.signals
        if signals.chores.loop is not None:
            raise Refused("a Run serves one block; call agent.resume for another")
        loop = signals.chores.bind()
        try:
            with anyio.CancelScope(shield=True):
                await activation.open()
        except BaseException:
            signals.on_change = None
            signals.end(stopped_early=False)
            raise
        if anyio.current_effective_deadline() == float("-inf"):
            self.cancel(recursive=True)
        loop.spawn(activation.drive)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        try:
            if error is None:
                await self._ended()
        finally:
            if not self._activation.signals.has_ended:
                self.cancel(recursive=True)
                await outwait(self._activation.signals)
        if self._activation.asked.forgettable:
            await self._activation.forget()
        if error is None and not self._raised:
            self._raise_error()

    def __await__(self) -> Generator[Any, None, Result]:
        """`await agent.resume(...)` enters the run and waits for its end."""
        return self._to_its_end().__await__()

    async def _to_its_end(self) -> Result:
        async with self:
            return await self.wait()

    @property
    def run_id(self) -> str:
        return self._activation.run_id

    async def wait(self) -> Result:
        """Wait for the end. A model's or store's error is raised here, and not again on leaving."""
        await self._ended()
        self._raise_error()
        if self._result is None:
            self._result = result_of(self._activation.ledger, self.run_id)
        return self._result

    def __aiter__(self) -> AsyncIterator[Event]:
        return self.events()

    def events(self, *, children: bool = False) -> AsyncIterator[Event]:
        """This activation's events from its start, ending with `RunEnded`. More kinds may come."""
        return Reader(self._opened().feed, children)

    def cancel(
        self,
        mode: Mode = Mode.IMMEDIATE,
        *,
        timeout: float | None = None,
        recursive: bool = False,
        address: Address = (),
    ) -> CancelHandle:
        """Ask for a stop, from any task, thread or signal handler. Returns at once.

        If no safe point of `mode` is reached within `timeout` seconds, the interrupt is sent.
        With `address`, that sub-agent alone is cancelled, and its parent gets a tool result.
        """
        return self._activation.request(demand(mode, timeout, recursive), check_address(address))

    def on_interrupt(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, on the event loop, if the interrupt is sent or already was."""
        self._activation.signals.register(callback)

    async def pause(
        self, mode: Mode = SAFE_POINTS, *, timeout: float | None = None
    ) -> "Checkpoint | None":
        """Suspend the whole tree, and return its checkpoint. None if the run was not active."""
        activation = self._opened()
        handle = activation.request(demand(mode, timeout, recursive=True, cancels=False), ())
        if not handle.contributed:
            return None
        activation.asked.forgettable = False
        await handle.wait()
        return await self._runs().checkpoint(self.run_id)

    async def checkpoint(self) -> "Checkpoint":
        """All that is saved of the run at this moment. The run goes on."""
        if await self._is_active():
            await self._activation.save_for_host()
        return await self._runs().checkpoint(self.run_id)

    async def steer(
        self, message: "str | BaseModel", *, interrupt: bool = False, id: str | None = None
    ) -> MessageId:
        """Queue a message for the next model call. With `interrupt`, cut the current round."""
        store = self._opened().agent._store
        return await post_message(store, self.run_id, "steer", message, id, interrupt)

    async def follow_up(self, message: "str | BaseModel", *, id: str | None = None) -> MessageId:
        """Queue a message for when the run would otherwise complete."""
        store = self._opened().agent._store
        return await post_message(store, self.run_id, "follow_up", message, id)

    async def waiting(self) -> "list[WaitingMessage]":
        """The messages that are queued, oldest first."""
        return await self._runs().waiting(self.run_id)

    async def withdraw(self, id: str) -> bool:
        """Take a message back. False if it is no longer waiting."""
        return await self._runs().withdraw(self.run_id, id)

    @property
    def data(self) -> dict[str, Any]:
        """The host's own JSON. A change is saved with the run's next write, if there is one."""
        return self._opened().data.for_host()

    @data.setter
    def data(self, value: dict[str, Any]) -> None:
        self._opened().data.replace(value)

    @property
    def state(self) -> "RunState":
        """The control-plane record, as of now."""
        from safepoint._api.state import state_of

        activation = self._opened()
        is_live = not activation.signals.has_ended
        return state_of(activation.ledger, self.run_id, has_owner=is_live, polls=activation.polls)

    async def set_state(
        self, *, prompt: Mapping[str, Any] | None = None, memory: Mapping[str, Any] | None = None
    ) -> None:
        """Save the parts of `state` that only the host knows."""
        from safepoint._api.state import host_record

        record = host_record(prompt=prompt, memory=memory)
        (await self._active()).journal.add(record)
        await self._activation.save_for_host()

    @property
    def loop(self) -> dict[str, Any] | None:
        """The managed loop's snapshot, or None if none has started."""
        return loop_snapshot(self._opened().ledger)

    async def stop_loop(self) -> None:
        """End the managed loop after the current round, for good. The model cannot undo it."""
        if await self._is_active():
            self._activation.managed_loop().stop()
            await self._activation.save_for_host()

    async def grant(
        self,
        actions: Iterable[Literal["start", "update", "stop"]] = ("update", "stop"),
        *,
        max_iterations: int | None = None,
        max_total_rounds: int | None = None,
    ) -> None:
        """Let a supervisor manage the loop in this activation, within the bounds given."""
        activation = await self._active()
        if activation.ledger.loop is None:
            raise Refused("this run has no managed loop; give the agent loop=LoopControl(...)")
        activation.managed_loop().grant(actions, max_iterations, max_total_rounds)
        await self._activation.save_for_host()

    async def revoke(self) -> None:
        """Withdraw the supervisor's grant."""
        if await self._is_active() and self._activation.ledger.loop is not None:
            self._activation.managed_loop().revoke()
            await self._activation.save_for_host()

    def _opened(self) -> Activation:
        if not self._activation.is_open:
            raise Refused("the run has not started; enter it with `async with`")
        return self._activation

    async def _is_active(self) -> bool:
        return await self._opened().goes_on()

    async def _active(self) -> Activation:
        if not await self._is_active():
            raise Refused(f"this activation of run {self.run_id!r} has ended")
        return self._activation

    def _runs(self) -> "Runs":
        return self._opened().agent.runs

    async def _ended(self) -> None:
        signals = self._opened().signals
        while not signals.has_ended:
            await signals.changed.wait()

    def _raise_error(self) -> None:
        if self._activation.error is not None:
            self._raised = True
            raise self._activation.error
