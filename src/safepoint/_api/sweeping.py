"""A host's background work: finds the runs that are due, and gives each an activation (V2).

Whether a run is due, and what its opening does, is for the store's schedule and the engine to say.
"""

import contextvars
import inspect
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import anyio
import anyio.lowlevel

from safepoint._api.owning import now, owning
from safepoint._driver.definition import Definition
from safepoint._driver.driver import Driver
from safepoint._driver.entry import log
from safepoint._engine import giving_up, ledger, opening
from safepoint._engine.inputs import Opening
from safepoint._engine.requests import hand_over_request
from safepoint._errors import DamagedData, Refused, RunBusy, SafepointError, StoreError, UnknownRun
from safepoint._eventloop import current_loop
from safepoint._journal import codec
from safepoint._waiting import Promise, outwait
from safepoint.machines.lifecycle import Status
from safepoint.stores import Letter, Write
from safepoint.stores._protocol import whole_journal
from safepoint.stores._serving import must_serve, schedule_of

SWEEP_SECONDS = 0.25
_LONGEST_DELAY = 30.0


class Limits(NamedTuple):
    drain: float
    max_attempts: int
    max_active: int


@dataclass(slots=True)
class _Active:
    getting_deps: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    driver: Driver | None = None
    is_over: Promise[bool] = field(default_factory=Promise)


class _Delay(NamedTuple):
    """Of a run that this host could not open."""

    until: float
    failures: int


class Sweeper:
    def __init__(
        self, definition: Definition, limits: Limits, deps: Callable[[str], Any] | None
    ) -> None:
        self.store = must_serve(definition.store, "serve()")
        self.name = definition.name or ""
        self.has_started = False
        self._definition, self._limits, self._deps = definition, limits, deps
        self._active: dict[str, _Active] = {}
        self._delays: dict[str, _Delay] = {}
        self._woken: Promise[bool] = Promise()
        self._swept: Promise[bool] = Promise()
        self._is_draining = False
        self._is_failing = False

    def start(self) -> None:
        if self.has_started:
            raise Refused("a Host serves one block; call agent.serve for another")
        self.has_started = True
        self._loop, self._context = current_loop(), contextvars.copy_context()
        self._looking = anyio.CancelScope()
        self._loop.spawn(self._sweep)

    def wake(self) -> None:
        self._woken.set(True)

    async def wait_for_activation(self, run_id: str) -> None:
        """Wait for this host's activation, which passes its ledger on just after its release."""
        if (active := self._active.get(run_id)) is not None and active.driver is not None:
            await active.is_over.wait()

    async def drain(self) -> None:
        """Hand every run over, even if this task is cancelled."""
        self._is_draining = True
        self._looking.cancel()
        for active in self._active.values():
            active.getting_deps.cancel()
            if active.driver is not None:
                active.driver.request(hand_over_request(self._limits.drain), ())
        if (cancelled := await outwait(self._wait_for_all)) is not None:
            raise cancelled

    async def _wait_for_all(self) -> None:
        await self._swept.wait()
        while self._active:
            self._woken = Promise()
            await self._woken.wait()

    async def _sweep(self) -> None:
        try:
            with self._looking:
                while not self._is_draining:
                    self._woken = Promise()
                    await self._take_due()
                    with anyio.move_on_after(SWEEP_SECONDS):
                        await self._woken.wait()
                    await anyio.lowlevel.checkpoint()
        finally:
            self._swept.set(True)

    async def _take_due(self) -> None:
        if len(self._active) >= self._limits.max_active:
            return
        limit = self._limits.max_active + len(self._delays)
        try:
            due = await self.store.due_runs(self.name, now().wall, limit)
        except Exception as error:
            if not self._is_failing:
                log.warning("a host cannot look for due runs, and keeps trying: %s", _cause(error))
            self._is_failing = True
            return
        self._is_failing, time = False, self._loop.now()
        self._delays = {
            run_id: delay
            for run_id, delay in self._delays.items()
            if delay.until + _LONGEST_DELAY > time
        }
        for run_id in due:
            is_delayed = run_id in self._delays and self._delays[run_id].until > time
            if self._is_draining or len(self._active) >= self._limits.max_active:
                return
            if run_id not in self._active and not is_delayed:
                self._active[run_id] = active = _Active()
                self._context.run(self._loop.spawn, partial(self._serve, run_id, active))

    async def _serve(self, run_id: str, active: _Active) -> None:
        try:
            await self._activate(run_id, active)
            self._delays.pop(run_id, None)
        except (RunBusy, UnknownRun, opening.NotDue):  # somebody else came first
            self._delays[run_id] = _Delay(self._loop.now() + SWEEP_SECONDS / 10, 0)
        except (Exception, SystemExit) as error:
            await self._note_failure(run_id, error)
        finally:
            del self._active[run_id]
            active.is_over.set(True)
            self.wake()

    async def _activate(self, run_id: str, active: _Active) -> None:
        """Raises only what kept the run from being opened."""
        deps = None
        with active.getting_deps:
            if self._deps is not None and inspect.iscoroutine(deps := self._deps(run_id)):
                deps = await deps
        if self._is_draining:
            return
        asked = Opening(only_if_due=True, max_attempts=self._limits.max_attempts)
        active.driver = driver = Driver(self._definition, run_id, asked, deps=deps)
        try:
            await driver.open()
        except opening.GaveUp as error:
            _log_failure(run_id, "stays failed", error)
            return
        if (failure := (await driver.ended.wait()).error) is not None:
            _log_failure(run_id, "has failed", failure)
        if driver.can_pass_on:
            driver.pass_on()

    async def _note_failure(self, run_id: str, error: BaseException) -> None:
        _log_failure(run_id, "could not be opened", error)
        before = self._delays.get(run_id, _Delay(0, 0)).failures
        failures, gives_up = giving_up.after_failure(before, error, self._limits.max_attempts)
        seconds = min(SWEEP_SECONDS * 2 ** min(failures, 10), _LONGEST_DELAY)
        self._delays[run_id] = _Delay(self._loop.now() + seconds, failures)
        if gives_up:
            with suppress(SafepointError):
                await self._give_up(run_id, error)
                del self._delays[run_id]

    async def _give_up(self, run_id: str, error: BaseException) -> None:
        stop = partial(self.store.stop_run, run_id, Letter(uuid.uuid4().hex, "control", b""))
        try:
            async with owning(self.store, run_id) as (claim, stored):
                state = ledger.load(whole_journal(stored), run_id).state
                status, served = stored.info.status, schedule_of(stored.info)
                if made := giving_up.failure(status, state, served, now(), claim.token, error):
                    await stop(pauses=False)
                    entry, stamp = codec.encode(made), stored.inbox.stamp
                    write = Write(stored.info.length, entry, stamp, Status.FAILED.value)
                    await self.store.append(claim, write)
        except DamagedData:  # which is left as it is
            await stop(pauses=False)


def _cause(error: BaseException) -> str:
    """Another's message may quote a key, so only its type is logged."""
    is_ours = isinstance(error, Refused | StoreError)
    return f"{type(error).__name__}: {error}" if is_ours else type(error).__name__


def _log_failure(run_id: str, what: str, error: BaseException) -> None:
    trace = error if log.isEnabledFor(logging.DEBUG) else None
    extra = {"run_id": run_id}
    log.error("run %r %s (%s)", run_id, what, _cause(error), exc_info=trace, extra=extra)
