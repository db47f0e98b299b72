"""A framework's own history and state, which are saved as a chain of changes (X2).

A turn that finishes keeps one. So does each reply, for a turn that a prompt or steering closes
never finishes, and would otherwise lose all that the framework's hooks had done in it.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from safepoint._api.session import Session, turns_of
from safepoint._journal import codec
from safepoint._journal.data import copy_json
from safepoint._journal.turns import Turns
from safepoint._messages import Message, Opaque
from safepoint.adapters._deltas import Json, applied, delta

M = TypeVar("M")

_PROVIDER = "safepoint.kept"
_LARGEST_IN_A_REPLY = 4 << 20  # bytes. A larger change waits for the end of the turn


class Kept(Generic[M]):
    """For one session. `load` makes messages that share nothing with their JSON."""

    def __init__(
        self, session: Session, load: Callable[[list[Json]], list[M]], dump: Callable[[Any], Any]
    ) -> None:
        turns = turns_of(session)
        earlier, turns.converted = turns.converted, None  # a failure must leave no half
        if not (isinstance(earlier, _Earlier) and earlier.load == load):
            earlier = _Earlier(load)
        earlier.catch_up(turns, session.messages)
        turns.converted = earlier
        self._earlier: _Earlier[M] = earlier
        self._session, self._dump, self._saved = session, dump, earlier.saved
        self._dumped: dict[int, tuple[object, Any]] = {}
        self.messages: list[M] = list(earlier.messages)
        self.values = dict(earlier.values)
        self.rest = session.messages[earlier.position :]
        """The end of the session's messages, which those above do not hold."""

    def so_far(self, messages: Sequence[M], values: Mapping[str, Any]) -> Iterator[Opaque]:
        """For the reply that is being made to these messages."""
        with suppress(TypeError, ValueError):  # the end of the turn says why it cannot be saved
            history = self._delta(messages, self._dump_once, is_intact=True)
            change = {"history": history, "values": self.changed(values)}
            if len(codec.encode(copy_json(change, "a change"))) <= _LARGEST_IN_A_REPLY:
                yield Opaque(_PROVIDER, change)

    def changed(self, values: Mapping[str, Any]) -> Json:
        """As far as they can be saved."""
        dumped = {}
        for key, value in values.items():
            with suppress(TypeError, ValueError):
                dumped[key] = self._dump_once(value)
        return self._new_among(dumped)

    def take(self, reply: Message) -> Sequence[Json]:
        """Is given each saved reply. Returns the history that it answered, if that is known."""
        if (change := _change_in(reply)) is None:
            return ()
        self._saved = applied(change["history"], self._saved)
        self.values |= change["values"]
        return self._saved

    def finish(self, messages: Sequence[M], values: Json) -> None:
        """The values are JSON already."""
        history = self._delta(messages, self._dump, self._earlier.watch.is_unchanged())
        self._session.keep({"history": history, "values": self._new_among(values)})

    def _delta(self, messages: Sequence[M], dump: Callable[[M], Json], is_intact: bool) -> Any:
        old = self._earlier
        stays = is_intact and _begins_with(messages, old.messages)
        same = len(old.saved) if stays and _begins_with(self._saved, old.saved) else 0
        return delta(self._saved, list(map(dump, messages[same:])), same)

    def _dump_once(self, value: object) -> Any:
        """So a later change in place is noticed only at the end of the turn."""
        if id(value) not in self._dumped:
            self._dumped[id(value)] = value, self._dump(value)
        return self._dumped[id(value)][1]

    def _new_among(self, values: Json) -> Json:
        old = self.values
        return {key: each for key, each in values.items() if key not in old or old[key] != each}


def _change_in(reply: Message) -> Any:
    ours = (p.data for p in reply.content if isinstance(p, Opaque) and p.provider == _PROVIDER)
    return next(ours, None)


class _Earlier(Generic[M]):
    """What the earlier turns have left. It lasts as long as the run's ledger.

    So a turn converts only what is new, unless a hook has changed a message in place.
    """

    def __init__(self, load: Callable[[list[Json]], list[M]]) -> None:
        self.load = load
        self.saved: list[Json] = []
        self.messages: list[M] = []
        self.values: Json = {}
        self.watch = _Watch()
        self.position = 0  # how many of the session's messages these stand for
        self._finishes = self._replies = 0

    def catch_up(self, turns: Turns, messages: Sequence[Message]) -> None:
        finishes = turns.kept[self._finishes :]
        replies = [place for place in turns.replied[self._replies :] if place < turns.start]
        self._finishes, self._replies = len(turns.kept), self._replies + len(replies)
        changes = [(each.position, json.loads(each.value)) for each in finishes]
        changes += [(place, _change_in(messages[place])) for place in replies]
        saved = self.saved
        for position, change in sorted(changes, key=lambda each: each[0]):
            if change is not None:
                saved, self.position = applied(change["history"], saved), position
                self.values |= change["values"]
        same = len(self.saved)
        if not (_begins_with(saved, self.saved) and self.watch.is_unchanged()):
            same, self.watch = 0, _Watch()
        self.messages[same:] = new = self.load(saved[same:])
        self.watch.add(list(new))
        self.saved = saved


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
