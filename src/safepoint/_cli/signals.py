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


class SignalHandler:
    """The first signal stops at a safe point, the second at once, and the third exits."""

    def __init__(
        self, timeout: float, show_notice: Callable[[str], None], before_exit: Callable[[], None]
    ) -> None:
        self.requests = 0
        self.on_request: Callable[[], object] = lambda: None
        self._timeout = timeout
        self._show_notice = show_notice
        self._before_exit = before_exit
        self._run: Run | None = None
        self._lock = threading.Lock()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take the signals during the block. Under `nohup`, SIGHUP stays ignored."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        receiver, sender = socket.socketpair()
        sender.setblocking(False)
        previous_fd = signal.set_wakeup_fd(sender.fileno())
        handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}

        def restore() -> None:
            signal.set_wakeup_fd(previous_fd)
            for number, handler in handlers.items():
                signal.signal(number, handler)

        def listen() -> None:
            with receiver:
                while received := receiver.recv(1):
                    if received[0] in numbers:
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
            sender.close()

    @contextmanager
    def controlling(self, run: Run) -> Iterator[None]:
        """Aim the signals at this run during the block."""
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
        """Stop the run at its next safe point, since nobody reads its output."""
        if (run := self._run) is not None:
            run.cancel(SAFE_POINTS, timeout=self._timeout, recursive=True)

    def _escalate(self) -> None:
        with self._lock:
            self.requests += 1
            self.on_request()
            if self.requests >= 3:
                _write_with_timeout(self._before_exit)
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
            _write_with_timeout(partial(self._show_notice, notice))


def _write_with_timeout(write: Callable[[], None]) -> None:
    """Write from a thread, so that a full pipe does not keep the next signal waiting."""
    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    writer.join(_WRITE_SECONDS)


def exit_soon(code: int) -> None:
    """Force the exit in two seconds: Python would wait for a cancelled tool's pool thread."""
    timer = threading.Timer(2, os._exit, (code,))
    timer.daemon = True
    timer.start()
