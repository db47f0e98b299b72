"""Saves a prompt or answers without running, and marks the run as due for a scheduler."""

import uuid

from safepoint._api.owning import now, owning
from safepoint._driver.definition import Definition
from safepoint._engine import ledger, opening
from safepoint._engine.inputs import Opening
from safepoint._journal import codec
from safepoint.stores import Store, Write
from safepoint.stores._protocol import whole_journal
from safepoint.stores._serving import schedule_of


async def enqueue(
    store: Store, run_id: str, asked: Opening, definition: Definition | None = None
) -> None:
    """With the agent's `definition`, an invalid edit among the answers is refused."""
    async with owning(store, run_id, create=asked.is_start) as (claim, stored):
        state = ledger.load(whole_journal(stored), run_id).state
        asked = asked if definition is None else definition.with_edits_checked(asked, state)
        served = schedule_of(stored.info)
        opening.check_order(asked, served, stored.inbox.letters)
        records, status = opening.queue(state, asked, now(), uuid.uuid4().hex, served)
        write = Write(stored.info.length, codec.encode(records), stored.inbox.stamp, status)
        await store.append(claim, write)
