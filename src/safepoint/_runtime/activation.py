"""One stretch of a run: it owns the run, drives the root, saves the end and lets go (C12, H9)."""

import logging
from collections import deque
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from safepoint._driver.events import Feed, RunEnded
from safepoint._engine import ledger as ledgers
from safepoint._engine.requests import Demand, Mode, demand
from safepoint._errors import OwnershipLost, Refused, SafepointError, StoreError
from safepoint._messages import Address, Model
from safepoint._runtime import opening
from safepoint._runtime.addressing import cancel_idle
from safepoint._runtime.control import CancelHandle, Control
from safepoint._runtime.conversation import Conversation, Record
from safepoint._runtime.host_data import HostData
from safepoint._runtime.journal import Journal
from safepoint._runtime.mailbox import Mailbox
from safepoint._runtime.runner import Runner
from safepoint._runtime.scribe import Scribe, now
from safepoint.machines import _old_turn as turn
from safepoint.machines import cancel, lifecycle
from safepoint.machines._old_turn import Cause
from safepoint.machines.lifecycle import Status
from safepoint.stores._protocol import Inbox

if TYPE_CHECKING:
    from safepoint._api.agent import Agent
    from safepoint._runtime.loops import ManagedLoop

log = logging.getLogger("safepoint")

POLLS_KEPT = 32


class Activation:
    root: Runner

    def __init__(self, agent: "Agent", run_id: str, asked: opening.Opening) -> None:
        self.agent = agent
        self.run_id = run_id
        self.asked = asked
        self.signals = Control(agent._grace)
        self.controls: dict[Address, Control] = {(): self.signals}  # of the agents that are live
        self.stopped: set[Conversation] = set()  # the children that were left open
        self.feed = Feed()
        self.mailbox = Mailbox(self)
        self.polls: deque[Record] = deque(maxlen=POLLS_KEPT if agent._has_hooks else 0)
        self.error: BaseException | None = None
        self.is_open = False
        self.has_freed_a_call = False  # by cancelling a child that had stopped
        self._early_news: list[Inbox | None] = []
        self._loop: ManagedLoop | None = None
        self._hook_lock: anyio.Lock | None = None

    async def open(self) -> None:
        """Own the run and make the first write, or raise with nothing changed."""
        store, asked = self.agent._store, self.asked
        self.claim, snapshot = await store.acquire(self.run_id, self._watch, create=asked.is_start)
        try:
            if asked.only_if_due and not lifecycle.is_due(Status(snapshot.info.status)):
                raise opening.NotDue(snapshot.info.status)
            self.ledger = ledgers.load(snapshot.entries, self.run_id, self.agent._message_types)
            self.journal = Journal(
                store, self.claim, snapshot, self.ledger, self.feed, self.mailbox.update, self.fail
            )
            self.data = HostData(self.journal)
            opening.record_opening(self.journal, self.agent, asked, self.claim.token)
            self.root = root = Runner(self, self.agent, self.ledger.root, self.signals)
            root.steers_singly = self.agent._drains_singly["steer"]
            if self.agent._loop or asked.iterations or self.ledger.loop:
                self.managed_loop()
            if asked.iterations is not None and asked.prompt is not None:
                self.managed_loop().start(asked.prompt, asked.iterations)
            root.talk.turn = turn.activated(root.talk.turn)
            self.mailbox.update(snapshot.inbox)
            if self.error is None:
                await self.journal.commit((), status=Status.RUNNING.value)
            if self.error is not None:
                raise self.error
        except BaseException:
            await self._release()
            raise
        self.is_open = True
        for news in self._early_news:
            self._take_news(news)
        self.log(logging.INFO, "started" if asked.is_start else "resumed")

    async def drive(self) -> None:
        stopped_by: Cause | None = Cause.ERROR
        try:
            try:
                stopped_by = await self.root.drive()
                while turn.tries_again(stopped_by, self.has_freed_a_call):
                    self.has_freed_a_call = False
                    self.root.try_again()
                    stopped_by = await self.root.drive()
            except BaseException as error:
                self.fail(error)
                while self.root.children_live:
                    await self.root.children.stop(timeout=0)
            self.signals.ending = True
            if stopped_by is not None:
                await self._save_end(stopped_by)
        except BaseException as error:
            self.fail(error)
        finally:
            try:
                await self._release()
            finally:
                status = Status.FAILED if self.error is not None else self.ledger.status
                self.signals.on_change = None
                self.signals.end(self.error is None and stopped_by in (Cause.CANCEL, Cause.PAUSE))
                self.feed.tell(RunEnded(status))
                self.log(logging.INFO, "ended as %s", status)

    async def complete(self) -> bool:
        """Save the end, unless a message has arrived meanwhile (Q4)."""
        self.ledger.move(lifecycle.Finalize())
        records = [self._end(Status.COMPLETED)]
        if self._loop is not None:
            records.insert(0, self._loop.completion())
        self.signals.ending = True
        if await self.journal.commit(records, status=Status.COMPLETED.value, must_drain=True):
            return True
        self.ledger.move(lifecycle.Run())
        self.signals.go_on()
        return False

    async def _save_end(self, stopped_by: Cause) -> None:
        if self.journal.error is None:
            stopped_by = Cause.ERROR if self.error is not None else stopped_by
            record = self._end_for(stopped_by)
            paused = stopped_by is Cause.PAUSE
            status = lifecycle.as_listed(Status(record["status"]), paused, self.asked.hands_over)
            if await self.journal.commit([record], status=status.value):
                return
        if await self.journal.salvage() and self.ledger.end is None:
            await self.journal.commit([self._end_for(Cause.ERROR)], status=Status.FAILED.value)

    def _end(self, status: Status, **more: Any) -> Record:
        record = {"k": "end", "t": now(), "status": status.value, **more}
        return record | {"polls": list(self.polls)} if self.polls else record

    def _end_for(self, stopped_by: Cause) -> Record:
        root = self.root
        asked = root.control.asked
        outcome = cancel.outcome(cancel.step(asked, cancel.Stopped())[0])
        assert outcome is not None
        match stopped_by:
            case Cause.ERROR:  # an error's message may quote a key, so only its type is kept
                return self._end(Status.FAILED, reason="error", detail=type(self.error).__name__)
            case Cause.CANCEL:
                info = {
                    "mode": cancel.mode_names(asked),
                    "escalated": asked.escalated,
                    "timed_out": asked.timed_out,
                    "addresses": [[], *sorted(list(t.address) for t in self.stopped if not t.end)],
                }
                return self._end(Status.CANCELLED, outcome=outcome.value, cancel=info)
            case Cause.PAUSE:
                return self._end(Status.SUSPENDED, outcome=outcome.value, reason="pause")
            case Cause.HOOK if root.watch is not None and root.watch.reason is not None:
                hook, detail = root.watch.reason
                return self._end(Status.SUSPENDED, reason="hook", hook=hook, detail=detail)
            case Cause.MAX_ROUNDS:
                detail = f"this activation has made {root.max_rounds} model calls"
                return self._end(Status.SUSPENDED, reason="max_rounds", detail=detail)
        return self._end(Status.SUSPENDED, reason=stopped_by.value)

    async def forget(self) -> None:
        """Drop a completed run from the implicit store, unless it has been given more to do."""
        store = self.agent._store
        with suppress(Refused):
            claim, now_stored = await store.acquire(self.run_id, self._watch)
            is_over = now_stored.info.status == Status.COMPLETED and not now_stored.inbox.letters
            await (store.delete(claim) if is_over else store.release(claim))

    async def _release(self) -> None:
        try:
            await self.agent._store.release(self.claim)
        except Exception as error:  # all is saved, and the lock or lease will lapse
            self.log(logging.WARNING, "could not be released (%s)", type(error).__name__)

    def fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error
            # This may run in a loop callback, where anyio cannot name its cancellation class.
            if self.is_open and not isinstance(error, Exception | SystemExit | KeyboardInterrupt):
                self.error = SafepointError("the run's own task was cancelled; resume the run")
        self.root.each(Runner.halt)
        if isinstance(error, OwnershipLost):  # what is in flight could never be saved
            self.signals.request(demand(Mode.IMMEDIATE, None, recursive=True, cancels=False))

    async def goes_on(self) -> bool:
        """False once the activation is over. An end that is being saved may yet be declined."""
        while self.signals.ending and not self.signals.has_ended:
            await self.signals.changed.wait()
        return not self.signals.ending

    async def save_for_host(self) -> None:
        """Save all that was added. The host's task may be cancelled, so another does the write."""
        journal, saved = self.journal, anyio.Event()
        self.data.record_changes()
        number = journal.added

        async def save() -> None:
            try:
                await journal.save(number)
            finally:
                saved.set()

        self.signals.loop.spawn(save)
        await saved.wait()
        if journal.durable < number:
            raise StoreError(f"run {self.run_id!r} could not be saved") from self.error

    def request(self, request: Demand, address: Address) -> CancelHandle:
        control = self.controls.get(address)
        if control is not None:
            return control.request(request)
        for talk in self.ledger.conversations if self.is_open else ():
            if talk.address == address:
                return cancel_idle(self, talk, request)
        raise Refused(f"run {self.run_id!r} has no sub-agent at {address!r}")

    def _watch(self, news: Inbox | None) -> None:
        self.signals.chores.post(partial(self._take_news, news))

    def _take_news(self, news: Inbox | None) -> None:
        if not self.is_open:
            self._early_news.append(news)
        elif self.signals.has_ended or self.ledger.end is not None:
            return
        elif news is None:
            self.fail(OwnershipLost(f"run {self.run_id!r} was taken over or its lease ran out"))
        else:
            self.mailbox.update(news)

    def bind_model(self, agent: "Agent", scribe: Scribe) -> Model:
        return opening.bind_model(agent, scribe, self.asked.model)

    def managed_loop(self) -> "ManagedLoop":
        if self._loop is None:
            from safepoint._runtime.loops import ManagedLoop  # most runs have no loop

            self._loop = ManagedLoop(self, self.asked.iterations)
        return self._loop

    def hook_lock(self) -> anyio.Lock:
        if self._hook_lock is None:
            self._hook_lock = anyio.Lock(fast_acquire=True)
        return self._hook_lock

    def log(self, level: int, message: str, *args: object) -> None:
        if log.isEnabledFor(level):
            log.log(level, f"run %r {message}", self.run_id, *args, extra={"run_id": self.run_id})
