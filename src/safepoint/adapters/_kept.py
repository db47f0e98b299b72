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

    A hook may change a message in place. All are then converted again, at both ends of the turn.
    """

    def __init__(self, load: Callable[[list[Json]], list[M]]) -> None:
        self.values: Json = {}
        self._load, self._turns = load, 0
        self._saved: list[Json] = []
        self._messages: list[M] = []
        self._watch = _Watch()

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
        same = len(self._saved)
        if not (_begins_with(saved, self._saved) and self._watch.is_unchanged()):
            same, self._watch = 0, _Watch()
        self._messages[same:] = new = self._load(saved[same:])
        self._watch.add(list(new))
        self._saved, self._turns = saved, self._turns + len(changes)

    def messages(self) -> list[M]:
        return list(self._messages)

    def change_to(
        self, messages: Sequence[M], dump: Callable[[M], Json], values: Mapping[str, Any]
    ) -> Json:
        """For `Session.keep`."""
        stays = self._watch.is_unchanged() and _begins_with(messages, self._messages)
        same, old = len(self._messages) if stays else 0, self.values
        return {
            "history": delta(self._saved, list(map(dump, messages[same:])), same),
            "values": {k: each for k, each in values.items() if k not in old or old[k] != each},
        }


class _Watch:
    """Notices a change within objects. It compares their parts by identity, which is quick."""

    def __init__(self) -> None:
        self._containers: list[Any] = []
        self._copies: list[Any] = []

    def add(self, values: list[Any]) -> None:
        seen: set[int] = set()
        while values:
            value = values.pop()
            inner = None if isinstance(value, type) else getattr(value, "__dict__", value)
            if isinstance(inner, tuple):
                values += inner
            elif isinstance(inner, dict | list | set) and id(inner) not in seen:
                seen.add(id(inner))
                self._containers.append(inner)
                self._copies.append(inner.copy())
                values += inner.values() if isinstance(inner, dict) else inner

    def is_unchanged(self) -> bool:
        return _are_equal(self._containers, self._copies)


def _begins_with(whole: Sequence[Any], head: list[Any]) -> bool:
    return _are_equal(list(whole[: len(head)]), head)


def _are_equal(one: list[Any], other: list[Any]) -> bool:
    try:
        return one == other
    except Exception:  # a value of the user's, such as an array, may not compare
        return False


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
