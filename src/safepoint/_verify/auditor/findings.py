"""What an audit reports."""

from typing import NamedTuple

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Place, Record

MAX_FINDINGS = 100  # of failures, and of warnings apart, so that warnings cannot hide a failure


class Finding(NamedTuple):
    """A broken rule. The last place is the record that broke it, and the others show why."""

    check: Check
    places: tuple[Place, ...]

    @property
    def is_warning(self) -> bool:
        return self.check.warns

    def __str__(self) -> str:
        check = self.check
        verb = "warning:" if check.warns else "violates"
        lines = [f"{verb} {check.name} ({check.rule}): {check.demand}"]
        return "\n".join(lines + [f"  {place}" for place in self.places])


class Findings:
    def __init__(self) -> None:
        self.found: list[Finding] = []
        self._failures = self._warnings = 0

    @property
    def is_full(self) -> bool:
        return self._failures >= MAX_FINDINGS

    def add(self, check: Check, record: Record, *earlier: Record | None) -> None:
        if check.warns:
            self._warnings += 1
        else:
            self._failures += 1
        if (self._warnings if check.warns else self._failures) <= MAX_FINDINGS:
            places = {one.place() for one in (*earlier, record) if one is not None}
            self.found.append(Finding(check, tuple(sorted(places))))
