"""Puts a checkpoint into a store in one write: over its own run, or as a fork (K2, K4)."""

import uuid
from collections.abc import Sequence

from safepoint._api.checkpoint import Checkpoint, contents_of
from safepoint._api.owning import now, owning
from safepoint._engine import alarms, recording, restoring
from safepoint._engine.restoring import Draft
from safepoint._errors import UnknownRun
from safepoint._journal import codec, letters
from safepoint._journal.records import FORMAT, Record, upgrade
from safepoint.machines import schedule
from safepoint.stores import Claim, Letter, Snapshot, Store, Write
from safepoint.stores._protocol import whole_journal
from safepoint.stores._serving import as_serving, served


async def fork(store: Store, checkpoint: Checkpoint, run_id: str) -> list[Record]:
    """Returns the new run's records, as `restore` does."""
    draft, waiting = _draft_of(checkpoint)
    restoring.fork(draft)
    await _create(store, run_id, draft, waiting)
    return draft.all_records()


async def restore(store: Store, checkpoint: Checkpoint, rewind: bool) -> list[Record]:
    draft, waiting = _draft_of(checkpoint)
    try:
        async with owning(store, checkpoint.run_id) as (claim, stored):
            await _replace(store, claim, stored, draft, waiting, rewind)
    except UnknownRun:
        restoring.seal(draft)
        await _create(store, checkpoint.run_id, draft, waiting)
    return draft.all_records()


def _draft_of(checkpoint: Checkpoint) -> tuple[Draft, list[Letter]]:
    records, waiting = contents_of(checkpoint)
    draft = Draft(records, now(), uuid.uuid4().hex)
    restoring.check_not_empty(draft)
    if draft.run.state.format < FORMAT and any("media" in each["body"] for each in waiting):
        recording.add(draft.run, upgrade())
    return draft, [
        Letter(each["id"], each["queue"], letters.message(each["body"])) for each in waiting
    ]


def _write(
    store: Store, draft: Draft, position: int, stamp: int, take: Sequence[str], put: list[Letter]
) -> Write:
    state = draft.run.state
    entry, status = codec.encode(draft.all_records()), state.status.value
    write = Write(position, entry, stamp, status, take, must_drain=True, put=put)
    if as_serving(store) is None:
        return write
    # Or a message that is sent again would wake the run, though it never joins the history twice.
    return served(write, schedule.End(alarms.wake_time(state)), known=sorted(state.delivered))


async def _create(store: Store, run_id: str, draft: Draft, waiting: list[Letter]) -> None:
    async with owning(store, run_id, create=True) as (claim, stored):
        await store.append(claim, _write(store, draft, 0, stored.inbox.stamp, (), waiting))


async def _replace(
    store: Store, claim: Claim, stored: Snapshot, draft: Draft, waiting: list[Letter], rewind: bool
) -> None:
    run_id, inbox, kept = claim.run_id, stored.inbox, {letter.id for letter in waiting}
    restoring.replace(draft, run_id, codec.records_in(whole_journal(stored), run_id), kept, rewind)
    while True:  # a write is declined only if a message came or went meanwhile
        dropped = [letter.id for letter in inbox.letters if letter.queue != "control"]
        restoring.check_waiting(draft, run_id, dropped, kept, rewind)
        write = _write(store, draft, stored.info.length, inbox.stamp, dropped, waiting)
        written = await store.append(claim, write)
        if written.accepted:
            return
        inbox = written.inbox or inbox
