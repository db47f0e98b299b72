"""One short case for each feature, which shows whether the runtime has it at all.

Without these, a feature that is declared and missing would use up the patience in every case.
A probe looks only for the plainest sign of absence, and leaves subtler faults to the cases.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from safepoint._conformance.cases import Case, parse
from safepoint._conformance.choices import one_owner
from safepoint._conformance.history import FROM_USER, marker
from safepoint._conformance.log import (
    Accepted,
    Asked,
    Began,
    Called,
    Cancelled,
    Ended,
    Log,
    Released,
    Returned,
    Shown,
    after,
    each,
    every,
)
from safepoint._conformance.protocol import Feature
from safepoint._conformance.safety import honours_cancel

BASELINE = parse("charge")
"""Needs no feature. If this cannot be played, no probe says anything."""


class Probe(NamedTuple):
    cases: str
    """Names, of which the first that the driver supports is played."""
    shows_absence: Callable[[Log], bool]
    symptom: str

    def case_for(self, features: Collection[Feature]) -> Case | None:
        supported = (c for c in map(parse, self.cases.split()) if c.needs <= set(features))
        return next(supported, None)


def _ignores_cancel(log: Log) -> bool:
    return any(honours_cancel(log))


def _waits_for_the_safe_point(log: Log) -> bool:
    return any(isinstance(e, Called) for at, _ in each(log, Cancelled) for _, e in after(log, at))


def _never_delivers(log: Log) -> bool:
    said = {x for asked in every(log, Asked) for x in asked.history.said("user", *FROM_USER)}
    return any(accepted.marker not in said for accepted in every(log, Accepted))


def _does_not_resume(log: Log) -> bool:
    resumes = [began.by for began in every(log, Began) if began.prompt is None]
    ends = [ended.status for by in resumes for ended in every(log, Ended, by)]
    return any(not every(log, Asked, by) for by in resumes) and "completed" not in ends


def _starts_afresh(log: Log) -> bool:
    said = {x for asked in every(log, Asked, "B") for x in asked.history.said("user", "prompt")}
    return bool(every(log, Began, "B")) and marker("prompt", 1) not in said


def _never_suspends(log: Log) -> bool:
    return all(ended.status != "suspended" for ended in every(log, Ended))


def _cancel(stop: str) -> Probe:
    case = f"charge/1.before-reply/{stop}+prompt"
    return Probe(case, _ignores_cancel, "the run went on past the cancel")


def _message(*actions: str) -> Probe:
    cases = " ".join(f"charge/1.before-reply/{action}" for action in actions)
    return Probe(cases, _never_delivers, "the message never reached the model")


PROBES = {
    Feature.RESUME: Probe(
        "charge/2.before-reply/cut+resume", _does_not_resume, "the resume called no model"
    ),
    Feature.STORE: Probe(
        "answer/1.completed/kill+prompt", _starts_afresh, "a new process did not have the run"
    ),
    Feature.OWNERSHIP: Probe(
        "answer/1.before-reply/intrude",
        lambda log: any(one_owner(log)),
        "two processes worked on the run at once",
    ),
    Feature.CANCEL: _cancel("cancel"),
    Feature.CANCEL_AFTER_MODEL: _cancel("after-model"),
    Feature.CANCEL_AFTER_TOOLS: _cancel("after-tools"),
    Feature.CANCEL_AFTER_EITHER: _cancel("after-either"),
    Feature.CANCEL_TIMEOUT: Probe(
        "charge/1.before-reply/timeout+prompt",
        _waits_for_the_safe_point,
        "the run went on to the safe point after the timeout",
    ),
    Feature.STEER: _message("steer"),
    Feature.DURABLE_STEER: _message("steer+cancel+prompt", "steer+cut+prompt"),
    Feature.FOLLOW_UP: _message("follow-up"),
    Feature.DURABLE_FOLLOW_UP: _message("follow-up+cancel+prompt", "follow-up+cut+prompt"),
    Feature.PARALLEL_TOOLS: Probe(
        "charge+charge/1a.before-effect/hold",
        lambda log: len(every(log, Called)) == 1 and not every(log, Released),
        "the second call did not start while the first was held",
    ),
    Feature.SUB_AGENTS: Probe(
        "helper(answer)",
        lambda log: not any(asked.history.agent for asked in every(log, Asked)),
        "no sub-agent sent its task to the model",
    ),
    Feature.APPROVALS: Probe("deny", _never_suspends, "the run did not end as suspended"),
    Feature.SUB_AGENT_APPROVALS: Probe(
        "helper(deny)", _never_suspends, "the run did not end as suspended"
    ),
    Feature.AT_LEAST_ONCE: Probe(
        "charge",
        lambda log: any(called.key is None for called in every(log, Called)),
        "the tool was given no key",
    ),
    Feature.TEXT_OUTPUT: Probe(
        "answer/1.in-text/hold",
        lambda log: not every(log, Released),
        "no output held the text while it was streaming",
    ),
    Feature.RESULT_OUTPUT: Probe(
        "charge+charge/1b.before-effect/hold",
        lambda log: (
            bool(every(log, Returned))
            and not any(shown.marker.startswith("[result") for shown in every(log, Shown))
        ),
        "no output held a tool's result when it had landed",
    ),
}

AFFECT_EVERY_CASE = {
    Feature.PARALLEL_TOOLS,
    Feature.AT_LEAST_ONCE,
    Feature.TEXT_OUTPUT,
    Feature.RESULT_OUTPUT,
}
"""No case needs these, but they change how cases are played."""
