"""The store in one SQLite file."""

import os
from functools import partial

from safepoint._errors import Refused
from safepoint.stores._durable import DurableStore


class SqliteStore(DurableStore):
    """Keeps runs in a file on a local disk, which any number of processes may share."""

    path: str
    """The file's absolute path, with symbolic links resolved."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            from safepoint.stores._sqlite_tables import SqliteDatabase
        except ModuleNotFoundError as error:
            if error.name != "fcntl":
                raise
            raise Refused(
                "SqliteStore needs the file locks of a Unix system, such as Linux, macOS or WSL: "
                "use one of those, or a PostgreSQL store"
            ) from None

        given = os.fspath(path)
        if given in ("", ":memory:") or "\0" in given:
            raise Refused(f"{given!r} is no path for a store: name a file, or use MemoryStore")
        # Resolved now, so that a later chdir, or another name for the file, finds the same locks.
        self.path = os.path.realpath(os.path.expanduser(given))
        super().__init__(partial(SqliteDatabase, self.path))

    def __repr__(self) -> str:
        return f"SqliteStore({self.path!r})"
