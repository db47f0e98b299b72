"""Addresses a run's activation through the store, and reads its answer there (O4, L9, D3, V2)."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from safepoint._api.owning import now, owning, status_write
from safepoint._driver.definition import Definition
from safepoint._engine import answers, loop_commands, opening, outside
from safepoint._engine.inputs import Answers, Opening
from safepoint._engine.ledger import load
from safepoint._engine.outside import Route
from safepoint._engine.requests import StopRequest
from safepoint._engine.state import Conversation, State
from safepoint._errors import Refused, RunBusy, UnknownRun
from safepoint._journal import codec, letters
from safepoint._journal.records import Record
from safepoint._messages import Address
from safepoint.machines import loop_state, schedule
from safepoint.machines.cancel import CancelOutcome
from safepoint.machines.lifecycle import Status
from safepoint.machines.loop_manager import Verdict
from safepoint.stores import Letter, RunInfo, Snapshot, Store, Write
from safepoint.stores._protocol import whole_journal
from safepoint.stores._serving import (
    ServedInfo,
    ServedWrite,
    ServingStore,
    as_serving,
    check_agent,
    schedule_of,
    served,
)

_NO_ENTRIES = 2**31 - 1
# A store tells only an owner of changes, so the sender looks: often at first, then less so.
_EAGER_LOOKS, _EAGER_PAUSE, _PATIENT_PAUSE = 500, 0.002, 0.01


async def glance(store: Store, run_id: str) -> Snapshot:
    """The run without its journal."""
    return await store.read(run_id, after=_NO_ENTRIES)


async def stop(
    store: Store, run_id: str, request: StopRequest, address: Address
) -> CancelOutcome | None:
    """Send the request and wait. None if no activation was there to take it."""
    stored, child = await (store.read(run_id) if address else glance(store, run_id)), None
    if address and (child := load(whole_journal(stored), run_id).state.find(address)) is None:
        raise Refused(f"run {run_id!r} has no sub-agent at {'/'.join(address)!r}")
    info, outcome = stored.info, None
    if child is None and isinstance(info, ServedInfo) and (serving := as_serving(store)):
        token = outside.live_token(info.status, info.owner)
        letter = Letter(uuid.uuid4().hex, "control", outside.cancel_letter(request, ()), token)
        if await serving.stop_run(run_id, letter, pauses=not request.cancels):
            outcome = await _outcome(store, info, None)
        try:
            info = (await glance(store, run_id)).info
        except UnknownRun:
            return outcome
        if not outside.is_still_stopped(schedule_of(info)):
            return outcome
    return await _stop_as_it_stands(store, info, request, child) or outcome


async def _stop_as_it_stands(
    store: Store, info: RunInfo, request: StopRequest, child: Conversation | None
) -> CancelOutcome | None:
    run_id = info.run_id
    while True:
        route = outside.route(info.status, info.owner, request, child)
        if route is Route.DEQUEUE:
            if await _dequeue(store, run_id, request):
                return CancelOutcome.CANCELLED
        elif route is Route.END_WAIT:
            with suppress(RunBusy):
                return await _stop_waiting(store, info)
        elif route is Route.END_LOST:
            if isinstance(info, ServedInfo) or await _end_lost(store, run_id):
                return None
        else:
            break
        await anyio.sleep(_PATIENT_PAUSE)  # somebody is taking it, and may then get the letter
        info = (await glance(store, run_id)).info
    if route is Route.NOBODY:
        return None
    body = outside.cancel_letter(request, () if child is None else child.address)
    outcome = None
    if await store.post(run_id, Letter(uuid.uuid4().hex, "control", body, info.owner)):
        outcome = await _outcome(store, info, child)
    if outcome in (None, CancelOutcome.ALREADY_ENDED):
        with suppress(UnknownRun):  # it may have ended as the letter came, and yet go on later
            info = (await glance(store, run_id)).info
            route = outside.route(info.status, info.owner, request, child)
            if route not in (Route.POST, Route.NOBODY):
                return await _stop_as_it_stands(store, info, request, child)
    return outcome


async def _outcome(store: Store, info: RunInfo, child: Conversation | None) -> CancelOutcome:
    end = await _follow(store, info, partial(outside.ends, child), until_released=child is None)
    return outside.outcome(end)


async def _end_lost(store: Store, run_id: str) -> bool:
    """False if the run is no longer lost. Its status stays."""
    with suppress(RunBusy):
        async with owning(store, run_id) as (claim, stored):
            if outside.is_lost(stored.info.status, None):
                if made := outside.end_lost(load(whole_journal(stored), run_id).state, now()):
                    entry = codec.encode(made)
                    await store.append(claim, Write(stored.info.length, entry, stored.inbox.stamp))
                return True
    return False


async def _dequeue(store: Store, run_id: str, request: StopRequest) -> bool:
    """Cancel a run that waits for a worker. With no activation to end, only its status changes."""
    with suppress(RunBusy):
        async with owning(store, run_id) as (claim, snapshot):
            if outside.route(snapshot.info.status, None, request, None) is Route.DEQUEUE:
                await store.append(claim, status_write(snapshot, Status.CANCELLED))
                return True
    return False


async def _stop_waiting(store: Store, info: RunInfo) -> CancelOutcome | None:
    """Cancel a suspended run that a signal or a time would wake. Only its status changes.

    Raises `RunBusy` if the run is no longer as `info` says.
    """
    stored = await store.read(info.run_id)
    state = load(whole_journal(stored), info.run_id).state
    if stored.info.length == info.length and not outside.would_wake(info.status, state):
        return None
    async with owning(store, info.run_id) as (claim, stored):
        if stored.info.length != info.length:
            raise RunBusy(f"run {info.run_id!r} has just been written to")
        await store.append(claim, status_write(stored, Status.CANCELLED))
    return CancelOutcome.CANCELLED if state.parked else None


async def signal(store: Store, run_id: str, signal_id: str, name: str, value: str) -> None:
    """Return when the signal is in the journal: by its owner's hand, or else by our own."""
    body = letters.signal(signal_id, name, value)
    while not await _save_signal(store, run_id, signal_id, name, value):
        stored = await store.read(run_id)
        written = codec.records_in(stored.entries, run_id)
        if any(_is_signal(signal_id, record) for record in written):
            return
        letter = Letter(uuid.uuid4().hex, "control", body, stored.info.owner)
        if not await store.post(run_id, letter):
            await anyio.sleep(_PATIENT_PAUSE)  # its owner is opening or leaving it
        elif await _follow(store, stored.info, partial(_is_signal, signal_id)):
            return


def _is_signal(signal_id: str, record: Record) -> bool:
    if record["k"] == "restored":
        return any(each["id"] == signal_id for each in record.get("kept", {}).get("signals", ()))
    return bool(record["k"] == "signal" and record["id"] == signal_id)


async def _save_signal(store: Store, run_id: str, signal_id: str, name: str, value: str) -> bool:
    """False if the run has an owner."""
    with suppress(RunBusy):
        async with owning(store, run_id) as (claim, stored):
            info, state = stored.info, load(whole_journal(stored), run_id).state
            made, status = outside.add_signal(info.status, state, now(), signal_id, name, value)
            if made:
                write = Write(info.length, codec.encode(made), stored.inbox.stamp, status)
                is_plain = status is None or as_serving(store) is None
                await store.append(claim, write if is_plain else served(write, outside.WOKEN))
            return True
    return False


async def answer(
    store: ServingStore, definition: Definition, agent: str, run_id: str, given: Answers
) -> None:
    """Return when the answers are in the journal: by its owner's hand, or else by our own."""
    was_refused = False
    while True:
        stored = await store.read(run_id)
        info, token = stored.info, outside.live_token(stored.info.status, stored.info.owner)
        if isinstance(info, ServedInfo):
            check_agent(run_id, info.agent, agent)
        _checked(definition, stored, given, is_live=token is not None)
        if was_refused:  # and nothing that is stored says why
            raise answers.superseded()
        body = outside.answer_letter(given, schedule_of(info))
        letter = Letter(uuid.uuid4().hex, "control", body, token)
        if token is None:
            with suppress(RunBusy):
                if await _save_answers(store, definition, agent, run_id, given):
                    return
        elif await store.post(run_id, letter):
            receipt = await _follow(store, info, partial(_is_receipt, letter.id))
            if receipt is not None and "refused" not in receipt:
                return
            was_refused = receipt is not None
        await anyio.sleep(_PATIENT_PAUSE)


def _checked(definition: Definition, stored: Snapshot, given: Answers, *, is_live: bool) -> State:
    """The run's state, if it can take these answers."""
    state = load(whole_journal(stored), stored.info.run_id).state
    validated = definition.with_edits_checked(Opening(answers=given), state).answers
    are_idle = not is_live and bool(letters.messages_in(stored.inbox.letters))
    outside.check_answers(state, schedule_of(stored.info), now(), validated or {}, are_idle)
    return state


def _is_receipt(letter_id: str, record: Record) -> bool:
    return bool(record["k"] == "receipt" and record["id"] == letter_id)


async def _save_answers(
    store: ServingStore, definition: Definition, agent: str, run_id: str, given: Answers
) -> bool:
    """False if a send or a stop has come meanwhile."""
    async with owning(store, run_id) as (claim, stored):
        info, state = stored.info, _checked(definition, stored, given, is_live=False)
        made, status = opening.queue(state, Opening(answers=given), now(), "")
        fields = (info.length, codec.encode(made), stored.inbox.stamp, status)
        event = schedule.Resume(schedule_of(info).phase, serves=True)
        write = ServedWrite(*fields, event=event, labels={}, agent=agent)
        return (await store.append(claim, write)).accepted


async def command_loop(store: Store, run_id: str, fields: dict[str, Any]) -> dict[str, Any]:
    snapshot = await store.read(run_id)
    token = outside.live_token(snapshot.info.status, snapshot.info.owner)
    if token is None:
        raise Refused(f"run {run_id!r} is not active, so nothing can take a command; resume it")
    loop = load(whole_journal(snapshot), run_id).state.loop
    if loop is None or loop.grant is None or loop.grant_expired:
        raise Refused(
            f"the host of run {run_id!r} has given no supervisor a grant in this activation; "
            "it does so with run.grant()"
        )
    command = _defaults(loop, fields["action"])
    command |= {name: value for name, value in fields.items() if value is not None}
    if isinstance(malformed := loop_commands.parse(command), Verdict):
        return malformed.document
    body = letters.loop_command(command, loop.grant.grant_id)
    letter = Letter(uuid.uuid4().hex, "control", body, token)
    verdict = None
    try:
        if await store.post(run_id, letter):
            verdict = await _follow(
                store, snapshot.info, lambda r: r["k"] == "verdict" and r["id"] == letter.id
            )
    except anyio.get_cancelled_exc_class():
        with anyio.CancelScope(shield=True):
            await store.withdraw(run_id, letter.id)
        raise
    if verdict is None:
        raise Refused(f"run {run_id!r} stopped before it took the command, which changed nothing")
    reply: dict[str, Any] = verdict["reply"]
    return reply


def _defaults(loop: loop_state.State, action: object) -> dict[str, Any]:
    """Aims a command at the loop as it is now."""
    if action == "status":
        return {}
    return {
        "operation_id": str(uuid.uuid4()),
        "expected_generation" if action == "start" else "generation": loop.generation,
        "expected_revision": loop.core.control,
    }


async def _follow(
    store: Store, info: RunInfo, wanted: Callable[[Record], bool], *, until_released: bool = False
) -> Record | None:
    """The first wanted record that this owner writes after `info`. None if it ends without one."""
    run_id, position = info.run_id, info.length
    found, looks = None, 0
    while True:
        try:
            snapshot = await store.read(run_id, after=position)
        except UnknownRun:  # deleted meanwhile
            return found
        position += len(snapshot.entries)
        written = codec.records_in(snapshot.entries, run_id)
        answer, is_anothers = outside.find_answer(written, info.owner, wanted)
        found = found or answer
        if (
            is_anothers
            or snapshot.info.owner != info.owner
            or (found is not None and not until_released)
        ):
            return found
        looks = 0 if found is not None else looks + 1
        await anyio.sleep(_EAGER_PAUSE if looks < _EAGER_LOOKS else _PATIENT_PAUSE)
