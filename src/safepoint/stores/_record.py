"""A run as every store sees it, changed only as the machines say.

A store loads a record, calls one method, and saves what changed. A method that raises or declines
has changed nothing.
"""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from safepoint._errors import OwnershipLost, Refused, RunBusy, RunExists, StoreError, UnknownRun
from safepoint.machines import inbox, lifecycle, ownership, schedule
from safepoint.machines.lifecycle import Status
from safepoint.stores._protocol import (
    Claim,
    Inbox,
    Letter,
    LetterWithMedia,
    RunInfo,
    Watcher,
    Write,
    Written,
)
from safepoint.stores._serving import Labels, Sending, ServedInfo, ServedWrite, check_agent

_WAITING_MESSAGE = inbox.State(inbox.Phase.WAITING)
_WAITING_CONTROL = inbox.State(inbox.Phase.WAITING, control=True)


class LetterChange(NamedTuple):
    phase: inbox.Phase
    stamp: int  # orders the waiting letters
    letter: Letter | None  # None once it has left


class RunRecord:
    """All of a run but its entries."""

    __slots__ = (
        "agent",
        "changes",
        "gone",
        "labels",
        "length",
        "owner_state",
        "run_id",
        "schedule",
        "stamp",
        "status",
        "updated_at",
        "waiting",
    )

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.owner_state = ownership.initial
        self.status = ""
        self.length = 0
        self.updated_at = 0.0
        self.stamp = 0
        self.waiting: dict[str, Letter] = {}  # oldest first
        self.gone: dict[str, inbox.Phase] = {}  # need hold only the id that is being posted
        self.changes: dict[str, LetterChange] | None = None  # a dict, if the store asks to know
        self.agent: str | None = None  # until it is sent through a host
        self.schedule = schedule.initial
        self.labels: Labels = {}  # need hold only those that are being set

    def info(self) -> RunInfo:
        owner = ownership.owner(self.owner_state)
        fields = (self.run_id, self.status, self.length, owner, self.updated_at)
        if self.agent is None:
            return RunInfo(*fields)
        return ServedInfo(*fields, self.agent, self.schedule)

    def seen_status(self) -> str:
        """The status that a reader is told (O4)."""
        if self.status not in lifecycle.ACTIVE:  # a store takes any text for a status
            return self.status
        has_owner = ownership.owner(self.owner_state) is not None
        return lifecycle.as_seen(Status(self.status), has_owner).value

    def as_inbox(self) -> Inbox:
        return Inbox(self.stamp, tuple(self.waiting.values()))

    def must_exist(self) -> None:
        if not self.length:
            raise unknown_run(self.run_id)

    def must_be_owned_by(self, claim: Claim) -> None:
        if ownership.cached_step(self.owner_state, ownership.Save(claim.token))[1]:
            raise ownership_lost(self.run_id)

    def acquire(self, *, create: bool, floor: int, lease: int = 0, now: int = 0) -> Claim:
        event = ownership.Acquire(create, self.length > 0, floor, lease, now)
        self.owner_state, effects = ownership.step(self.owner_state, event)
        if ownership.Effect.REFUSE_BUSY in effects:
            raise RunBusy(f"run {self.run_id!r} is running elsewhere: wait for it, or cancel it")
        if ownership.Effect.REFUSE_EXISTS in effects:
            raise RunExists(f"run {self.run_id!r} exists already: resume it, or choose another id")
        if ownership.Effect.REFUSE_UNKNOWN in effects:
            raise unknown_run(self.run_id)
        return Claim(self.run_id, self.owner_state.token)

    def disown(self, event: ownership.Release | ownership.Die | ownership.Tick) -> bool:
        """Say whether the event ends the ownership, and if so drop what was addressed to it."""
        self.owner_state, effects = ownership.step(self.owner_state, event)
        if ownership.Effect.DISOWN not in effects:
            return False
        for letter_id in list(self.waiting):
            self._move(letter_id, inbox.Disown())
        return True

    def append(self, claim: Claim, write: Write) -> Written:
        """If the answer is accepted, the store must add the entry."""
        self.must_be_owned_by(claim)
        if write.position != self.length:
            raise StoreError(
                f"run {self.run_id!r} has {self.length} entries, but a write expected "
                f"{write.position}: resume the run to go on from what is stored"
            )
        if write.take or write.must_drain or write.put or write.status is not None:
            if self._declines(write):
                return Written(False, None if self.stamp == write.stamp else self.as_inbox())
            for letter_id in write.take:
                self._move(letter_id, inbox.Take())
            for letter_id in write.known if isinstance(write, ServedWrite) else ():
                self._move(letter_id, inbox.Put(), Letter(letter_id, "steer", b""))
                self._move(letter_id, inbox.Take())
            for letter in write.put:
                self._move(letter.id, inbox.Put(), letter)
            if write.status is not None:
                self._set_status(self._reschedule(write, write.status))
            elif self.agent is not None and write.take and not self._has_messages():
                self.schedule = schedule.step(self.schedule, schedule.Deliver())[0]
        self.length += 1
        return Written(True, None if self.stamp == write.stamp else self.as_inbox())

    def send(self, sending: Sending, *, floor: int, now: int | None = None) -> bool:
        """If the length rises, the store must add the header. `floor` is as for `acquire`."""
        has_owner = ownership.owner(self.owner_state) is not None
        if has_owner and not self.length:
            raise RunBusy(f"run {self.run_id!r} is just being started: send again")
        check_agent(self.run_id, self.agent, sending.agent)
        stamp, has_receiver = self.stamp, self._post(sending.letter)
        if self.stamp == stamp:
            return has_receiver
        if not self.length:
            self.length, self.owner_state = 1, ownership.State(token=floor)
            self._set_status(Status.IDLE.value)
        self.agent, self.labels = sending.agent, {**self.labels, **sending.labels}
        is_going = has_receiver or self.status == Status.IDLE
        now = time.time_ns() // 1_000_000 if now is None else now
        event = schedule.Send(self.stamp, now, is_going)
        self.schedule = schedule.step(self.schedule, event)[0]
        if not has_receiver and self.schedule.phase is schedule.Phase.SENT:
            self._set_status(Status.IDLE.value)
        return has_receiver

    def stop(self, letter: Letter, *, pauses: bool) -> bool:
        has_receiver = self.post(letter)
        self.schedule = schedule.step(self.schedule, schedule.Stop(pauses))[0]
        if pauses and self.status == Status.IDLE:
            listed = schedule.as_listed(self.schedule, Status.IDLE)
            if listed is not Status.IDLE:
                self._set_status(listed.value)
        return has_receiver

    def post(self, letter: Letter) -> bool:
        self.must_exist()
        return self._post(letter)

    def _post(self, letter: Letter) -> bool:
        control = letter.queue == "control"
        token = (letter.token or 0) if control else self.owner_state.token
        address = ownership.Address(token, self.status in lifecycle.ACTIVE)
        has_receiver = ownership.Effect.REACH in ownership.step(self.owner_state, address)[1]
        alike = sum((other.queue == "control") == control for other in self.waiting.values())
        size = letter.counted_size if isinstance(letter, LetterWithMedia) else len(letter.body)
        event = inbox.Post(control, size, alike, has_receiver)
        effects = self._move(letter.id, event, letter)
        if inbox.Effect.REFUSE_SIZE in effects:
            raise Refused(
                f"the message has {size:,} bytes, and the limit is "
                f"{inbox.MAX_BYTES:,} (1 MiB): shorten it, or send it in parts"
            )
        if inbox.Effect.REFUSE_COUNT in effects:
            raise Refused(
                f"run {self.run_id!r} has {alike:,} {'requests' if control else 'messages'} "
                "waiting, which is the limit: let the run take them, or withdraw some"
            )
        return has_receiver

    def withdraw(self, letter_id: str) -> bool:
        self.must_exist()
        return inbox.Effect.REMOVE in self._move(letter_id, inbox.Withdraw())

    def _set_status(self, status: str) -> None:
        self.status, self.updated_at = status, time.time()

    def _reschedule(self, write: Write, status: str) -> str:
        """Returns the status to keep."""
        if isinstance(write, ServedWrite):
            if write.labels:
                self.labels = {**self.labels, **write.labels}
            if self.agent is None:
                self.agent = write.agent
        if self.agent is None:
            return status
        event = _event_of(write)
        if isinstance(event, schedule.End):
            event = event._replace(has_messages=self._has_messages())
        self.schedule = schedule.step(self.schedule, event)[0]
        if isinstance(event, schedule.End):
            return schedule.as_listed(self.schedule, Status(status)).value
        return status

    def _has_messages(self) -> bool:
        return any(each.queue != "control" for each in self.waiting.values())

    def _declines(self, write: Write) -> bool:
        if isinstance(write, ServedWrite) and schedule.step(self.schedule, write.event)[1]:
            return True
        after: dict[str, inbox.State] = {}
        for letter_id in write.take:
            before = after.get(letter_id) or self._state_of(letter_id)
            after[letter_id], effects = inbox.step(before, inbox.Take())
            if inbox.Effect.DECLINE_WRITE in effects:
                return True
        for letter_id in self.waiting if write.must_drain else ():
            before = after.get(letter_id) or self._state_of(letter_id)
            if inbox.Effect.DECLINE_WRITE in inbox.step(before, inbox.Complete())[1]:
                return True
        return False

    def _state_of(self, letter_id: str) -> inbox.State:
        letter = self.waiting.get(letter_id)
        if letter is None:
            return inbox.State(self.gone.get(letter_id, inbox.Phase.ABSENT))
        return _WAITING_CONTROL if letter.queue == "control" else _WAITING_MESSAGE

    def _move(self, letter_id: str, event: Any, letter: Letter | None = None) -> tuple[Any, ...]:
        after, effects = inbox.step(self._state_of(letter_id), event)
        if inbox.Effect.KEEP in effects and letter is not None:
            self.gone.pop(letter_id, None)
            self.waiting.pop(letter_id, None)
            self.waiting[letter_id] = letter
        elif inbox.Effect.REMOVE in effects:
            del self.waiting[letter_id]
            self.gone[letter_id] = after.phase
        else:
            return effects
        self.stamp += 1
        if self.changes is not None:
            self.changes[letter_id] = LetterChange(after.phase, self.stamp, letter)
        return effects


def _event_of(write: Write) -> schedule.Resume | schedule.End:
    """A plain write's status says what it means for the schedule."""
    if isinstance(write, ServedWrite):
        return write.event
    goes_on = write.status == Status.IDLE or write.status in lifecycle.ACTIVE
    return schedule.Resume() if goes_on else schedule.End()


def oldest_due(found: Iterable[tuple[int, float, str]], limit: int) -> list[str]:
    """The ids that have been due for longest, given each run's `due_at`, time of update and id."""
    waits = sorted((due / 1000 or updated_at, run_id) for due, updated_at, run_id in found)
    return [run_id for _, run_id in waits[:limit]]


def unknown_run(run_id: str) -> UnknownRun:
    return UnknownRun(f"this store has no run {run_id!r}: check the id and the store")


def ownership_lost(run_id: str) -> OwnershipLost:
    return OwnershipLost(f"this process no longer owns run {run_id!r}: resume it to go on")


def call_watcher(watcher: Watcher, inbox_now: Inbox | None) -> None:
    """Call a watcher. Its fault must not undo a committed change, or reach another run."""
    try:
        watcher(inbox_now)
    except Exception:
        log_fault("a store's watcher raised")


def log_fault(what: str) -> None:
    """Log the exception that is being handled, where no caller is there to raise it."""
    import logging

    logging.getLogger("safepoint").exception(what)
