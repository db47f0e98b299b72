"""Every check by its id, which begins with the id of its rule in spec/."""

from collections.abc import Callable
from typing import NamedTuple

from safepoint._conformance import choices, safety
from safepoint._conformance.log import Log

Check = Callable[[Log], safety.Breaches]

SAFETY: dict[str, Check] = {
    "H1.valid-history": safety.valid_history,
    "H2.no-forgotten-effect": safety.no_forgotten_effect,
    "H2.no-lost-words": safety.no_lost_words,
    "H3.no-repeated-effect": safety.no_repeated_effect,
    "H3.runs-requested-calls": safety.runs_requested_calls,
    "H4.true-results": safety.true_results,
    "H7.only-whole-calls": safety.only_whole_calls,
    "A3.only-approved-calls": safety.only_approved_calls,
    "Q1.no-lost-message": safety.no_lost_message,
    "Q3.follow-up-waits": safety.follow_up_waits,
    "C2.honours-cancel": safety.honours_cancel,
    "C12.one-end": safety.one_end,
    "R1.honest-end": safety.honest_end,
    "R1.resumable": safety.resumable,
}

CHOICES: dict[str, Check] = {
    "C9.stops-at-safe-point": choices.stops_at_safe_point,
    "C9.waits-for-safe-point": choices.waits_for_safe_point,
    "C11.stops-at-once": choices.stops_at_once,
    "C11.closes-streams": choices.closes_streams,
    "H1.results-in-call-order": choices.results_in_call_order,
    "H2.keeps-results": choices.keeps_results,
    "H2.keeps-tool-errors": choices.keeps_tool_errors,
    "H3.no-blind-retry": choices.no_blind_retry,
    "H3.finishes-open-calls": choices.finishes_open_calls,
    "H3.keeps-keys": choices.keeps_keys,
    "H4.prompt-runs-no-old-call": choices.prompt_runs_no_old_call,
    "H5.keeps-partial-text": choices.keeps_partial_text,
    "H5.no-dangling-reply": choices.no_dangling_reply,
    "H7.cut-reply-is-an-error": choices.cut_reply_is_an_error,
    "Q2.steers-next-call": choices.steers_next_call,
    "Q3.runs-follow-ups": choices.runs_follow_ups,
    "O1.one-owner": choices.one_owner,
    "T6.no-repeated-model-call": choices.no_repeated_model_call,
}

ALL_CHOICES = "*"
"""A promise that stands for every choice."""


class Finding(NamedTuple):
    check: str
    line: int
    message: str


def judge(log: Log) -> list[Finding]:
    """The first breach of each check, earliest first."""
    findings = [
        Finding(id, *min(breaches))
        for id, check in (SAFETY | CHOICES).items()
        if (breaches := list(check(log)))
    ]
    return sorted(findings, key=lambda finding: finding.line)
