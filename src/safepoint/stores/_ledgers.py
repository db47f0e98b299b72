"""Keeps the ledgers of runs at rest, so that a resume folds only the entries that are new to it.

They are kept in the process. A durable store also saves that of a compacted run, for the others.

The journal is the only truth. A ledger is used again only if the store still has, at the same
place, the very entry with which it ended; that entry holds the time of an activation's end.
"""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from safepoint._engine import ledger
from safepoint._engine.ledger import Ledger
from safepoint._errors import DamagedData, StoreError
from safepoint._journal import codec
from safepoint._journal.transcript import MessageTypes
from safepoint.stores import _ledger_codec
from safepoint.stores._overrides import is_from, saves_verbatim
from safepoint.stores._protocol import Claim, Snapshot, Store, Watcher, whole_journal
from safepoint.stores._serving import LedgerStore, as_ledger_store

MOST_RUNS = 256
MOST_BYTES = 32 << 20  # of their journals
LEAST_SAVED = 100  # entries; fewer are folded about as fast as a ledger is fetched


class Folded(NamedTuple):
    """A ledger, and the entries that it stands for."""

    ledger: Ledger
    types: MessageTypes
    length: int = 0
    size: int = 0
    last: bytes = b""
    checksum: int = 0  # of those that were folded or written, which is all unless it was saved
    save_at: int = 0  # the size from which the store's copy is too far behind

    def after(self, entries: Sequence[bytes]) -> "Folded":
        """When the ledger has taken in these entries too."""
        if not entries:
            return self
        joined = b"".join(entries)
        counts = self.length + len(entries), self.size + len(joined)
        checksum = zlib.adler32(joined, self.checksum)  # each entry begins with its own CRC
        return Folded(self.ledger, self.types, *counts, entries[-1], checksum, self.save_at)


class Ledgers:
    """The ledgers that this process keeps for one store. Whoever takes one has it alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, Folded] = OrderedDict()
        self._size = 0

    def known(self, run_id: str) -> int:
        """How many of the run's entries need not be read."""
        kept = self._kept.get(run_id)
        return 0 if kept is None else kept.length - 1

    def take(self, run_id: str) -> Folded | None:
        with self._lock:
            if (kept := self._kept.pop(run_id, None)) is not None:
                self._size -= kept.size
        return kept

    def keep(self, run_id: str, folded: Folded) -> None:
        with self._lock:
            if folded.size <= MOST_BYTES and run_id not in self._kept:
                self._kept[run_id] = folded
                self._size += folded.size
            while len(self._kept) > MOST_RUNS or self._size > MOST_BYTES:
                self._size -= self._kept.popitem(last=False)[1].size


_by_store: "WeakKeyDictionary[Store, Ledgers]" = WeakKeyDictionary()


def ledgers_of(store: Store) -> Ledgers:
    try:
        return _by_store.get(store) or _by_store.setdefault(store, Ledgers())
    except TypeError:  # a user's store may have slots, or no hash
        return Ledgers()


async def acquire(
    store: Store, run_id: str, watcher: Watcher, *, create: bool
) -> tuple[Claim, Snapshot, int]:
    """`store.acquire`, and how many known entries it has left out. A user's method gives all."""
    if (known := ledgers_of(store).known(run_id)) and (own := _durable(store)):
        return *await own.acquire_after(run_id, watcher, create, known), known
    return *await store.acquire(run_id, watcher, create=create), 0


async def read(store: Store, run_id: str) -> tuple[Snapshot, int]:
    """`store.read`, and how many entries it has left out because a kept ledger has them."""
    known = ledgers_of(store).known(run_id) if saves_verbatim(store) else 0
    return await store.read(run_id, after=known), known


async def fold(store: Store, stored: Snapshot, skipped: int, types: MessageTypes) -> Folded:
    """The ledger, which is then the caller's alone. `stored` lacks its first `skipped` entries."""
    run_id = stored.info.run_id
    entries = whole_journal(stored, skipped)
    kept = ledgers_of(store).take(run_id)
    if kept is not None and kept.types == types and 0 < kept.length - skipped <= len(entries):
        last, *new = entries[kept.length - skipped - 1 :]
        if last == kept.last and _are_unchanged(store, entries, kept):
            with suppress(DamagedData):  # the whole fold says where
                return _extended(kept, new, run_id)
    if skipped:
        entries = whole_journal(await store.read(run_id))
    if (saved := await _saved(store, run_id, entries, types)) is not None:
        with suppress(DamagedData):
            return _extended(saved, entries[saved.length :], run_id)
    return _extended(Folded(ledger.load((), run_id, types), types), entries, run_id)


def give_back(store: Store, run_id: str, folded: Folded) -> None:
    """Keep the ledger that a reader has folded, if it ends with an activation's end."""
    if any(record["k"] == "end" for record in codec.records_in([folded.last], run_id)):
        ledgers_of(store).keep(run_id, folded)


def save(store: Store, claim: Claim, folded: Folded) -> Folded:
    """Have the store save the ledger, if its copy is far behind. It never fails or waits."""
    if folded.length < LEAST_SAVED or folded.size < folded.save_at:
        return folded
    if not (folded.ledger.transcript.is_compacted and (own := _durable(store))):
        return folded
    try:
        body = _ledger_codec.encode(folded.ledger, folded.length, folded.size, folded.last)
    except Exception:  # it is only a cache
        return folded._replace(save_at=2 * folded.size)
    own.save_ledger(claim, body)
    return folded._replace(save_at=_next_save(folded.size, body))


def _next_save(size: int, body: bytes) -> int:
    """So that the ledgers which are saved come to at most four times the journal."""
    return size + len(body) // 4


async def _saved(
    store: Store, run_id: str, entries: Sequence[bytes], types: MessageTypes
) -> Folded | None:
    if len(entries) < LEAST_SAVED or not (own := _durable(store)):
        return None
    try:
        body = await own.load_ledger(run_id)
    except StoreError:
        return None
    whole = partial(ledger.load, run_id=run_id, types=types)
    if body is None or (found := _ledger_codec.decode(body, entries, types, whole)) is None:
        return None
    saved, length, size = found
    return Folded(saved, types, length, size, entries[length - 1], 0, _next_save(size, body))


def _durable(store: Store) -> LedgerStore | None:
    """None also if it has another `acquire` or `append`, which may mask or encrypt."""
    methods, module = ("acquire", "append"), "safepoint.stores._durable"
    return as_ledger_store(store) if all(is_from(store, each, module) for each in methods) else None


def _are_unchanged(store: Store, entries: Sequence[bytes], kept: Folded) -> bool:
    """A user's own `append` may have saved other bytes than it was given. All were then read."""
    return (
        saves_verbatim(store) or zlib.adler32(b"".join(entries[: kept.length]), 0) == kept.checksum
    )


def _extended(folded: Folded, entries: Sequence[bytes], run_id: str) -> Folded:
    after = ledger.load(entries, run_id, folded.types, folded.ledger if folded.length else None)
    return folded.after(entries)._replace(ledger=after)
