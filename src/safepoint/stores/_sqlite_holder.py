"""How the holder of a SQLite store shows that it is alive: an flock on a file of its own.

An flock belongs to one open file, so unlike a POSIX record lock it survives other code in the
process opening and closing that file, and two stores in one process see each other. A holder's file
is locked before any row names it and is never used again, so a probe cannot get in its way.
"""

import fcntl
import os
import re
from contextlib import suppress

from safepoint.stores._database import new_holder_id

_held: set[int] = set()


class HolderLock:
    """Take it inside a write transaction, or a sweep could find the file not yet locked."""

    def __init__(self, database: str) -> None:
        _sweep(database)
        self.holder = new_holder_id()
        self._path = _path(database, self.holder)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, _mode(database))
        _held.add(self._descriptor)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        except OSError:
            self.release()
            raise

    def is_removed(self) -> bool:
        """If someone has removed the file, everybody else takes this holder for dead."""
        return os.fstat(self._descriptor).st_nlink == 0

    def release(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
        _held.discard(self._descriptor)
        os.close(self._descriptor)


def is_alive(database: str, holder: int) -> bool:
    try:
        descriptor = os.open(_path(database, holder), os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _path(database: str, holder: int) -> str:
    return f"{database}-holder-{holder:016x}"


def _mode(database: str) -> int:
    """Private, unless other users of the store may have to probe the file. It stays empty."""
    found = os.stat(database)
    return 0o644 if found.st_mode & 0o077 or found.st_uid != os.geteuid() else 0o600


def _sweep(database: str) -> None:
    """Remove the files of holders that have died."""
    folder, name = os.path.split(database)
    pattern = re.compile(re.escape(name) + "-holder-([0-9a-f]{16})")
    with suppress(OSError):
        for match in filter(None, map(pattern.fullmatch, os.listdir(folder))):
            if not is_alive(database, int(match[1], 16)):
                os.unlink(os.path.join(folder, match[0]))


def _close_in_child() -> None:
    """A forked child shares the lock, and would keep a dead parent's runs busy."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_close_in_child)
