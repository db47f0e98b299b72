"""Finds a MemoryStore's runs by label, by status and by when they are due.

Only runs without an owner are kept in order. The owned ones are few and change often, so each
query looks at all of them, and a write pays nothing.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any

from safepoint.machines import ownership, schedule
from safepoint.stores._record import RunRecord, oldest_due
from safepoint.stores._serving import Labels

_Key = tuple[Any, ...]  # ends with the run's id


class Index:
    def __init__(self) -> None:
        self._owned: dict[str, RunRecord] = {}
        self._unowned: dict[str, tuple[RunRecord, list[tuple[Hashable, _Key]]]] = {}
        # Under an agent's name, or under a label and a status of which None is any.
        self._lists: dict[Hashable, list[_Key]] = {}

    def file(self, run: RunRecord) -> None:
        """After the run has changed, unless it had an owner and still has."""
        self.remove(run.run_id)
        if ownership.owner(run.owner_state) is not None:
            self._owned[run.run_id] = run
            return
        key, statuses = _place(run), (None, run.seen_status())
        places: list[tuple[Hashable, _Key]] = [
            ((label, status), key) for label in (None, *run.labels.items()) for status in statuses
        ]
        if run.agent is not None and (due := schedule.due_at(run.schedule)) is not None:
            places.append((run.agent, (due, *key)))
        for name, place in places:
            insort(self._lists.setdefault(name, []), place)
        self._unowned[run.run_id] = run, places

    def remove(self, run_id: str) -> None:
        self._owned.pop(run_id, None)
        for name, place in self._unowned.pop(run_id, (None, ()))[1]:
            keys = self._lists[name]
            del keys[bisect_left(keys, place)]
            if not keys:
                del self._lists[name]

    def due(self, agent: str, now: int, limit: int) -> list[str]:
        keys = self._lists.get(agent, [])
        timed, end = (bisect_left(keys, (time, math.inf)) for time in (schedule.AT_ONCE, now))
        return oldest_due(keys[: min(timed, limit)] + keys[timed : min(end, timed + limit)], limit)

    def page(
        self,
        labels: Labels,
        status: str | None,
        limit: int | None,
        before: tuple[float, str] | None,
    ) -> list[RunRecord]:
        owned = [
            run
            for run in self._owned.values()
            if run.length and status in (None, run.status) and (not before or _place(run) < before)
        ]
        owned.sort(key=_place, reverse=True)
        runs = heapq.merge(owned, self._rarest(labels, status, before), key=_place, reverse=True)
        wanted = labels.items()
        return list(islice((run for run in runs if wanted <= run.labels.items()), limit))

    def _rarest(
        self, labels: Labels, status: str | None, before: tuple[float, str] | None
    ) -> Iterator[RunRecord]:
        """The unowned runs that have the status and the rarest of the labels, newest first."""
        lists = [self._lists.get((label, status), []) for label in (*labels.items(), None)]
        keys = min(lists, key=len)
        for at in reversed(range(len(keys) if before is None else bisect_left(keys, before))):
            yield self._unowned[keys[at][-1]][0]


def _place(run: RunRecord) -> tuple[float, str]:
    return run.updated_at, run.run_id
