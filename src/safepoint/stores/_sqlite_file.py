"""Opens, checks and creates the file of a SQLite store. spec/store.md describes the format."""

import os
import random
import sqlite3
import stat
import time

from safepoint._errors import DamagedData, StoreError
from safepoint.stores._database import FORMAT, NoStore, Unavailable, check_format

BUSY_SECONDS = 30.0

_APPLICATION_ID = int.from_bytes(b"sfpt")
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
_jitter = random.SystemRandom()


def connect(path: str, *, create: bool) -> sqlite3.Connection:
    """A connection to a store of this format. Any other file is left as it is."""
    _check_file(path, create=create)
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        made = _is_made(connection, path)
        if not (made or create):
            raise NoStore
        for pragma in ("synchronous = FULL", "fullfsync = ON", "journal_size_limit = 16777216"):
            patiently(connection, f"PRAGMA {pragma}")
        if patiently(connection, "PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
            raise StoreError(f"{path} cannot have a write-ahead log: put it on a local disk")
        if not made:
            patiently(connection, "BEGIN IMMEDIATE")
            if not _is_made(connection, path):
                for statement in _SCHEMA.split(";"):
                    connection.execute(statement)
            connection.execute("COMMIT")
        for statement in _NEXT_ENTRY:
            patiently(connection, statement)
    except BaseException:
        connection.close()
        raise
    return connection


def patiently(connection: sqlite3.Connection, statement: str) -> sqlite3.Cursor:
    """SQLite's own waiting backs off to 100 ms, and so starves beside a busy writer."""
    started = time.monotonic()
    while True:
        try:
            return connection.execute(statement)
        except sqlite3.OperationalError as error:
            waited = time.monotonic() - started
            if not is_busy(error) or waited > BUSY_SECONDS:
                raise
        time.sleep(_jitter.uniform(0, 0.001 if waited < 1 else 0.01))


def explain(error: sqlite3.Error | OSError, path: str) -> StoreError:
    if isinstance(error, OSError):
        return StoreError(f"cannot use {path}: {error.strerror or error}; check the path and disk")
    match _code(error):
        case sqlite3.SQLITE_NOTADB:
            return _not_a_database(path)
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
            return DamagedData(f"{path} is damaged ({error}): restore it from a backup")
        case sqlite3.SQLITE_BUSY:
            return Unavailable(
                f"another process has kept {path} locked for {BUSY_SECONDS:g} s: "
                "let it go on, or end it"
            )
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            return StoreError(f"cannot write {path} ({error}): free disk space, then try again")
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN:
            return StoreError(f"cannot open {path} ({error}): make it and its folder writable")
    return StoreError(f"cannot use {path}: {error}")


def is_busy(error: sqlite3.Error) -> bool:
    return _code(error) == sqlite3.SQLITE_BUSY


def _code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _check_file(path: str, *, create: bool) -> None:
    # Only stat: closing a descriptor of this file would drop the process's SQLite locks on it.
    try:
        found = os.stat(path)
    except FileNotFoundError:
        if not create:
            raise NoStore from None
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return
    if not stat.S_ISREG(found.st_mode):
        kind = "a directory" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise StoreError(f"{path} is {kind}: give the path of a store file, such as runs.db")
    if not found.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise StoreError(f"{path} is read-only: make it writable, or use a copy")
    # SQLite would pad a last page that is cut short, and write over a file of one byte.
    if found.st_size % 512 and not os.path.exists(path + "-wal"):
        raise _not_a_database(path)


def _is_made(connection: sqlite3.Connection, path: str) -> bool:
    application, version, tables, size = patiently(
        connection,
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master), "
        "page_count * page_size FROM pragma_application_id, pragma_user_version, "
        "pragma_page_count, pragma_page_size",
    ).fetchall()[0]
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
