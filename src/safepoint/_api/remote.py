"""Addresses a run's live activation through the store, and reads its answer there (O4, L9)."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from safepoint._api.messages import control_letter
from safepoint._api.restoring import owning
from safepoint._engine.ledger import Ledger, load, records_in
from safepoint._engine.requests import Demand
from safepoint._errors import Refused, RunBusy, UnknownRun
from safepoint._journal import codec
from safepoint._messages import Address
from safepoint._runtime.conversation import Record
from safepoint.machines import lifecycle
from safepoint.machines.cancel import CancelOutcome
from safepoint.machines.lifecycle import Status
from safepoint.stores._protocol import RunInfo, Snapshot, Store, Write

_NO_ENTRIES = 2**31 - 1
# A store tells only an owner of changes, so the sender looks: often at first, then less so.
_EAGER_LOOKS, _EAGER_PAUSE, _PATIENT_PAUSE = 500, 0.002, 0.01


async def glance(store: Store, run_id: str) -> Snapshot:
    """The run without its journal."""
    return await store.read(run_id, after=_NO_ENTRIES)


def live_token(info: RunInfo) -> int | None:
    return info.owner if info.status in lifecycle.ACTIVE else None


async def stop(store: Store, run_id: str, asked: Demand, address: Address) -> CancelOutcome | None:
    """Send the request and wait. None if no activation was there to take it."""
    snapshot = await (store.read(run_id) if address else glance(store, run_id))
    while snapshot.info.status == Status.IDLE and asked.cancels and not address:
        if await _dequeue(store, run_id):
            return CancelOutcome.CANCELLED
        await anyio.sleep(_PATIENT_PAUSE)  # a worker is taking it, and will get the letter
        snapshot = await glance(store, run_id)
    child = None
    if address:
        talks = load(snapshot.entries, run_id).conversations
        child = next((talk for talk in talks if talk.address == address), None)
        if child is None:
            raise Refused(f"run {run_id!r} has no sub-agent at {'/'.join(address)!r}")
    token = live_token(snapshot.info)
    if token is None or (child is not None and child.end is not None):
        return None
    body = asked._asdict() | {"mode": asked.mode.value, "address": list(address)}
    if not await store.post(run_id, control_letter(token, "cancel", **body)):
        return None
    if child is None:
        end = await _follow(store, snapshot.info, _is_own_end, until_released=True)
        return CancelOutcome((end or {}).get("outcome", "already_ended"))
    end = await _follow(
        store, snapshot.info, lambda r: r["k"] == "child_end" and r["n"] == child.number
    )
    if end is not None and end["status"] in ("cancelled", "timed_out"):
        return CancelOutcome(end["status"])
    return CancelOutcome.ALREADY_ENDED


async def _dequeue(store: Store, run_id: str) -> bool:
    """Cancel a run that waits for a worker. With no activation to end, only its status changes."""
    with suppress(RunBusy):
        async with owning(store, run_id) as (claim, snapshot):
            info, stamp = snapshot.info, snapshot.inbox.stamp
            if info.status == Status.IDLE:
                entry = codec.encode([])
                await store.append(claim, Write(info.length, entry, stamp, Status.CANCELLED.value))
                return True
    return False


def _is_own_end(record: Record) -> bool:
    """An owner's first write may hold the end of the one before it, which was lost."""
    return bool(record["k"] == "end" and record.get("reason") != "owner_lost")


async def command_loop(store: Store, run_id: str, fields: dict[str, Any]) -> dict[str, Any]:
    from safepoint._engine import loop_commands
    from safepoint.machines.loop_manager import Verdict

    snapshot = await store.read(run_id)
    token, ledger = live_token(snapshot.info), load(snapshot.entries, run_id)
    if token is None:
        raise Refused(f"run {run_id!r} is not active, so nothing can take a command; resume it")
    loop = ledger.loop
    if loop is None or loop.grant is None or loop.grant_expired:
        raise Refused(
            f"the host of run {run_id!r} has given no supervisor a grant in this activation; "
            "it does so with run.grant()"
        )
    command = _defaults(ledger, fields["action"])
    command |= {name: value for name, value in fields.items() if value is not None}
    if isinstance(malformed := loop_commands.parse(command), Verdict):
        return malformed.document
    letter = control_letter(token, "loop", command=command, grant_id=loop.grant.grant_id)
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


def _defaults(ledger: Ledger, action: object) -> dict[str, Any]:
    """Aims a command at the loop as it is now."""
    assert ledger.loop is not None
    if action == "status":
        return {}
    return {
        "operation_id": str(uuid.uuid4()),
        "expected_generation" if action == "start" else "generation": ledger.loop.generation,
        "expected_revision": ledger.loop.core.control,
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
        for record in records_in(snapshot.entries, run_id):
            if record["k"] == "restore" or record.get("token", info.owner) != info.owner:
                return found
            if found is None and wanted(record):
                found = record
        if snapshot.info.owner != info.owner or (found is not None and not until_released):
            return found
        looks = 0 if found is not None else looks + 1
        await anyio.sleep(_EAGER_PAUSE if looks < _EAGER_LOOKS else _PATIENT_PAUSE)
