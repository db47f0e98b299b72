"""Creates and checks the file of a SQLite store. spec/store-format.md describes the format."""

import os
import sqlite3
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from safepoint._errors import DamagedData, StoreError
from safepoint.stores import _sqlite_locks
from safepoint.stores._database import NoStore, Unavailable
from safepoint.stores._encoding import FORMAT, check_format
from safepoint.stores._sqlite_locks import Busy, wait_until

LOG_BYTES = 16 * 1024 * 1024  # SQLite cuts a longer log back to this

_DEFAULT_FOLDER = ".safepoint"
_APPLICATION_ID = int.from_bytes(b"sfpt")
# `store.news` counts the changes to the inboxes of runs that another store holds, and `runs.news`
# is that count at a run's last such change. So a holder finds what is new by one indexed query.
_SCHEMA = f"""
CREATE TABLE store (floor INTEGER NOT NULL, news INTEGER NOT NULL);
INSERT INTO store VALUES (0, 0);
CREATE TABLE runs (
    key INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, holder INTEGER, token INTEGER NOT NULL,
    stamp INTEGER NOT NULL, status TEXT NOT NULL, length INTEGER NOT NULL,
    updated_at REAL NOT NULL, news INTEGER NOT NULL DEFAULT 0);
CREATE INDEX runs_by_holder ON runs (holder, news) WHERE holder IS NOT NULL;
CREATE TABLE entries (place INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE letters (
    run INTEGER NOT NULL, name BLOB NOT NULL, phase TEXT NOT NULL, stamp INTEGER NOT NULL,
    queue TEXT, token INTEGER, body BLOB, UNIQUE (run, name));
CREATE INDEX letters_waiting ON letters (run, stamp) WHERE phase = 'waiting';
CREATE TABLE checkpoints (name BLOB PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT}
"""
# These live in the connection, not in the file. They make a guarded append a single statement.
_NEXT_ENTRY = (
    "PRAGMA temp_store = MEMORY",
    "CREATE TEMP VIEW next_entry (key, holder, token, stamp, position, place, checksum, body) "
    "AS VALUES (0, 0, 0, 0, 0, 0, 0, 0)",
    """CREATE TEMP TRIGGER add_entry INSTEAD OF INSERT ON next_entry BEGIN
    UPDATE runs SET length = length + 1 WHERE key = NEW.key AND holder = NEW.holder
        AND token = NEW.token AND stamp = NEW.stamp AND length = NEW.position;
    INSERT INTO entries SELECT NEW.place, NEW.checksum, NEW.body WHERE changes();
    END""",
)


def connect(path: str) -> sqlite3.Connection:
    """Never makes the file, which SQLite would make readable to all."""
    uri = f"{Path(path).as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)


def set_up(connection: sqlite3.Connection, path: str, *, create: bool) -> None:
    """Ready a new connection to a store of this format. Any other file is left as it is."""
    has_tables = _has_tables(connection, path)
    if not (has_tables or create):
        raise NoStore
    for pragma in ("synchronous = FULL", "fullfsync = ON", f"journal_size_limit = {LOG_BYTES}"):
        execute_when_free(connection, f"PRAGMA {pragma}")
    if execute_when_free(connection, "PRAGMA journal_mode = WAL") != [("wal",)]:
        raise StoreError(f"{path} cannot have a write-ahead log: put it on a local disk")
    if not has_tables:
        execute_when_free(connection, "BEGIN IMMEDIATE")
        if not _has_tables(connection, path):
            for statement in _SCHEMA.split(";"):
                connection.execute(statement)
        connection.execute("COMMIT")
    for statement in _NEXT_ENTRY:
        execute_when_free(connection, statement)


def execute_when_free(connection: sqlite3.Connection, statement: str) -> list[Any]:
    rows: list[Any] = []

    def attempt() -> bool:
        try:
            rows.extend(connection.execute(statement))
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
            return False
        return True

    wait_until(attempt)
    return rows


def empty_log(connection: sqlite3.Connection) -> None:
    """Copy the whole log into the database."""
    wait_until(lambda: not execute_when_free(connection, "PRAGMA wal_checkpoint(TRUNCATE)")[0][0])


def is_sound(connection: sqlite3.Connection) -> bool:
    """Read the whole database, from its files and not from the cache."""
    connection.execute("PRAGMA shrink_memory")
    try:
        return execute_when_free(connection, "PRAGMA main.quick_check(1)") == [("ok",)]
    except sqlite3.DatabaseError:
        return False


def explain(error: sqlite3.Error | OSError | Busy, path: str) -> StoreError:
    if isinstance(error, Busy) or (isinstance(error, sqlite3.Error) and is_busy(error)):
        return Unavailable(
            f"another process has kept {path} locked for {_sqlite_locks.BUSY_SECONDS:g} s: "
            "let it go on, or end it"
        )
    if isinstance(error, OSError):
        return StoreError(f"cannot use {path}: {error.strerror or error}; check the path and disk")
    match _code(error):
        case sqlite3.SQLITE_NOTADB:
            return _not_a_database(path)
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
            return DamagedData(f"{path} is damaged ({error}): restore it from a backup")
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            return StoreError(f"cannot write {path} ({error}): free disk space, then try again")
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN:
            return StoreError(f"cannot open {path} ({error}): make it and its folder writable")
    return StoreError(f"cannot use {path}: {error}")


def is_busy(error: sqlite3.Error) -> bool:
    return _code(error) == sqlite3.SQLITE_BUSY


def _code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def check_file(path: str, *, create: bool) -> None:
    """Refuse what cannot be a store. With `create`, make an empty file if there is none."""
    # Only stat: closing a descriptor of this file would drop the process's SQLite locks on it.
    try:
        found = os.stat(path)
    except FileNotFoundError:
        if not create:
            raise NoStore from None
        _create_file(Path(path))
        return
    if not stat.S_ISREG(found.st_mode):
        kind = "a directory" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise StoreError(f"{path} is {kind}: give the path of a store file, such as runs.db")
    if not found.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise StoreError(f"{path} is read-only: make it writable, or use a copy")
    check_links(found, path)
    # SQLite would pad a last page that is cut short, and write over a file of one byte.
    if found.st_size % 512 and not os.path.exists(path + "-wal"):
        raise _not_a_database(path)


def check_links(database: os.stat_result | None, path: str) -> None:
    """Each name of the file would have a log and locks of its own, and so its own history."""
    if database is not None and database.st_nlink > 1:
        raise StoreError(
            f"{path} has a hard link, through which its runs could run twice: "
            "remove the other name, and use a copy or a symbolic link"
        )


def _create_file(path: Path) -> None:
    """Private to this user. SQLite gives the log and its index the same mode."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if path.parent.name == _DEFAULT_FOLDER:
        with suppress(FileExistsError), path.with_name(".gitignore").open("x") as file:
            file.write("*\n")
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


def _has_tables(connection: sqlite3.Connection, path: str) -> bool:
    application, version, tables, size = execute_when_free(
        connection,
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master), "
        "page_count * page_size FROM pragma_application_id, pragma_user_version, "
        "pragma_page_count, pragma_page_size",
    )[0]
    if not (application or version or tables):
        return False
    if application != _APPLICATION_ID:
        raise DamagedData(f"{path} is another program's database, not a store: choose another path")
    check_format(version, path)
    logged = os.path.exists(path + "-wal") and os.path.getsize(path + "-wal")
    if not logged and os.path.getsize(path) < size:
        raise DamagedData(f"{path} is damaged (it is truncated): restore it from a backup")
    return True


def _not_a_database(path: str) -> DamagedData:
    return DamagedData(
        f"{path} is not a database, or is truncated: choose another path, or restore a backup"
    )
