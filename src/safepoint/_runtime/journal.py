"""An owner's writing end of a run's journal.

A record counts in memory as soon as it is added, and the turn lets nothing act on it until it is
durable. Records that are added while a write is under way share the next one.
"""

from collections.abc import Callable, Sequence

from safepoint._driver.events import Event, Feed
from safepoint._engine.ledger import Ledger
from safepoint._errors import OwnershipLost
from safepoint._journal import codec
from safepoint._runtime.bell import Bell
from safepoint._runtime.conversation import Record
from safepoint.stores._protocol import Claim, Inbox, Snapshot, Store, Write


class Journal:
    def __init__(
        self,
        store: Store,
        claim: Claim,
        snapshot: Snapshot,
        ledger: Ledger,
        feed: Feed,
        on_inbox: Callable[[Inbox], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self.ledger = ledger
        self.added = 0  # records, in this activation
        self.durable = 0
        self.error: BaseException | None = None  # nothing is written until `salvage` clears it
        self.stamp = snapshot.inbox.stamp
        self.before_write: Callable[[], None] | None = None
        self._store = store
        self._feed = feed
        self._news: list[tuple[int, Event]] = []  # each waits for the record with that number
        self._claim = claim
        self._position = snapshot.info.length
        self._on_inbox = on_inbox
        self.on_error = on_error
        self._unsaved: list[Record] = []
        self._in_doubt: tuple[int, Sequence[Record]] = (0, ())  # what the failed write held
        self._writing = False
        self._written = Bell()

    def add(self, record: Record) -> int:
        """Apply the record. It is saved once `durable` reaches the number returned."""
        self.ledger.apply(record)
        self._unsaved.append(record)
        self.added += 1
        return self.added

    def announce(self, event: Event) -> None:
        """Tell the readers, once all that has been added is durable."""
        self._news.append((self.added, event))

    async def save(self, number: int) -> None:
        """Return when the records up to this number are durable, or the journal has failed."""
        while self.durable < number and self.error is None:
            if self._writing:
                await self._written.wait()
            else:
                await self._write((), None, (), False)

    async def commit(
        self,
        records: Sequence[Record],
        *,
        status: str | None = None,
        take: Sequence[str] = (),
        must_drain: bool = False,
    ) -> bool:
        """Save all that was added, and these records, which count only if the store accepts."""
        while self._writing:
            await self._written.wait()
        return self.error is None and await self._write(records, status, take, must_drain)

    async def _write(
        self, extra: Sequence[Record], status: str | None, take: Sequence[str], must_drain: bool
    ) -> bool:
        if self.before_write is not None:
            self.before_write()
        count = len(self._unsaved)
        self._writing = True
        try:
            entry = codec.encode([*self._unsaved, *extra] if extra else self._unsaved)
            write = Write(self._position, entry, self.stamp, status, take, must_drain)
            written = await self._store.append(self._claim, write)
        except BaseException as error:
            self.error, self._in_doubt = error, (count, extra)
            self.on_error(error)
            return False
        finally:
            self._writing = False
            self._written.ring()
        if written.accepted:
            self._landed(count, extra)
        if written.inbox is not None:
            self._on_inbox(written.inbox)
        return written.accepted

    def _landed(self, count: int, extra: Sequence[Record]) -> None:
        self._position += 1
        self.durable += count
        del self._unsaved[:count]
        for record in extra:
            self.ledger.apply(record)
        if self._news:
            news, self._news = self._news, []
            for number, event in news:
                if number <= self.durable:
                    self._feed.tell(event)
                else:
                    self._news.append((number, event))

    async def salvage(self) -> bool:
        """After a failed write, find out whether it landed, so that one more may be tried.

        That last write keeps the results of tools that finished meanwhile. If the failed one is
        still on its way, the store refuses whichever of the two comes second.
        """
        if isinstance(self.error, OwnershipLost):
            return False
        try:
            snapshot = await self._store.read(self._claim.run_id, after=self._position)
        except Exception:
            return False
        if snapshot.info.owner != self._claim.token:
            return False
        if snapshot.entries:
            self._landed(*self._in_doubt)
        self.error = None
        return True
