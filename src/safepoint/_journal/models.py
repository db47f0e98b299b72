"""Which model has made a call, and what it has used."""

from collections.abc import Iterable, Sequence
from operator import add
from typing import Any, NamedTuple

from safepoint._messages import Usage


class ModelRef(NamedTuple):
    provider: str
    name: str

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}" if self.provider else self.name


NO_MODEL = ModelRef("", "")


class Spent(NamedTuple):
    """One model call."""

    model: ModelRef
    counts: Sequence[int]  # input, output, cache read, cache write, reasoning
    estimated: bool
    billing: Any = None


def total_usage(calls: Iterable[Spent], before: Usage = Usage()) -> Usage:  # noqa: B008
    totals: Sequence[int] = counts_of(before)
    estimated = before.estimated
    for spent in calls:
        totals, estimated = tuple(map(add, totals, spent.counts)), estimated or spent.estimated
    sent, written, cache_read, cache_write, reasoning = totals
    return Usage(
        sent,
        written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=reasoning,
        estimated=estimated,
    )


def counts_of(usage: Usage) -> list[int]:
    """As a record holds them. A user's model may give None for a count."""
    return [
        int(usage.input_tokens or 0),
        int(usage.output_tokens or 0),
        int(usage.cache_read_tokens or 0),
        int(usage.cache_write_tokens or 0),
        int(usage.reasoning_tokens or 0),
    ]
