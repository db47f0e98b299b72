"""Checks of what follows a model call that was discarded: a fallback, or a shorter request."""

from collections import defaultdict
from dataclasses import dataclass, field

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Run

_OVERFLOWS_IN_A_ROW = 3


@dataclass
class _Attempts:
    """Of one conversation, in one activation."""

    last: Record | None = None  # reply
    overflow: Record | None = None  # the last that has followed it
    overflows: list[Record] = field(default_factory=list)  # in a row

    @property
    def is_discarded(self) -> bool:
        return bool(self.last and self.last.get("cut") and not self.last["parts"])


class AttemptChecks:
    def __init__(self) -> None:
        self._of: dict[int, _Attempts] = defaultdict(_Attempts)

    def check(self, run: Run, record: Record) -> None:
        match record.kind:
            case "begin":
                self._of.clear()
            case "model":
                if last := self._of[record.get("n", 0)].last:
                    run.report(Check.fallback_serves_one_call, record, last)
            case "reply":
                attempts = self._of[record.get("n", 0)]
                names_its_own = run.conversation(record).session is not None
                if "by" in record.fields and not (attempts.is_discarded or names_its_own):
                    run.report(Check.fallback_serves_one_call, record, attempts.last)
                if not attempts.overflow:
                    attempts.overflows.clear()
                attempts.last, attempts.overflow = record, None
            case "overflow":
                _check_overflow(run, self._of[record.get("n", 0)], record)


def _check_overflow(run: Run, attempts: _Attempts, overflow: Record) -> None:
    earlier, attempts.overflow = attempts.overflow, overflow
    if earlier:  # only the last resort may follow, when `compact` has not helped
        if earlier.get("drops_media") or not overflow.get("drops_media"):
            run.report(Check.overflow_follows_a_refusal, overflow, earlier)
        return
    if not attempts.is_discarded:
        run.report(Check.overflow_follows_a_refusal, overflow, attempts.last)
    elif len(attempts.overflows) == _OVERFLOWS_IN_A_ROW:
        run.report(Check.overflows_are_bounded, overflow, *attempts.overflows)
    attempts.overflows.append(overflow)
