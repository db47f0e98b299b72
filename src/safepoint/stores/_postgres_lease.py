"""The two threads of a PostgreSQL store that owns runs: one renews its lease, one watches."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg

from safepoint.machines import ownership
from safepoint.stores import _postgres_sql as sql
from safepoint.stores._database import new_holder_id
from safepoint.stores._jobs import start_thread
from safepoint.stores._postgres_connection import Client, Server
from safepoint.stores._record import log_fault

_PING_SECONDS = 5
_POLL_SECONDS = 0.05


class Lease:
    """One lease covers all of a store's runs. Once lost, it is lost for good."""

    def __init__(
        self,
        server: Server,
        client: Client,
        seconds: float,
        wake: Callable[[], None],
        held_keys: Callable[[], list[int]],
    ) -> None:
        self._holder = new_holder_id()
        self._server = server
        self._seconds = seconds
        self._wake = wake
        self._held_keys = held_keys
        self._ended = threading.Event()
        self._changed: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        # Counted from before the request, so it passes no later than the database's deadline.
        self._deadline = time.monotonic() + seconds
        client.execute(sql.REGISTER, {"holder": self._holder, "lease": round(seconds * 1000)})
        start_thread("renewer", self._keep_renewing)
        start_thread("watcher", self._keep_watching)

    @property
    def holder(self) -> int | None:
        if time.monotonic() >= self._deadline:
            self._ended.set()
        return None if self._ended.is_set() else self._holder

    def changed_keys(self) -> set[int] | None:
        keys = [self._changed.get() for _ in range(self._changed.qsize())]
        return None if None in keys else {key for key in keys if key is not None}

    def end(self) -> None:
        """Free the runs now, if the server can be told."""
        self._ended.set()
        client = Client(self._server, timeout=2)
        with suppress(psycopg.Error, OSError):
            client.execute(sql.UNREGISTER, {"holder": self._holder})
        client.close()

    def _keep_renewing(self) -> None:
        client = Client(self._server, timeout=max(self._seconds / 3, 0.5))
        pause = self._seconds / 5
        while not self._ended.wait(pause) and self.holder is not None:
            try:
                self._renew(client)
                pause = self._seconds / 5
            except psycopg.Error:
                pause = min(self._seconds / 5, 0.1)
            except Exception:
                log_fault("a store failed to renew its lease")
                client.close()
        client.close()
        self._wake()

    def _renew(self, client: Client) -> None:
        asked = time.monotonic()
        ((now, expires),) = client.execute(sql.READ_LEASE, {"holder": self._holder})
        hold = ownership.State(ownership.Phase.LEASED, self._holder, expires)
        hold, _ = ownership.step(hold, ownership.Tick(now))
        until = now + round(self._seconds * 1000)
        hold, effects = ownership.step(hold, ownership.Renew(self._holder, until))
        if ownership.Effect.FENCE in effects:
            self._ended.set()
        elif client.execute(sql.RENEW, {"holder": self._holder, "expires": hold.expires}):
            self._deadline = asked + self._seconds

    def _keep_watching(self) -> None:
        client = Client(self._server)
        while not self._ended.is_set():
            try:
                (self._poll if client.connection().is_pooled else self._listen)(client)
            except psycopg.Error:
                client.close()
                self._ended.wait(0.1)
            except Exception:
                log_fault("a store failed to listen for changes to its runs")
                client.close()
                self._ended.wait(1)
        client.close()

    def _listen(self, client: Client) -> None:
        client.execute(f"LISTEN safepoint_{self._holder}")
        self._report(None)  # anything may have come while nobody listened
        pinged = time.monotonic()
        while not self._ended.is_set():
            for notice in client.connection().notifies(timeout=0.25):
                self._report(int(notice.payload) if notice.payload.isdecimal() else None)
            if time.monotonic() - pinged > _PING_SECONDS:  # a dead peer sends no goodbye
                client.execute("SELECT 1")
                pinged = time.monotonic()

    def _poll(self, client: Client) -> None:
        """Behind a pooler, a notice would go to whoever has the server's connection just then."""
        seen: dict[int, int] = {}
        pause = 0.0
        while not self._ended.wait(pause):
            started = time.monotonic()
            keys = self._held_keys()
            versions = dict(client.execute(sql.VERSIONS, {"keys": keys})) if keys else {}
            for key in keys:
                if key not in versions or versions[key] != seen.get(key):
                    self._report(key)
            seen = versions
            # With very many runs, poll less often, and so leave the server's connection to others.
            pause = min(max(_POLL_SECONDS, 4 * (time.monotonic() - started)), 1)

    def _report(self, key: int | None) -> None:
        self._changed.put(key)
        self._wake()
