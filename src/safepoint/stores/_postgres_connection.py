"""Connections to PostgreSQL that wait only so long, and that come back after a restart."""

import math
import time
from collections.abc import Generator, Mapping
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from safepoint._errors import DamagedData, Refused, StoreError
from safepoint.stores._database import Unavailable

PATIENCE_SECONDS = 10.0

_SETTINGS = """
SET default_transaction_isolation = 'read committed';
SET lock_timeout = '2s';
SET plan_cache_mode = force_generic_plan;
SET enable_seqscan = off; -- or a plan made while a table was tiny would be kept as it grows
SET jit = off;
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""


class Connection(psycopg.Connection[Any]):
    """Gives up on a server that goes silent. libpq bounds only the wait for a connection."""

    patience = math.inf

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._bounded(gen), *args, **kwargs)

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
                    if quiet_polls > 1 and time.monotonic() - heard > self.patience:
                        raise psycopg.OperationalError(f"no answer for {self.patience:g} s")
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
        self._parameters: dict[str, Any] = {"application_name": "safepoint", **given}
        self.has_answered = False

    def connect(self, patience: float) -> Connection:
        parameters = {"connect_timeout": math.ceil(patience), **self._parameters}
        connection = Connection.connect(autocommit=True, **parameters)
        connection.patience = patience
        try:
            connection.execute(_SETTINGS, prepare=False)
        except BaseException:
            connection.close()
            raise
        self.has_answered = True
        return connection

    def explain(self, error: psycopg.Error) -> StoreError:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        where = f"PostgreSQL at {self.name}"
        if is_lost(error):
            return Unavailable(f"cannot reach {where} ({cause}): check the server and the URL")
        if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn | errors.DataCorrupted):
            return DamagedData(f"the store in {where} is damaged ({cause}): restore from a backup")
        return StoreError(f"{where} refused a request: {cause}")


def is_lost(error: psycopg.Error) -> bool:
    """Whether the connection failed, so that a statement may or may not have been committed."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "57P"))


class Line:
    """One thread's connection, made again when it breaks."""

    def __init__(self, server: Server, patience: float = math.inf) -> None:
        self._server = server
        self._patience = min(patience, PATIENCE_SECONDS)
        self._connection: Connection | None = None

    def connection(self) -> Connection:
        if self._connection is None:
            self._connection = self._server.connect(self._patience)
        return self._connection

    def once(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        try:
            binary = values is not None  # a script of several statements must go as text
            cursor = self.connection().execute(statement, values, binary=binary, prepare=binary)
            return cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else []
        except psycopg.Error as error:
            if is_lost(error):
                self.close()
            raise

    def ask(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        """For a statement that is safe to repeat: waits for a server that is restarting."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self.once(statement, values)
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
