"""A run as it is loaded from a database, which knows what has changed since and must be saved."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from safepoint.machines import ownership, schedule
from safepoint.stores._encoding import decode, encode
from safepoint.stores._paging import Label
from safepoint.stores._protocol import Letter
from safepoint.stores._record import LetterChange, RunRecord


class Loaded(NamedTuple):
    """A row's columns as they were loaded. The defaults are those of a run that is not stored."""

    holder: int | None = None
    token: int = 0
    stamp: int = 0
    length: int = 0
    listing: tuple[str, float, str | None, schedule.State] = ("", 0.0, None, schedule.initial)


_NOT_STORED = Loaded()


@dataclass(slots=True)
class LoadRequest:
    """How much of a run's inbox to load with its row."""

    bodies: bool = False
    letter_ids: list[str] = field(default_factory=list)  # about to be posted
    known: tuple[int, int] = (-1, -1)  # at this token and stamp, the waiting letters are these:
    letters: Sequence[Letter] = ()

    def fill_inbox(self, row: "Row") -> bool:
        """Give the row the known letters, and say so, unless its inbox has changed since."""
        if (row.owner_state.token, row.stamp) != self.known:
            return False
        row.waiting = {letter.id: letter for letter in self.letters}
        return True


class Row(RunRecord):
    """A record, with what a database needs to save it."""

    __slots__ = (
        "added",
        "birth",
        "floor",
        "holder",
        "key",
        "loaded",
        "now",
        "sealed",
        "version",
    )
    changes: dict[str, LetterChange]

    def __init__(self, run_id: str, floor: int = 0, now: int = 0) -> None:
        super().__init__(run_id)
        self.changes = {}
        self.floor = floor  # the highest token of any deleted run
        self.now = now
        self.key: int | None = None  # None until it is in the database
        self.holder: int | None = None
        self.version = 0
        self.birth = 0  # tells it from a deleted run that had its key
        self.added: list[bytes] = []
        self.sealed = False  # it is new or its owner has changed: further work awaits a commit
        self.loaded = _NOT_STORED

    def restore(self, key: int, holder: int | None, hold: ownership.State, *rest: Any) -> "Row":
        """Fill in a stored run: `rest` is its columns from `stamp` to `scheduled_at`."""
        self.key, self.holder = key, holder
        self.owner_state = hold if holder is not None else ownership.State(token=hold.token)
        self.stamp, self.status, self.length, self.updated_at, agent, phase, wake, sent, at = rest
        if agent is not None:
            self.agent = decode(agent)
            # Otherwise a release that knows no schedules has run it since, and perhaps been
            # stopped. A host then leaves it alone until the next send.
            is_current = at == self.updated_at
            stored = schedule.State(schedule.Phase(phase), wake, sent)
            self.schedule = stored if is_current else schedule.State(schedule.Phase.RESTING)
        self.loaded = Loaded(holder, hold.token, self.stamp, self.length, self._listing())
        return self

    def has_new_owner(self) -> bool:
        return self.holder != self.loaded.holder or self.owner_state.token != self.loaded.token

    def has_new_listing(self) -> bool:
        """Whether its status, time of update, agent or schedule has changed."""
        return self._listing() != self.loaded.listing

    def has_new_head(self) -> bool:
        """Whether any column has changed but the length, which only the owner changes."""
        return self.stamp != self.loaded.stamp or self.has_new_owner() or self.has_new_listing()

    def _listing(self) -> tuple[str, float, str | None, schedule.State]:
        return self.status, self.updated_at, self.agent, self.schedule

    def schedule_columns(self) -> tuple[Any, ...]:
        """Its `agent`, `phase`, `wake`, `sent`, `scheduled_at` and `due`."""
        if self.agent is None:
            return (None,) * 6
        phase, wake, sent = self.schedule
        due = schedule.due_at(self.schedule)
        return encode(self.agent), phase.value, wake, sent, self.updated_at, due

    def disown(self, event: ownership.Release | ownership.Die | ownership.Tick) -> bool:
        ended = super().disown(event)
        if ended:
            self.holder = None
        return ended

    def is_empty(self) -> bool:
        """With no entry and no owner, the row is not kept."""
        return not self.length and self.holder is None

    def is_changed(self) -> bool:
        return bool(self.added) or self.has_new_head() or bool(self.labels)

    def holder_to_notify(self, me: int | None) -> int | None:
        """Another store that held the run when it was loaded, and must hear of this change."""
        return self.loaded.holder if self.loaded.holder != me else None

    def new_entries(self) -> list[tuple[int, int, bytes]]:
        """Each as its position, its checksum and its bytes."""
        first = self.length - len(self.added)
        return [(at, zlib.crc32(body), body) for at, body in enumerate(self.added, first)]

    def changed_letters(self) -> list[tuple[Any, ...]]:
        """Each as its id, phase, stamp, queue, token and body."""
        return [
            (
                encode(letter_id),
                phase.value,
                stamp,
                *((letter.queue, letter.token, letter.body) if letter else (None, None, None)),
            )
            for letter_id, (phase, stamp, letter) in self.changes.items()
        ]

    def new_labels(self) -> list[tuple[bytes, bytes, str]]:
        """Each as its name, value and hash."""
        return [
            (encode(name), encode(value), Label(name, value).hash())
            for name, value in self.labels.items()
        ]
