"""The iterator behind `Runs.events` (V3)."""

import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from functools import partial
from itertools import chain
from typing import Self

import anyio
import anyio.lowlevel

from safepoint._api.replay import Item, Replay
from safepoint._engine import serving
from safepoint._errors import SafepointError
from safepoint._journal.transcript import MessageTypes
from safepoint.stores import RunInfo, Store
from safepoint.stores._overrides import is_users_own
from safepoint.stores._protocol import whole_journal
from safepoint.stores._record import unknown_run
from safepoint.stores._serving import Progress, as_serving, schedule_of

_POLL_SECONDS = 0.05
_STEPS_BETWEEN_YIELDS = 128  # a long replay must not hold up the runs on its event loop


class Follower:
    """Asks the store only when its reader asks, so nothing piles up for a slow one.

    It has no task, and nothing to close. A cancelled `anext` loses no event. Without `follow`,
    it ends with what its first look has found.
    """

    def __init__(
        self,
        store: Store,
        run_id: str,
        types: MessageTypes,
        *,
        after: str | None = None,
        children: bool = False,
        follow: bool = True,
    ) -> None:
        if not isinstance(after, str | None):
            raise TypeError(f"after must be a cursor that came with an event, not {after!r:.60}")
        self.is_at_rest = False  # at the last look
        self._look = looker(store)
        self._run_id = run_id
        self._follows = follow
        self._replay = Replay(run_id, types, after, children)
        self._mark: Hashable | None = None
        self._ready: Iterator[Item | None] = iter(())
        self._is_last_look = False
        self._steps = _STEPS_BETWEEN_YIELDS  # so that it begins with a yield
        self._error: SafepointError | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        while True:
            if self._steps >= _STEPS_BETWEEN_YIELDS:
                self._steps = 0
                await anyio.lowlevel.checkpoint()
            if self._error is not None:  # to go on would skip whatever came with it
                raise self._error
            self._steps += 1
            try:
                item = next(self._ready, ())
            except SafepointError as error:
                self._error = error
                raise
            if item == ():  # all that the last look found is used up
                await self._look_again()
            elif item:
                return item

    async def _look_again(self) -> None:
        if self._is_last_look:
            raise StopAsyncIteration
        info, entries, pieces, self._mark = await self._look(self._run_id, self._mark)
        self.is_at_rest = is_at_rest(info)
        self._is_last_look = self.is_at_rest or not self._follows
        self._ready = chain(
            self._replay.saved(entries, pieces), self._replay.unsaved(self.is_at_rest)
        )


def is_at_rest(info: RunInfo) -> bool:
    now = time.time_ns() // 1_000_000
    return serving.is_at_rest(info.status, info.owner, schedule_of(info), now)


def looker(store: Store) -> Callable[[str, Hashable | None], Awaitable[Progress]]:
    """The store's `follow_run`, or what stands in for it."""
    able = as_serving(store)
    return partial(_poll, store) if able is None or is_users_own(store, "read") else able.follow_run


async def _poll(store: Store, run_id: str, mark: Hashable | None) -> Progress:
    """`follow_run` for a user's own store. The mark is the journal's length and its last entry."""
    if not isinstance(mark, tuple):
        found = await store.read(run_id)
        entries = whole_journal(found)
        return Progress(found.info, entries, (), (len(entries), entries[-1]))
    length, last = mark
    await anyio.sleep(_POLL_SECONDS)
    found = await store.read(run_id, after=length)
    if found.info.length == length:
        return Progress(found.info, (), (), mark)
    found = await store.read(run_id, after=length - 1)
    if not found.entries or found.entries[0] != last:  # another run has taken its id
        raise unknown_run(run_id)
    mark = (length - 1 + len(found.entries), found.entries[-1])
    return Progress(found.info, found.entries[1:], (), mark)
