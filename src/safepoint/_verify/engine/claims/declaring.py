"""How a claim says when it is to be judged."""

from collections.abc import Callable
from typing import Any, TypeVar

from safepoint._verify.engine.world import CLAIMS, World
from safepoint._verify.explorer import Progress
from safepoint.machines._chart import StepInvariant

F = TypeVar("F", bound=Callable[..., Any])

SAFETY: list[StepInvariant] = []
GOALS: list[Progress] = []

MODEL_BEGINS, BODY_BEGINS, POLL_BEGINS = "CallModel begins", "RunTool begins", "PollHooks begins"
COMPACT_BEGINS, SUMMARY_BEGINS = "Compact begins", "summary begins"  # the first is of either kind


def claim(rule: str, *moments: object) -> Callable[[F], F]:
    """A moment is a command's type, the kind of a record as it is saved, or a name of the
    environment's.
    """

    def declare(holds: F) -> F:
        SAFETY.append(StepInvariant(rule, holds))
        return situation(*moments)(holds)

    return declare


def situation(*moments: object) -> Callable[[F], F]:
    """Returns True where it is met, and otherwise None. A composition may have to reach it."""

    def declare(is_met: F) -> F:
        for moment in moments:
            CLAIMS[moment].append(is_met)
        return is_met

    return declare


def goal(rule: str, *without: type) -> Callable[[Callable[[World], bool]], Callable[[World], bool]]:
    """While it is pending, what is owed leads to its end, even without these kinds of event."""

    def declare(pending: Callable[[World], bool]) -> Callable[[World], bool]:
        GOALS.append(Progress(rule, pending, without))
        return pending

    return declare


def given(premise: object, conclusion: object) -> bool | None:
    """The conclusion, or None if the claim is not put to the test."""
    return bool(conclusion) if premise else None
