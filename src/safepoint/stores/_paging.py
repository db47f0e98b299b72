"""Turns a listing's labels, status and limit into the ranges of an index that a database reads."""

import json
import math
from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

from safepoint.machines import lifecycle
from safepoint.stores._serving import Labels

PROBE_ROWS = 200  # how far down a label's runs to look, to tell how rare it is
_NO_LIMIT = 2**62


class Label(NamedTuple):
    name: str
    value: str

    def hash(self) -> str:
        """Stands for it in the indexes, which take no long text."""
        return sha256(json.dumps(self).encode()).hexdigest()[:32]


class Range(NamedTuple):
    """Runs that stand together in an index. None is any."""

    status: str | None  # as it is stored
    has_owner: bool | None = None


class PageQuery(NamedTuple):
    labels: list[Label]  # the first one's index is walked
    status: str | None
    limit: int
    before: tuple[float, str]

    def ranges(self) -> list[Range]:
        """Where the runs are of which a reader is told this status."""
        ranges = [] if self.status in lifecycle.ACTIVE else [Range(self.status)]
        return ranges + [
            Range(stored.value, has_owner)
            for stored in lifecycle.ACTIVE
            for has_owner in (True, False)
            if lifecycle.as_seen(stored, has_owner) == self.status
        ]

    def rarest_first(self, reach: "Callable[[PageQuery, Label], float | None]") -> "PageQuery":
        """`reach` is how far back in time `PROBE_ROWS` of a label's runs go; None for fewer."""
        if len(self.labels) < 2:
            return self
        by_reach = sorted(self.labels, key=lambda label: reach(self, label) or -math.inf)
        return self._replace(labels=by_reach)


def page_query(
    labels: Labels, status: str | None, limit: int | None, before: tuple[float, str] | None
) -> PageQuery:
    count = _NO_LIMIT if limit is None else min(limit, _NO_LIMIT)
    wanted = [Label(*each) for each in labels.items()]
    return PageQuery(wanted, status, count, before or (math.inf, ""))
