"""Locks that back up SQLite's own, for one connection.

SQLite uses POSIX record locks, and a process loses all of those on a file when it closes *any*
descriptor of that file. So a tool that merely reads the store's files unlocks them. Other processes
could then write at the same moment, overwrite a log that is being read, or take themselves for the
last user and delete the live log. The locks here belong to a descriptor, and so survive that.

spec/store-format.md lists them. SQLite's byte offsets are from its "WAL-mode File Format".
"""

import fcntl
import hashlib
import os
import random
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

BUSY_SECONDS = 30.0

# Each is a start and a length. SQLite itself locks the first four.
_SHARED = (0x40000002, 510)  # of the database: while held, nobody deletes the log
_INDEX_IN_USE = (128, 1)  # of the index: while held, nobody resets the index
_FIRST_READER = (123, 1)  # of the index: while held, no checkpoint writes to the database
_LAST_READER = (127, 1)  # of the index: while held, the log is not overwritten from its start
_ALL_READERS = (123, 5)  # of the index: from the first reader to the last
_OPENING = (0x7F000000, 1)  # of the database
_PRESENT = (0x7F000002, 1)  # of all three files

_FLOCK = struct.Struct("hhqqi0q")  # Linux's struct flock: type, whence, start, length, pid
_jitter = random.SystemRandom()


class Busy(Exception):
    """Another process has kept a lock for too long."""


class Mismatched(Exception):
    """Others have some of the three files open, but not all: one was removed or replaced."""


def wait_until(attempt: Callable[[], bool], seconds: float | None = None) -> None:
    """Poll briskly. SQLite's own wait backs off to 100 ms, and so starves beside a busy writer."""
    started = time.monotonic()
    while not attempt():
        waited = time.monotonic() - started
        if waited > (BUSY_SECONDS if seconds is None else seconds):
            raise Busy
        time.sleep(_jitter.uniform(0, 0.001 if waited < 1 else 0.01))


class Locks:
    """What any Unix offers: writers take turns by an flock on the log, which SQLite never locks."""

    pins_files = False
    """Whether other programs are kept from deleting the log and resetting its index."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptors: list[int] = []
        self._log = -1

    def database(self) -> os.stat_result:
        """The file that these locks are for."""
        return os.stat(self._path)

    def has_exact_copy_at_path(self) -> bool:
        """Whether the file at the path has the bytes of the locked one. False if unknown."""
        return False

    @contextmanager
    def opening_or_closing(self, seconds: float | None = None) -> Iterator[None]:
        """The first to open rebuilds the index and the last to close deletes the log, alone."""
        try:
            log = self._open("-wal")
        except FileNotFoundError:
            log = None
        with _flocked(log, seconds):
            yield

    def check_others(self) -> None:
        """Before connecting: raise `Mismatched` if others use this database with another log."""

    def pin_database(self) -> None:
        """Before connecting."""

    def pin_log(self) -> None:
        """After connecting, which makes the log and its index."""
        self._log = self._open("-wal")

    def unpin(self) -> None:
        """Before disconnecting, so that the last connection can fold the log into the database."""

    def lock(self, *, write: bool, seconds: float | None = None) -> None:
        """Before a transaction."""
        if write:
            wait_until(lambda: _try_flock(self._log), seconds)

    def unlock(self, *, write: bool) -> None:
        if write:
            fcntl.flock(self._log, fcntl.LOCK_UN)

    def checkpoint_state(self) -> bytes | None:
        """A value that changes whenever SQLite writes to the database file. None if unknown."""
        return None

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _open(self, suffix: str) -> int:
        self._descriptors.append(os.open(self._path + suffix, os.O_RDWR))
        return self._descriptors[-1]


class LinuxLocks(Locks):
    """Also repeats SQLite's read locks as open-file-description locks, which all programs heed."""

    pins_files = True

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._database = self._open("")
        self._index = -1
        self._is_in_use = False

    def database(self) -> os.stat_result:
        return os.fstat(self._database)

    def has_exact_copy_at_path(self) -> bool:
        with open(self._database, "rb", closefd=False) as ours, open(self._path, "rb") as theirs:
            ours.seek(0)
            digests = {hashlib.file_digest(file, "sha256").digest() for file in (ours, theirs)}
        return len(digests) == 1

    @contextmanager
    def opening_or_closing(self, seconds: float | None = None) -> Iterator[None]:
        wait_until(lambda: _try_range(self._database, fcntl.F_WRLCK, _OPENING), seconds)
        try:
            yield
        finally:
            _try_range(self._database, fcntl.F_UNLCK, _OPENING)

    def check_others(self) -> None:
        self._is_in_use = _is_locked(self._database, _PRESENT)
        log_is_in_use = False
        with suppress(FileNotFoundError):
            log_is_in_use = _is_locked(self._open("-wal"), _PRESENT)
        if log_is_in_use != self._is_in_use:
            raise Mismatched

    def pin_database(self) -> None:
        _share(self._database, _SHARED)

    def pin_log(self) -> None:
        super().pin_log()
        self._index = self._open("-shm")
        if _is_locked(self._index, _PRESENT) != self._is_in_use:
            raise Mismatched
        _share(self._index, _INDEX_IN_USE)
        for descriptor in (self._database, self._log, self._index):
            _share(descriptor, _PRESENT)

    def unpin(self) -> None:
        _try_range(self._database, fcntl.F_UNLCK, _SHARED)
        if self._index >= 0:  # newer versions of SQLite keep the log while the index is in use
            _try_range(self._index, fcntl.F_UNLCK, _INDEX_IN_USE)
        for descriptor in self._descriptors:
            _try_range(descriptor, fcntl.F_UNLCK, _PRESENT)

    def lock(self, *, write: bool, seconds: float | None = None) -> None:
        if write:
            super().lock(write=True, seconds=seconds)
            return
        try:
            _share(self._index, _FIRST_READER, seconds)
            _share(self._index, _LAST_READER, seconds)
        except BaseException:
            self.unlock(write=False)
            raise

    def unlock(self, *, write: bool) -> None:
        if write:
            super().unlock(write=True)
        else:
            _try_range(self._index, fcntl.F_UNLCK, _ALL_READERS)

    def checkpoint_state(self) -> bytes:
        header = os.pread(self._index, 132, 0)
        return header[32:40] + header[96:100] + header[128:132]  # the salt, and frames copied

    def close(self) -> None:
        # A program that is being started has copies of the descriptors until its exec.
        for descriptor in self._descriptors:
            _try_range(descriptor, fcntl.F_UNLCK, (0, 0))
        super().close()


def locks_for(path: str) -> Locks:
    return LinuxLocks(path) if _has_descriptor_locks() else Locks(path)


@cache
def _has_descriptor_locks() -> bool:
    if sys.platform != "linux" or not hasattr(fcntl, "F_OFD_GETLK"):
        return False
    with open(os.devnull, "rb") as file:
        try:
            _is_locked(file.fileno(), _PRESENT)
        except OSError:  # an emulation of Linux that lacks them
            return False
    return True


@contextmanager
def _flocked(descriptor: int | None, seconds: float | None) -> Iterator[None]:
    if descriptor is None:
        yield
        return
    wait_until(lambda: _try_flock(descriptor), seconds)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _try_flock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _share(descriptor: int, span: tuple[int, int], seconds: float | None = None) -> None:
    wait_until(lambda: _try_range(descriptor, fcntl.F_RDLCK, span), seconds)


def _try_range(descriptor: int, kind: int, span: tuple[int, int]) -> bool:
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, *span, 0))
    except BlockingIOError:
        return False
    return True


def _is_locked(descriptor: int, span: tuple[int, int]) -> bool:
    """By anyone but this descriptor."""
    asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, *span, 0)
    kind: int = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, asked))[0]
    return kind != fcntl.F_UNLCK
