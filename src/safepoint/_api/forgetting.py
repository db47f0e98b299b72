"""Bounds the memory of an agent that has no store (K9)."""

from contextlib import suppress

from safepoint._api.owning import owning
from safepoint._engine.outside import is_finished
from safepoint._errors import Refused
from safepoint.stores import Store

UNFINISHED_RUNS_KEPT = 100


class MadeUpRuns:
    """The unfinished runs whose ids the agent made up, the one that ran last at the end."""

    def __init__(self) -> None:
        self._ids: dict[str, None] = {}

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._ids

    async def note_end(self, store: Store, run_id: str, *, keep_if_finished: bool) -> None:
        self._ids.pop(run_id, None)
        with suppress(Refused):  # it has been resumed or deleted, or never opened
            async with owning(store, run_id) as (claim, stored):
                if not is_finished(stored.info.status, bool(stored.inbox.letters)):
                    self._ids[run_id] = None
                elif not keep_if_finished:
                    await store.delete(claim)
        for oldest in list(self._ids)[:-UNFINISHED_RUNS_KEPT]:
            with suppress(Refused):
                async with owning(store, oldest) as (claim, _):
                    await store.delete(claim)
            self._ids.pop(oldest, None)
