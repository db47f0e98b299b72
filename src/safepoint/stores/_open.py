"""Chooses the store that a path or a URL names."""

import os
import re

from safepoint import stores
from safepoint._errors import Refused


def open_store(path_or_url: str | os.PathLike[str]) -> stores.Store:
    """A PostgreSQL store for a postgresql:// URL, and a SQLite store for a path."""
    location = os.fspath(path_or_url)
    scheme = re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", location)
    if scheme is None:
        return stores.SqliteStore(location)
    if scheme[1] in ("postgresql", "postgres"):
        return stores.PostgresStore(location)
    # The rest of the URL may hold a password, so it is not shown.
    raise Refused(f"there is no store for {scheme[0]} URLs: give a file path or postgresql://...")
