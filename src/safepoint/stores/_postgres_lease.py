"""The two threads of a PostgreSQL store that owns runs: one renews its lease, one listens."""

import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg

from safepoint.machines import ownership
from safepoint.stores import _postgres_sql as sql
from safepoint.stores._jobs import start_thread
from safepoint.stores._postgres_connection import Line, Server

_PING_SECONDS = 5


class Lease:
    """One lease covers all of a store's runs. Once lost, it is lost for good."""

    def __init__(self, server: Server, line: Line, seconds: float, wake: Callable[[], None]):
        self._holder = int.from_bytes(os.urandom(8)) >> 1
        self._server = server
        self._seconds = seconds
        self._wake = wake
        self._ended = threading.Event()
        self._news: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        # Counted from before the request, so it passes no later than the database's deadline.
        self._deadline = time.monotonic() + seconds
        line.once(sql.ENLIST, {"holder": self._holder, "lease": round(seconds * 1000)})
        start_thread("renewer", self._keep_renewing)
        start_thread("listener", self._keep_listening)

    @property
    def holder(self) -> int | None:
        if time.monotonic() >= self._deadline:
            self._ended.set()
        return None if self._ended.is_set() else self._holder

    def news(self) -> set[int] | None:
        heard = [self._news.get() for _ in range(self._news.qsize())]
        return None if None in heard else {key for key in heard if key is not None}

    def end(self) -> None:
        """Free the runs now, if the server can be told."""
        self._ended.set()
        line = Line(self._server, patience=2)
        with suppress(psycopg.Error):
            line.once(sql.RESIGN, {"holder": self._holder})
        line.close()

    def _keep_renewing(self) -> None:
        line = Line(self._server, patience=max(self._seconds / 3, 0.5))
        pause = self._seconds / 5
        while not self._ended.wait(pause) and self.holder is not None:
            try:
                self._renew(line)
                pause = self._seconds / 5
            except psycopg.Error:
                pause = min(self._seconds / 5, 0.1)
        line.close()
        self._wake()

    def _renew(self, line: Line) -> None:
        asked = time.monotonic()
        ((now, expires),) = line.once(sql.READ_LEASE, {"holder": self._holder})
        hold = ownership.State(ownership.Phase.LEASED, self._holder, expires)
        hold, _ = ownership.step(hold, ownership.Tick(now))
        until = now + round(self._seconds * 1000)
        hold, effects = ownership.step(hold, ownership.Renew(self._holder, until))
        if ownership.Effect.FENCE in effects:
            self._ended.set()
        elif line.once(sql.RENEW, {"holder": self._holder, "expires": hold.expires}):
            self._deadline = asked + self._seconds

    def _keep_listening(self) -> None:
        line = Line(self._server)
        while not self._ended.is_set():
            try:
                self._listen(line)
            except psycopg.Error:
                line.close()
                self._ended.wait(0.1)
        line.close()

    def _listen(self, line: Line) -> None:
        line.once(f"LISTEN safepoint_{self._holder}")
        self._hear(None)  # anything may have come while nobody listened
        pinged = time.monotonic()
        while not self._ended.is_set():
            for notice in line.connection().notifies(timeout=0.25):
                self._hear(int(notice.payload) if notice.payload.isdecimal() else None)
            if time.monotonic() - pinged > _PING_SECONDS:  # a dead peer sends no goodbye
                line.once("SELECT 1")
                pinged = time.monotonic()

    def _hear(self, key: int | None) -> None:
        self._news.put(key)
        self._wake()
