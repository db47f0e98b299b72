"""What stderr shows while cases run: one changing line on a terminal, and a few lines in a log."""

import sys
import time
from collections import Counter

from safepoint._conformance.harness import Outcome, Verdict
from safepoint._conformance.report import transcript

_SECONDS_BETWEEN_LINES = 20


class Progress:
    def __init__(self, total: int | None, *, verbose: bool) -> None:
        self._total = total
        self._verbose = verbose
        self._in_place = sys.stderr.isatty()
        self._verdicts: Counter[Verdict] = Counter()
        self._last_line_at = time.monotonic()

    def add(self, outcome: Outcome) -> None:
        self._verdicts[outcome.verdict] += 1
        if self._verbose and outcome.log:
            self.clear()
            print(transcript(outcome), file=sys.stderr)
        done = f"{self._verdicts.total()}" + (f" of {self._total}" if self._total else "")
        counts = ", ".join(f"{self._verdicts[v]} {v}" for v in Verdict if self._verdicts[v])
        if self._in_place:
            self.clear()
            print(f"{done} cases: {counts}", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._last_line_at >= _SECONDS_BETWEEN_LINES:
            self._last_line_at = time.monotonic()
            print(f"{done} cases: {counts}", file=sys.stderr)

    def clear(self) -> None:
        if self._in_place:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
