"""Connections to PostgreSQL that wait only so long, and that come back after a restart.

A pooler may give each transaction another of its server connections, which other programs share.
Behind one, nothing is left in the session: no setting, no prepared statement and no LISTEN.
"""

import math
import time
from collections.abc import Generator, Mapping
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import Identifier

from safepoint._errors import DamagedData, Refused, StoreError
from safepoint.stores import _postgres_sql as sql
from safepoint.stores._database import Unavailable
from safepoint.stores._postgres_schema import Schema, find_schema

TIMEOUT_SECONDS = 10.0


class Connection(psycopg.Connection[Any]):
    """Gives up on a server that goes silent. libpq bounds only the wait for a connection."""

    timeout = math.inf
    is_pooled = False
    is_read_only = False
    _local_settings = ""

    def describe(self) -> None:
        ((process, self.is_read_only),) = self.run(sql.DESCRIBE_SESSION)
        # A pooler makes up the process id that it announces, for it has no one process to name.
        self.is_pooled = process != self.info.backend_pid

    def configure(self, schema: str) -> None:
        quoted = Identifier(schema).as_string(self)
        if self.is_pooled:
            self._local_settings = sql.LOCAL_SETTINGS.format(schema=quoted)
        else:
            self.run(sql.SETTINGS.format(schema=quoted))

    def run(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        """One transaction, and the rows of its last statement. With `values`, one statement."""
        cursor: psycopg.Cursor[Any]
        if values is not None and not self.is_pooled:
            cursor = self.execute(statement, values, binary=True, prepare=True)
        else:  # a single message of text, in which psycopg has quoted the values
            settings = self._local_settings
            escaped = settings if values is None else settings.replace("%", "%%")
            cursor = psycopg.ClientCursor(self).execute(escaped + statement, values)
            cursor.set_result(-1)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else []

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().wait(self._bounded(gen), *args, **kwargs)
        except OSError as error:  # the statement may have been sent, as when a connection is lost
            raise psycopg.OperationalError(str(error)) from error

    def _bounded(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        try:
            wanted = next(steps)
            heard, quiet_polls = time.monotonic(), 0
            while True:
                ready = yield wanted
                if ready:
                    heard, quiet_polls = time.monotonic(), 0
                else:
                    quiet_polls += 1
                    # One poll proves nothing: it may be this process that stood still.
                    if quiet_polls > 1 and time.monotonic() - heard > self.timeout:
                        raise psycopg.OperationalError(f"no answer for {self.timeout:g} s")
                wanted = steps.send(ready)
        except StopIteration as stop:
            return stop.value


class Server:
    """The address of a database. Nothing that it shows holds the password."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # libpq's complaint quotes the URL
            raise Refused(
                "the PostgreSQL URL cannot be parsed: check its parameters, "
                "and percent-encode special characters"
            ) from None
        port = f":{given['port']}" if given.get("port") else ""
        self.name = f"{given.get('host') or 'localhost'}{port}/{given.get('dbname') or ''}"
        # Whatever the database's encoding is, the server converts to this one or passes it through.
        self._parameters: dict[str, Any] = {
            "application_name": "safepoint",
            **given,
            "client_encoding": "UTF8",
        }
        self._schema: Schema | None = None
        self.has_answered = False
        self.has_been_writable = False

    def connect(self, timeout: float) -> Connection:
        """To the primary. A standby will do, for reading, only if no primary has ever answered."""
        connection = self._open(timeout)
        if connection.is_read_only:
            try:
                primary = self._open(timeout, target_session_attrs="read-write")
            except psycopg.OperationalError:
                if self.has_been_writable:
                    connection.close()
                    raise psycopg.OperationalError(
                        "only a read-only standby answers, and no primary"
                    ) from None
            else:
                connection.close()
                connection = primary
        try:
            connection.configure(self.schema(connection).name)
        except BaseException:
            connection.close()
            raise
        self.has_answered = True
        self.has_been_writable |= not connection.is_read_only
        return connection

    def schema(self, connection: Connection) -> Schema:
        """Found once, so that all of a store's connections agree for as long as it lives."""
        if self._schema is None:
            self._schema = find_schema(connection.run, f"PostgreSQL at {self.name}")
        return self._schema

    def explain(self, error: psycopg.Error) -> StoreError:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        where = f"PostgreSQL at {self.name}"
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return StoreError(f"{where} is a standby, or is read-only: name the primary in the URL")
        if is_lost(error):
            return Unavailable(f"cannot reach {where} ({cause}): check the server and the URL")
        if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn | errors.DataCorrupted):
            return DamagedData(f"the store in {where} is damaged ({cause}): restore from a backup")
        if isinstance(error, errors.ObjectNotInPrerequisiteState):
            return StoreError(
                f"{where} refused a request ({cause}): as the tables' owner, open the store once, "
                f"or set REPLICA IDENTITY FULL on {', '.join(sql.TABLES_WITHOUT_KEY)}"
            )
        return StoreError(f"{where} refused a request: {cause}")

    def _open(self, timeout: float, **overrides: str) -> Connection:
        parameters = {"connect_timeout": math.ceil(timeout), **self._parameters, **overrides}
        connection = Connection.connect(autocommit=True, **parameters)
        connection.timeout = timeout
        try:
            connection.describe()
        except BaseException:
            connection.close()
            raise
        return connection


def is_lost(error: psycopg.Error) -> bool:
    """Whether the connection failed, so that a statement may or may not have been committed."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "57P"))


class Client:
    """One thread's connection, made again when it breaks."""

    def __init__(self, server: Server, timeout: float = math.inf) -> None:
        self._server = server
        self._timeout = min(timeout, TIMEOUT_SECONDS)
        self._connection: Connection | None = None

    def connection(self) -> Connection:
        if self._connection and self._connection.is_read_only and self._server.has_been_writable:
            self.close()  # a standby may lack what the store has just written
        if self._connection is None:
            self._connection = self._server.connect(self._timeout)
        return self._connection

    def require_primary(self) -> None:
        """Before a change is decided, for a standby's rows may be out of date."""
        if self._connection is not None and self._connection.is_read_only:
            self.close()  # it may have been promoted, or the primary may be back
        if not self._server.has_been_writable and self.connection().is_read_only:
            raise errors.ReadOnlySqlTransaction

    def execute(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        try:
            return self.connection().run(statement, values)
        except psycopg.Error as error:
            if is_lost(error) or isinstance(error, errors.ReadOnlySqlTransaction):
                self.close()
            raise

    def execute_retrying(
        self, statement: str, values: Mapping[str, Any] | None = None
    ) -> list[Any]:
        """For a statement that is safe to repeat: waits for a server that is restarting."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return self.execute(statement, values)
            except psycopg.Error as error:
                if not (is_lost(error) and self._server.has_answered):
                    raise
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
