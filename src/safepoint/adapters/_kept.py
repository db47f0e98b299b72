"""A framework's own history and state, which each finished turn saves as a change (X2)."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from safepoint._api.session import Session, turns_of

M = TypeVar("M")
Json = dict[str, Any]
Delta = list[list[int] | Json]
"""A history, told by the one before it: `[start, stop]` for messages that stay, or a new one."""


class Kept(Generic[M]):
    """It lasts as long as the run's ledger, so that a turn converts only what is new.

    A hook may change a message in place. So each has a twin that is never handed out, and a
    message that differs from its twin counts as changed.
    """

    def __init__(self, load: Callable[[list[Json]], list[M]]) -> None:
        self.values: Json = {}
        self._load, self._turns = load, 0
        self._saved: list[Json] = []
        self._messages: list[M] = []
        self._twins: list[Json] = []

    @classmethod
    def of(cls, session: Session, load: Callable[[list[Json]], list[M]]) -> "Kept[M]":
        """`load` makes messages that share nothing with their JSON."""
        turns = turns_of(session)
        kept, turns.converted = turns.converted, None  # a failure below must leave no half
        if not (isinstance(kept, cls) and kept._load == load):  # noqa: SLF001
            kept = cls(load)
        kept.catch_up([json.loads(each.value) for each in turns.kept[kept._turns :]])
        turns.converted = kept
        return kept

    def catch_up(self, changes: Sequence[Json]) -> None:
        saved = self._saved
        for change in changes:
            self.values |= change["values"]
            saved = applied(change["history"], saved)
        same = _common(self._saved, saved)
        same = _common(self._twins[:same], _fields(self._messages[:same]))
        self._messages[same:] = self._load(saved[same:])
        self._twins[same:] = _fields(self._load(saved[same:]))
        self._saved, self._turns = saved, self._turns + len(changes)

    def messages(self) -> list[M]:
        return list(self._messages)

    def change_to(
        self, messages: Sequence[M], dump: Callable[[M], Json], values: Mapping[str, Any]
    ) -> Json:
        """For `Session.keep`."""
        same, old = _common(self._twins, _fields(messages)), self.values
        return {
            "history": delta(self._saved, list(map(dump, messages[same:])), same),
            "values": {k: each for k, each in values.items() if k not in old or old[k] != each},
        }


def _fields(messages: Sequence[Any]) -> list[Any]:
    """These compare much faster than the objects."""
    return [getattr(each, "__dict__", each) for each in messages]


def _common(old: list[Json], new: list[Json]) -> int:
    """How many are equal at the head of both."""
    shorter = min(len(old), len(new))
    try:
        if old[:shorter] == new[:shorter]:
            return shorter
        return next(place for place in range(shorter) if old[place] != new[place])
    except Exception:  # a value of the user's, such as an array, may not compare
        return 0


def delta(old: Sequence[Json], rest: Sequence[Json], same: int = 0) -> Delta:
    """`old[:same]` and then `rest`, in few bytes even if that drops or rewrites some of `old`."""
    pieces: Delta = [[0, same]] if same else []
    places: dict[str, int] | None = None
    stop = same
    for message in rest:
        if stop < len(old) and old[stop] == message:
            place: int | None = stop
        elif stop == len(old):
            place = None
        else:
            places = places or {_key(each): at for at, each in reversed(list(enumerate(old)))}
            place = places.get(_key(message))
        if place is None:
            pieces.append(message)
            continue
        if place == stop and pieces and isinstance(last := pieces[-1], list):
            last[1] += 1
        else:
            pieces.append([place, place + 1])
        stop = place + 1
    return pieces


def _key(message: Json) -> str:
    return json.dumps(message, sort_keys=True)


def applied(pieces: Delta, old: list[Json]) -> list[Json]:
    history: list[Json] = []
    for piece in pieces:
        history += old[piece[0] : piece[1]] if isinstance(piece, list) else [piece]
    return history
