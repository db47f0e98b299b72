"""One store's use of its SQLite file, such that a commit is either safe or refused.

Each use runs under locks that the process cannot drop by accident (`_sqlite_locks`), and between
two looks at the paths. If the log or its index has been removed, the log is copied into the
database and the connections are made again. If the database has, the store refuses until closed.

No connection is carried across a fork. The child would inherit SQLite's record of its locks but not
the locks, and perhaps a mutex that another thread held. So a fork waits for the transactions under
way and closes every connection, and each side connects again when it needs to.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from safepoint._errors import DamagedData, StoreError
from safepoint.stores import _sqlite_format as file_format
from safepoint.stores._database import Unavailable
from safepoint.stores._jobs import copy_error
from safepoint.stores._sqlite_connection import Connection, Identity, identity, stat
from safepoint.stores._sqlite_locks import Busy, Mismatched

# Time for a process that owns runs to notice a missing file, and to let go of the others.
MISMATCH_SECONDS = 2.0
_ATTEMPTS = 5
_FAILURES = (sqlite3.Error, OSError, Busy)


class _Slot:
    """One thread's connection. Whoever holds `lock` may use it, or close it."""

    def __init__(self, file: "SqliteFile") -> None:
        self.file = file
        self.lock = threading.RLock()
        self.connection: Connection | None = None

    def is_stale(self) -> bool:
        connection = self.connection
        return connection is not None and not connection.is_using(connection.look())

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is None:
            return
        try:
            files = connection.look()
            if connection.is_using(files):
                connection.restore_index(files)
            else:
                self.file.check_identity()
                if not isinstance(self.file.fault, DamagedData):
                    connection.rescue()
        except _FAILURES as error:
            self.file.fault = self.file.fault or StoreError(
                f"a file beside {self.file.path} was removed while in use, and its latest writes "
                f"could not be saved ({error}): check the runs before you resume them"
            )
        connection.close(leave_files=self.file.fault is not None)


class _Slots:
    """Those of the whole process, in the order in which their locks are taken."""

    def __init__(self) -> None:
        self._all: tuple[_Slot, ...] = ()
        self._lock = threading.RLock()
        self._held_for_fork = ExitStack()

    def add(self, slot: _Slot) -> None:
        with self._lock:
            self._all += (slot,)

    def remove(self, file: "SqliteFile") -> None:
        with self._lock:
            self._all = tuple(slot for slot in self._all if slot.file is not file)

    @contextmanager
    def paused(self, path: str) -> Iterator[list[_Slot]]:
        """Closing one connection's descriptors drops SQLite's locks for the others too."""
        slots = [slot for slot in self._all if slot.file.path == path]
        with ExitStack() as stack:
            for slot in slots:
                stack.enter_context(slot.lock)
            yield slots

    def disconnect_stale(self, path: str) -> None:
        """All at once, because SQLite's connections in one process share one open index."""
        if any(slot.file.path == path and slot.is_stale() for slot in self._all):
            with self.paused(path) as slots:
                for slot in [slot for slot in slots if slot.is_stale()]:
                    slot.disconnect()

    def before_fork(self) -> None:
        self._lock.acquire()
        self._held_for_fork.callback(self._lock.release)
        for slot in self._all:
            self._held_for_fork.enter_context(slot.lock)
        for slot in self._all:
            slot.disconnect()

    def after_fork_in_parent(self) -> None:
        with self._lock:
            self._held_for_fork.close()

    def after_fork_in_child(self) -> None:
        self._all, self._lock, self._held_for_fork = (), threading.RLock(), ExitStack()


_slots = _Slots()
os.register_at_fork(
    before=_slots.before_fork,
    after_in_parent=_slots.after_fork_in_parent,
    after_in_child=_slots.after_fork_in_child,
)


class _PerThread(threading.local):
    slot: _Slot | None = None


class SqliteFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.fault: StoreError | None = None  # once set, every use raises it
        self._database: Identity = None
        self._thread = _PerThread()

    @contextmanager
    def use(
        self, *, write: bool, create: bool = False, seconds: float | None = None
    ) -> Iterator[Connection]:
        """This thread's connection. What the block commits is safe if no error comes out of it."""
        slot, has_written = self._slot(), False
        try:
            for _ in range(_ATTEMPTS):
                with slot.lock:
                    if (connection := slot.connection) is not None:
                        connection.locks.lock(write=write, seconds=seconds)
                        try:
                            if self._is_usable(connection, write):
                                yield connection
                                has_written = write
                                if not write or self._confirms(connection):
                                    return
                                break
                        finally:
                            connection.locks.unlock(write=write)
                self._connect(slot, create)
            _slots.disconnect_stale(self.path)
        except _FAILURES as error:
            failure = file_format.explain(error, self.path)
            if has_written:
                failure = Unavailable(f"{failure}; the last write may or may not be saved")
            raise failure from error
        raise Unavailable(
            str(self.fault or "")
            or f"a file of {self.path} was removed, replaced or hard-linked during a write, "
            "which may or may not be saved: leave the store's files alone, then resume the run"
        )

    def check_identity(self) -> None:
        """Set `fault` if the path no longer leads to the database that this store opened."""
        if self._database is not None and identity(stat(self.path)) != self._database:
            self.fault = self.fault or StoreError(
                f"{self.path} was removed, moved or replaced while the store was open: "
                "put the right file there, then close the store or restart the program"
            )

    def close(self) -> None:
        with _slots.paused(self.path) as slots:
            for slot in slots:
                if slot.file is self:
                    slot.disconnect()
        _slots.remove(self)

    def _slot(self) -> _Slot:
        if self._thread.slot is None:
            self._thread.slot = _Slot(self)
            _slots.add(self._thread.slot)
        return self._thread.slot

    def _is_usable(self, connection: Connection, write: bool) -> bool:
        files = connection.look()
        if self.fault is not None or not connection.is_using(files):
            return False
        file_format.check_links(files.database, self.path)
        connection.restore_index(files)
        if write:
            try:
                connection.check_contents(files)
            except DamagedData as error:
                self.fault = error
                return False
        return True

    def _confirms(self, connection: Connection) -> bool:
        files = connection.look()
        if not connection.is_using(files):
            return False
        connection.remember(files)
        return files.database is not None and files.database.st_nlink <= 1

    def _connect(self, slot: _Slot, create: bool) -> None:
        deadline = time.monotonic() + MISMATCH_SECONDS
        while True:
            _slots.disconnect_stale(self.path)
            with slot.lock, suppress(Mismatched):
                self.check_identity()
                if self.fault is not None:
                    raise copy_error(self.fault)
                if slot.connection is None:
                    slot.connection = Connection(self.path, create=create)
                    self._database = self._database or slot.connection.database
                return
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"{self.path} is open in another process, but under another name or with "
                    "files that have since been removed or replaced: end that process first"
                )
            time.sleep(0.02)
