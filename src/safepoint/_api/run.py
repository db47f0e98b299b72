"""`Run`: the host's handle on one activation."""

import uuid
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Mapping
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from safepoint._api.checkpoint import Checkpoint
from safepoint._api.forgetting import MadeUpRuns
from safepoint._api.messages import MessageId, WaitingMessage
from safepoint._api.prompts import Prompt
from safepoint._api.reader import Reader
from safepoint._api.results import Result, loop_snapshot, result_of, with_own_output
from safepoint._api.runs import Runs
from safepoint._api.state import RunState, fields_of, state_of
from safepoint._checks import check_address
from safepoint._driver.driver import Driver
from safepoint._engine import inputs
from safepoint._engine.requests import SAFE_POINTS, Mode, pause_request, stop_request
from safepoint._engine.state import ROOT
from safepoint._errors import Refused
from safepoint._events import Event
from safepoint._journal.data import copy_object
from safepoint._journal.sections import host_record
from safepoint._messages import Address
from safepoint._waiting import CancelHandle, outwait


class _Final(NamedTuple):
    """What a `Run` shows once its ledger has gone to the next activation."""

    result: Result
    state: dict[str, Any]


class Run:
    """One activation of a run, from `Agent.start` or `Agent.resume`. Use it in `async with`.

    Entering saves the prompt and starts the work. Leaving waits for the end. An exception in the
    block, or cancelling its task, cancels the run at once and saves it.
    """

    __slots__ = ("_driver", "_final", "_is_made_up", "_made_up", "_paused", "_raised", "_result")

    def __init__(self, driver: Driver, made_up: MadeUpRuns, is_made_up: bool) -> None:
        self._driver = driver
        self._made_up = made_up
        self._is_made_up = is_made_up
        self._paused = False
        self._raised = False
        self._result: Result | None = None
        self._final: _Final | None = None

    async def __aenter__(self) -> Self:
        try:
            await self._driver.open()
        except BaseException:
            await self._forget()
            raise
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        ended, cancelled = self._driver.ended, None
        try:
            if error is None:
                await ended.wait()
        finally:
            if ended.value is None:
                self._driver.abandon()
                cancelled = await outwait(ended.wait)
            self._pass_on()
            await self._forget()
            if cancelled is not None:
                raise cancelled
        if error is None and not self._raised:
            await self._wait_and_raise()

    def __await__(self) -> Generator[Any, None, Result]:
        """`await agent.resume(...)` enters the run and waits for its end."""
        return self._to_its_end().__await__()

    async def _to_its_end(self) -> Result:
        async with self:
            return await self.wait()

    @property
    def run_id(self) -> str:
        return self._driver.setting.run_id

    async def wait(self) -> Result:
        """Wait for the end. A model's or store's error is raised here, and not again on leaving."""
        await self._wait_and_raise()
        if self._result is None:
            final = self._final
            result = result_of(self._driver.ledger, self.run_id) if final is None else final.result
            setting = self._driver.setting
            self._result = with_own_output(result, setting.definition, setting.member(ROOT).output)
        return self._result

    def __aiter__(self) -> AsyncIterator[Event]:
        return self.events()

    def events(self, *, children: bool = False) -> AsyncIterator[Event]:
        """This activation's events from its start, ending with `RunEnded`. More kinds may come."""
        return Reader(self._opened().setting.feed, children)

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
        return self._driver.request(stop_request(mode, timeout, recursive), check_address(address))

    def on_interrupt(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, on the event loop, if the interrupt is sent or already was."""
        self._driver.on_interrupt(callback)

    async def pause(
        self, mode: Mode = SAFE_POINTS, *, timeout: float | None = None
    ) -> Checkpoint | None:
        """Suspend the whole tree, and return its checkpoint. None if the run was not active."""
        handle = self._opened().request(pause_request(mode, timeout), ())
        if not handle.contributed:
            return None
        self._paused = True
        await handle.wait()
        return await self._runs().checkpoint(self.run_id)

    async def checkpoint(self) -> Checkpoint:
        """All that is saved of the run at this moment. The run goes on."""
        await self._opened().ask()
        return await self._runs().checkpoint(self.run_id)

    async def steer(
        self, message: Prompt | BaseModel, *, interrupt: bool = False, id: str | None = None
    ) -> MessageId:
        """Queue a message for the next model call. With `interrupt`, cut the current round."""
        return await self._runs().steer(self.run_id, message, interrupt=interrupt, id=id)

    async def follow_up(self, message: Prompt | BaseModel, *, id: str | None = None) -> MessageId:
        """Queue a message for when the run would otherwise complete."""
        return await self._runs().follow_up(self.run_id, message, id=id)

    async def waiting(self) -> list[WaitingMessage]:
        """The messages that are queued, oldest first."""
        return await self._runs().waiting(self.run_id)

    async def withdraw(self, id: str) -> bool:
        """Take a message back. False if it is no longer waiting."""
        return await self._runs().withdraw(self.run_id, id)

    @property
    def data(self) -> dict[str, Any]:
        """The host's own JSON. A change is saved with the run's next write, if there is one."""
        return self._opened().setting.host_data()

    @data.setter
    def data(self, value: dict[str, Any]) -> None:
        value = copy_object(value)
        self.data.clear()
        self.data.update(value)

    @property
    def state(self) -> RunState:
        """The control-plane record, as of now."""
        if self._final is not None:
            return RunState.model_validate(self._final.state)
        driver = self._opened()
        is_live, polls = driver.ended.value is None, driver.engine.run.polls
        return state_of(driver.ledger, self.run_id, has_owner=is_live, polls=polls)

    async def set_state(
        self, *, prompt: Mapping[str, Any] | None = None, memory: Mapping[str, Any] | None = None
    ) -> None:
        """Save the parts of `state` that only the host knows."""
        await self._change(inputs.SetState(host_record(prompt=prompt, memory=memory)))

    @property
    def loop(self) -> dict[str, Any] | None:
        """The managed loop's snapshot, or None if none has started."""
        if self._final is not None:
            return self._final.result.loop
        return loop_snapshot(self._opened().ledger.state)

    async def stop_loop(self) -> None:
        """End the managed loop after the current round, for good. The model cannot undo it."""
        await self._opened().ask(inputs.StopLoop())

    async def grant(
        self,
        actions: Iterable[Literal["start", "update", "stop"]] = ("update", "stop"),
        *,
        max_iterations: int | None = None,
        max_total_rounds: int | None = None,
    ) -> None:
        """Let a supervisor manage the loop in this activation, within the bounds given."""
        grant = inputs.GrantLoop(
            str(uuid.uuid4()), tuple(actions), max_iterations, max_total_rounds
        )
        await self._change(grant)

    async def revoke(self) -> None:
        """Withdraw the supervisor's grant."""
        await self._opened().ask(inputs.RevokeGrant())

    def _opened(self) -> Driver:
        if not self._driver.opened.value:
            raise Refused("the run has not started; enter it with `async with`")
        return self._driver

    async def _change(self, change: inputs.HostChange) -> None:
        if not await self._opened().ask(change):
            raise Refused(f"this activation of run {self.run_id!r} has ended")

    def _runs(self) -> Runs:
        definition = self._opened().setting.definition
        return Runs(definition.store, message_types=definition.message_types.values())

    async def _wait_and_raise(self) -> None:
        error = (await self._opened().ended.wait()).error
        if error is not None:
            self._raised = True
            raise error

    def _pass_on(self) -> None:
        if self._driver.can_pass_on and not self._is_made_up and self.run_id not in self._made_up:
            result = self._result or result_of(self._driver.ledger, self.run_id)
            self._final = _Final(
                result,
                fields_of(
                    self._driver.ledger,
                    self.run_id,
                    has_owner=False,
                    polls=self._driver.engine.run.polls,
                ),
            )
            self._driver.setting.host_data()  # which is then a copy
            self._driver.pass_on()

    async def _forget(self) -> None:
        """A run is dropped only if nobody has shown that they will ask for it again."""
        if self._is_made_up or self.run_id in self._made_up:
            store, is_wanted = (
                self._driver.setting.definition.store,
                self._paused or not self._is_made_up,
            )
            await self._made_up.note_end(store, self.run_id, keep_if_finished=is_wanted)
