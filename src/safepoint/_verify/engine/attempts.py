"""What has really happened on an agent's way to its next reply, and what the rules make of that."""

from enum import StrEnum
from typing import NamedTuple

from safepoint._engine.rules import RetryRules
from safepoint._failures import Failure

SHORT_WAIT, LONG_WAIT = 30, 3600  # on either side of every scenario's `max_wait`


class Fault(StrEnum):
    """How a model call fails."""

    AT_ONCE = "at once"  # like the next two, it would recur
    HALF_WAY = "half way"
    PAST_A_LIMIT = "past a limit"
    FOR_NOW = "for now"  # half way, too
    RATE_LIMIT = "with a rate limit"
    OUTAGE = "with a long outage"
    TOO_LONG = "as too long"


WITH_TEXT = frozenset({Fault.HALF_WAY, Fault.PAST_A_LIMIT, Fault.FOR_NOW})
FAILURES = dict.fromkeys(Fault, Failure()) | {
    Fault.FOR_NOW: Failure(may_pass=True),
    Fault.RATE_LIMIT: Failure(may_pass=True, retry_after=SHORT_WAIT),
    Fault.OUTAGE: Failure(may_pass=True, retry_after=LONG_WAIT),
    Fault.TOO_LONG: Failure(too_long=True),
}


class Attempts(NamedTuple):
    """At one model call."""

    fallback: int | None = None  # the one whose turn it is
    failed: int = 0  # of that model


class Bill(NamedTuple):
    """A model call that has ended, and that the store has no record of yet."""

    kind: str  # "reply" or "summary"
    by: str | None = None  # the model's name, unless the record may leave it out
    is_discarded: bool = False


class Coming(NamedTuple):
    """An agent's coming reply."""

    reply: Attempts = Attempts()
    summary: Attempts = Attempts()
    backoff: tuple[float, float] | None = None  # the least and the most seconds, until it is over
    refusals: int = 0  # as too long, in a row
    refused: int | None = None  # the size of that request, until another is made
    is_weighed: bool = False  # it has been measured since, so the remedy is chosen
    halvings: int = 0  # how often the summary's own request was too long
    is_compacted: bool = False  # `compact` has had this view
    needs_compacting: bool = False  # clipping does not halve the refused request
    bill: Bill | None = None
    unannounced: str | None = None  # discarded text that readers have yet to hear of


def after_failure(
    attempts: Attempts, rules: RetryRules | None, failure: Failure
) -> tuple[Attempts, tuple[float, float] | None] | None:
    """The next attempt and the backoff before it, or None if the error stands (E4)."""
    if rules is None or not failure.may_pass:
        return None
    failed, asked = attempts.failed + 1, failure.retry_after or 0
    if failed < rules.attempts and asked <= rules.max_wait:
        doubled = min(rules.backoff * 2**attempts.failed, rules.max_wait)
        return attempts._replace(failed=failed), (max(doubled * 0.75, asked), max(doubled, asked))
    position = 0 if attempts.fallback is None else attempts.fallback + 1
    return (Attempts(position), None) if position < len(rules.fallbacks) else None
