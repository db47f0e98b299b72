"""One open connection to a SQLite store, which knows whether its files are still in their place.

SQLite goes on writing to a file that has been removed or replaced, and reports success.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from safepoint._errors import DamagedData
from safepoint.stores import _sqlite_format as file_format
from safepoint.stores._sqlite_locks import Busy, locks_for

_CLOSE_SECONDS = 1.0

Identity = tuple[int, int] | None  # a device and an inode, or None for no file


class Files(NamedTuple):
    """What stands at the store's three paths."""

    database: os.stat_result | None
    log: os.stat_result | None
    wal_index: os.stat_result | None

    def identities(self) -> list[Identity]:
        return [identity(file) for file in self]


def identity(file: os.stat_result | None) -> Identity:
    return None if file is None else (file.st_dev, file.st_ino)


def stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


class Connection:
    """Not for two threads at once."""

    def __init__(self, path: str, *, create: bool) -> None:
        file_format.check_file(path, create=create)
        self._path = path
        self._flushes = True
        self.locks = locks_for(path)
        try:
            database = self.locks.database()
            with self.locks.opening_or_closing():
                self.locks.check_others()
                self.sql = self._connect(create)
                self._last = self.look()
                self._checkpoint_state = self.locks.checkpoint_state()
        except BaseException:
            self.locks.close()
            raise
        self.database = identity(database)
        self._identities = [self.database, *self._last.identities()[1:]]

    def look(self) -> Files:
        path = self._path
        return Files(stat(path), stat(path + "-wal"), stat(path + "-shm"))

    def is_using(self, files: Files) -> bool:
        return None not in files and files.identities() == self._identities

    def set_flushing(self, flushes: bool) -> None:
        if flushes != self._flushes:
            self.sql.execute(f"PRAGMA synchronous = {'FULL' if flushes else 'NORMAL'}")
            self._flushes = flushes

    def restore_index(self, files: Files) -> None:
        """SQLite maps the index: it crashes on one that was cut short, but rebuilds a blank one."""
        if _size(files.wal_index) < _size(self._last.wal_index):
            os.truncate(self._path + "-shm", _size(self._last.wal_index))

    def check_contents(self, files: Files) -> None:
        """Before a write: if something other than SQLite may have written, verify the database."""
        last = self._last
        suspect = _size(files.database) < _size(last.database) or _size(files.log) < min(
            _size(last.log), file_format.LOG_BYTES
        )
        if not suspect and _written_at(files.database) != _written_at(last.database):
            state = self.locks.checkpoint_state()
            suspect = state is not None and state == self._checkpoint_state
        if suspect and not file_format.is_sound(self.sql):
            raise DamagedData(
                f"{self._path} or its -wal file was overwritten while in use, and is damaged: "
                "restore it from a backup"
            )

    def remember(self, files: Files) -> None:
        """After a write, for the next `check_contents`."""
        self._last, self._checkpoint_state = files, self.locks.checkpoint_state()

    def rescue(self) -> None:
        """Copy the log into the database that it belongs to, after either has left its place."""
        database, log, _ = self.look()
        if not self.locks.pins_files and identity(log) != self._identities[1]:
            is_ours = identity(database) == self.database
            is_touched = _written_at(database) != _written_at(self._last.database)
            if is_ours and (is_touched or log is not None):
                return  # another process copied the log before it deleted it, and has gone on
        self.locks.lock(write=True)
        try:
            is_replaced = identity(database) not in (None, self.database)
            has_log = identity(log) == self._identities[1]
            if is_replaced and has_log and self.locks.has_exact_copy_at_path():
                return  # the log now belongs to the copy, which lacks its commits
            self.set_flushing(True)
            file_format.empty_log(self.sql)
        finally:
            self.locks.unlock(write=True)

    def close(self, *, leave_files: bool = False) -> None:
        """As the last connection, SQLite copies the log and deletes it, unless `leave_files`."""
        try:
            # The log that stands there now may hold another process's commits.
            if not leave_files and (self.locks.pins_files or self.is_using(self.look())):
                with self.locks.opening_or_closing(_CLOSE_SECONDS):
                    self.locks.unpin()
                    self.sql.close()
            else:
                self._close_and_leave_files()
        except (Busy, OSError):
            self._close_and_leave_files()
        finally:
            self.locks.close()

    def _connect(self, create: bool) -> sqlite3.Connection:
        # Starting a log takes an exclusive lock, which the pin would be in the way of.
        files = self.look()
        if not (_size(files.database) and _size(files.log)):
            with closing(file_format.connect(self._path)) as first:
                file_format.set_up(first, self._path, create=create)
        self.locks.pin_database()
        sql = file_format.connect(self._path)
        try:
            file_format.set_up(sql, self._path, create=create)
            self.locks.pin_log()
        except BaseException:
            self.locks.unpin()
            sql.close()
            raise
        return sql

    def _close_and_leave_files(self) -> None:
        """Let a read-only connection be the last, for that cannot clean up."""
        with suppress(sqlite3.Error):
            if not self.locks.pins_files:
                uri = f"{Path(self._path).as_uri()}?mode=ro"
                with closing(sqlite3.connect(uri, uri=True, timeout=0)) as last:
                    with suppress(sqlite3.Error):
                        last.execute("PRAGMA user_version")
                    self.sql.close()
        self.sql.close()


def _size(file: os.stat_result | None) -> int:
    return 0 if file is None else file.st_size


def _written_at(file: os.stat_result | None) -> int:
    return 0 if file is None else file.st_mtime_ns
