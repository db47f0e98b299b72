"""Saves a prompt or answers without running, and marks the run as due for a scheduler."""

from safepoint._api.restoring import owning
from safepoint._driver.events import Feed
from safepoint._engine.ledger import load
from safepoint._runtime.journal import Journal
from safepoint._runtime.opening import Opening, record_input, take_over
from safepoint._runtime.scribe import Scribe
from safepoint.machines.lifecycle import Status
from safepoint.stores._protocol import Store


async def enqueue(store: Store, run_id: str, asked: Opening) -> None:
    async with owning(store, run_id, create=asked.is_start) as (claim, snapshot):
        ledger = load(snapshot.entries, run_id)
        journal = Journal(store, claim, snapshot, ledger, Feed(), _ignore, _ignore)
        scribe = Scribe(journal, ledger.root)
        take_over(scribe, asked.is_start)
        record_input(scribe, asked)
        await journal.commit((), status=Status.IDLE.value)
        if journal.error is not None:
            raise journal.error


def _ignore(news: object) -> None:
    pass
