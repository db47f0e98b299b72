"""A copy of a checkpoint's records, to which a restore or a fork adds its own before saving."""

import uuid
from collections.abc import Sequence
from typing import cast

from safepoint._engine.ledger import MessageTypes, fold
from safepoint._runtime.conversation import Conversation, Record
from safepoint._runtime.journal import Journal
from safepoint._runtime.scribe import Scribe, now
from safepoint.machines import lifecycle


class Draft:
    """To a `Scribe` it is a journal."""

    added = 0

    def __init__(self, records: list[Record], waiting: list[Record], types: MessageTypes) -> None:
        self.records = records
        self.waiting = waiting
        self.ledger = fold(records, "the checkpoint", types)

    def add(self, record: Record) -> int:
        self.ledger.apply(record)
        self.records.append(record)
        return self.added

    def announce(self, event: object) -> None:
        """No reader is listening."""

    def scribe(self, talk: Conversation) -> Scribe:
        return Scribe(cast(Journal, self), talk)

    def reopen(self) -> None:
        """The questions are about to change, so the last end no longer says why the run stands."""
        if self.ledger.status not in lifecycle.ACTIVE:
            self.add(self.ledger.begin | {"t": now()})

    def seal(self, **carried: Sequence[object]) -> None:
        record = {"k": "restored", "t": now(), "salt": uuid.uuid4().hex}
        self.add(record | {name: items for name, items in carried.items() if items})

    def seal_as_fork(self) -> None:
        """Leave nothing that was allowed, or under way, in the run that it came from (K2)."""
        ledger = self.ledger
        if ledger.questions:
            self.reopen()
        self.seal()
        for talk in ledger.conversations:
            self.scribe(talk).close_calls()
        if ledger.loop is not None and ledger.loop.grant is not None:
            self.add({"k": "loop", "event": {"op": "revoke"}})
