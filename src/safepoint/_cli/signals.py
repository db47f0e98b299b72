"""Turns signals into ever firmer requests to stop.

They are handled in a thread, which the interpreter wakes from its own low-level handler. So each
one is answered even while a tool blocks the event loop, or sits in C code.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from safepoint._api.run import Run
from safepoint._cli.terminal import CANCELLED
from safepoint._engine.requests import SAFE_POINTS

_WRITE_SECONDS = 1.0


class Stopper:
    def __init__(
        self, timeout: float, say: Callable[[str], None], last_words: Callable[[], None]
    ) -> None:
        self.requests = 0
        self.on_request: Callable[[], object] = lambda: None
        self._timeout = timeout
        self._say = say
        self._last_words = last_words
        self._run: Run | None = None
        self._lock = threading.Lock()

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        ear, mouth = socket.socketpair()
        mouth.setblocking(False)
        wakeup = signal.set_wakeup_fd(mouth.fileno())
        handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}

        def restore() -> None:
            signal.set_wakeup_fd(wakeup)
            for number, handler in handlers.items():
                signal.signal(number, handler)

        def listen() -> None:
            with ear:
                while heard := ear.recv(1):
                    if heard[0] in numbers:
                        self._escalate()

        if hasattr(os, "register_at_fork"):  # else a tool's workers would each report our Ctrl-C
            os.register_at_fork(after_in_child=restore)
        threading.Thread(target=listen, name="signals", daemon=True).start()
        try:
            yield
        finally:
            if self.requests:  # one more Ctrl-C must not land in the interpreter's own shutdown
                handlers |= dict.fromkeys(numbers, lambda *_: os._exit(CANCELLED))
            restore()
            mouth.close()

    @contextmanager
    def guarding(self, run: Run) -> Iterator[None]:
        with self._lock:
            self._run = run
            if self.requests:
                run.cancel(recursive=True)
        try:
            yield
        finally:
            with self._lock:
                self._run = None

    def output_closed(self) -> None:
        """Nobody reads any more, so spend no more."""
        if (run := self._run) is not None:
            run.cancel(SAFE_POINTS, timeout=self._timeout, recursive=True)

    def _escalate(self) -> None:
        with self._lock:
            self.requests += 1
            self.on_request()
            if self.requests >= 3:
                _briefly(self._last_words)
                os._exit(CANCELLED)
            if self._run is None:
                return
            if self.requests == 1:
                self._run.cancel(SAFE_POINTS, timeout=self._timeout, recursive=True)
                notice = (
                    f"Stopping at the next safe point, within {self._timeout:g} s. "
                    "Ctrl-C again stops at once."
                )
            else:
                self._run.cancel(recursive=True)
                notice = "Stopping at once. If a tool holds on, Ctrl-C again exits without it."
            _briefly(partial(self._say, notice))


def _briefly(write: Callable[[], None]) -> None:
    """A full pipe must not keep the next signal waiting."""
    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    writer.join(_WRITE_SECONDS)


def exit_soon(code: int) -> None:
    """Python waits at exit for pool threads, and a cancelled tool may have left one busy."""
    timer = threading.Timer(2, os._exit, (code,))
    timer.daemon = True
    timer.start()
