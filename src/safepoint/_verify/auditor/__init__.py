"""Holds a stored journal to the rules that span its records. spec/audit.md lists the checks.

It is written from spec/, and uses neither the machines nor the fold, so a fault in those does not
hide from it. It reads the journal once. Each group of checks sees a record beside the run as it
stood before that record, and the record is then applied, whether it broke a rule or not.
"""

from collections.abc import Sequence
from typing import NamedTuple

from safepoint._verify.auditor import (
    activations,
    calls,
    children,
    history,
    policies,
    sessions,
    signals,
    steps,
)
from safepoint._verify.auditor.attempts import AttemptChecks
from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.findings import Finding, Findings
from safepoint._verify.auditor.formats import FormatChecks
from safepoint._verify.auditor.loop import LoopChecks
from safepoint._verify.auditor.plan import PlanChecks
from safepoint._verify.auditor.reading import Record, read
from safepoint._verify.auditor.repeats import RepeatChecks
from safepoint._verify.auditor.restores import RestoreChecks
from safepoint._verify.auditor.state import Run
from safepoint._verify.auditor.views import ViewChecks

__all__ = ["Audit", "Check", "Finding", "audit", "examine"]


class Audit(NamedTuple):
    records: int  # how many were read
    findings: list[Finding]


def audit(entries: Sequence[bytes], run_id: str = "") -> list[Finding]:
    """Every rule that the journal breaks, in order, with warnings among them.

    Raises `DamagedData` if it cannot be read, and `Refused` if it is past the limits.
    """
    return examine(entries, run_id).findings


def examine(entries: Sequence[bytes], run_id: str = "") -> Audit:
    """As `audit`, with a count of the records."""
    findings, count = Findings(), 0
    restores, life = RestoreChecks(findings), _Life(findings)
    for record in read(entries, run_id):
        count += 1
        restores.check(life.run, record)
        if record.kind == "restore":
            life = _Life(findings)
        else:
            life.take(record)
        if findings.is_full:
            break
    return Audit(count, findings.found)


class _Life:
    """The records since the last `restore`, which empties the state."""

    def __init__(self, findings: Findings) -> None:
        self.run = Run(findings)
        self._groups = (
            activations.check,
            FormatChecks().check,
            history.check,
            AttemptChecks().check,
            ViewChecks().check,
            calls.check,
            policies.check,
            sessions.check,
            steps.check,
            signals.check,
            children.check,
            RepeatChecks(self.run).check,
            PlanChecks().check,
            LoopChecks(self.run).check,
        )

    def take(self, record: Record) -> None:
        if not history.has_its_subject(self.run, record):
            return
        if not record.is_replayed:
            for check in self._groups:
                check(self.run, record)
        self.run.apply(record)
