"""Finds the schema that holds a PostgreSQL store, and makes or migrates its tables."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import psycopg

from safepoint._errors import StoreError
from safepoint.stores import _postgres_sql as sql

Execute = Callable[[str], list[Any]]


class Schema(NamedTuple):
    name: str
    is_default: bool  # the client did not choose it


def find_schema(execute: Execute, where: str) -> Schema:
    """A search path changes with the server's settings, and when a schema is made.

    To start an empty store then would hide every run, and let their ids be started again.
    """
    ((path, client_chose),) = execute(sql.SEARCH_PATH)
    if not client_chose:
        stores = dict(execute(sql.FIND_STORES))
        on_path = [name for name in path if name in stores]
        found = on_path[:1] or [name for name, is_default in stores.items() if is_default]
        if len(found) > 1:
            raise StoreError(
                f"{where} has stores in the schemas {', '.join(found)}, and none on the search "
                "path: choose one by adding options=-csearch_path%3DNAME to the URL"
            )
        path = found or path
    if not path:
        raise StoreError(
            f"{where} has no schema on the search path that this role may use: "
            "create it, or choose one by adding options=-csearch_path%3DNAME to the URL"
        )
    return Schema(path[0], not client_chose)


def migrate(execute: Execute, schema: Schema) -> None:
    """Do what this role may and what is not locked now. The format stays as it is."""
    statements = [sql.SET_IDENTITY.format(table=table) for (table,) in execute(sql.LACKS_IDENTITY)]
    if schema.is_default and execute(sql.IS_UNMARKED):
        statements.append(sql.MARK_AS_DEFAULT)
    for statement in statements:  # each by itself, or it could deadlock with a save
        with suppress(psycopg.DatabaseError):  # the store works without, until it is published
            execute(sql.MIGRATION_TIMEOUT + statement)
