"""The life of one tool call (H2-H4, A1-A3, R4): its effect happens at most once.

A call is marked as started, the mark is saved, and only then does its body begin. An attempt that
was marked and never finished leaves the call in doubt, and a call in doubt is marked again only
if its tool is repeatable or a person has cleared it. `judge` chooses a waiting call's next event;
the chart refuses every unsafe one, whether it comes from the engine or from a stored journal.
"""

from enum import StrEnum
from itertools import product
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import (
    Invariant,
    Legality,
    Machine,
    Observation,
    StepInvariant,
    cached,
)

__all__ = [
    "Abort",
    "Answer",
    "Ask",
    "Begin",
    "Finish",
    "Mark",
    "QuestionKind",
    "Settle",
    "Withdraw",
    "initial",
    "observe",
    "step",
]


class Phase(StrEnum):
    WAITING = "waiting"
    MARKED = "marked"
    RUNNING = "running"
    ASKING = "asking"
    DONE = "done"


class Outcome(StrEnum):
    """What became of a tool call."""

    OK = "ok"
    FAILED = "failed"
    """The body ran and raised, or the call was malformed."""
    DENIED = "denied"
    """A person, an expiry or plan mode refused it."""
    NOT_RUN = "not_run"
    UNKNOWN = "unknown"
    """It started, and nobody knows whether its effect took place."""


class QuestionKind(StrEnum):
    """Why a call waits for a person."""

    ASK = "ask"
    APPROVAL = "approval"
    REPEAT = "repeat"
    UNKNOWN = "unknown"
    PLAN = "plan"


class State(NamedTuple):
    phase: Phase = Phase.WAITING
    doubt: bool = False  # an earlier attempt may have had its effect
    cleared: bool = False  # a person allows one more attempt; spent when it begins
    approved: bool = False  # a person has allowed this call; never reset
    outcome: Outcome = Outcome.NOT_RUN  # meaningful once done


class Mark(NamedTuple):
    """The call is recorded as started."""

    repeatable: bool = False


class Withdraw(NamedTuple):
    """A stop came before the body began."""


class Begin(NamedTuple):
    """The mark is saved, and the body begins."""


class Finish(NamedTuple):
    """The body returned or raised."""

    outcome: Outcome = Outcome.OK


class Abort(NamedTuple):
    """The attempt was cut off, by the interrupt or a crash."""


class Ask(NamedTuple):
    """The call waits for a person."""

    kind: QuestionKind


class Answer(NamedTuple):
    """A person lets the call go ahead. A refusal is a `Settle`."""

    kind: QuestionKind


class Settle(NamedTuple):
    """The call gets its result without running."""

    outcome: Outcome
    by_person: bool = False


Result = tuple[State, tuple[()]]


def may_attempt(state: State, event: Mark) -> bool:
    return not state.doubt or event.repeatable or state.cleared


def is_truthful(state: State, event: Settle) -> bool:
    if state.doubt:
        return event.outcome is Outcome.UNKNOWN or (event.outcome is Outcome.OK and event.by_person)
    return event.outcome is not Outcome.UNKNOWN


def is_a_body_outcome(state: State, event: Finish) -> bool:
    return event.outcome is not Outcome.DENIED and event.outcome is not Outcome.NOT_RUN


def comes_from_the_body(state: State, event: Ask) -> bool:
    return event.kind is QuestionKind.ASK


def spend_clearance(state: State, event: Begin) -> Result:
    return (state._replace(cleared=False) if state.cleared else state), ()


def cast_doubt(state: State, event: Abort) -> Result:
    return state._replace(doubt=True, cleared=False), ()


def clear(state: State, event: Answer) -> Result:
    approves = event.kind is not QuestionKind.ASK
    return state._replace(cleared=True, approved=state.approved or approves), ()


def record(state: State, event: Finish | Settle) -> Result:
    return State(state.phase, state.doubt, False, state.approved, event.outcome), ()


class Chart(StateChart[Any]):
    waiting = Place(value=Phase.WAITING, initial=True)
    marked = Place(value=Phase.MARKED)
    running = Place(value=Phase.RUNNING)
    asking = Place(value=Phase.ASKING)
    done = Place(value=Phase.DONE, final=True)

    mark = waiting.to(marked, cond=may_attempt)
    withdraw = marked.to(waiting)
    begin = marked.to(running, on=spend_clearance)
    finish = running.to(done, cond=is_a_body_outcome, on=record)
    abort = waiting.from_(marked, running, on=cast_doubt)
    ask = running.to(asking, cond=comes_from_the_body) | waiting.to(
        asking, unless=comes_from_the_body
    )
    answer = asking.to(waiting, on=clear)
    settle = done.from_(waiting, asking, cond=is_truthful, on=record)


class Policy(NamedTuple):
    """What the engine knows about a waiting call and its tool."""

    valid: bool = True  # the tool exists, and the arguments fit it
    repeatable: bool = False  # idempotent, read-only, or a sub-agent
    needs_approval: bool = False
    expired: bool = False  # its approval is past its time
    gated: bool = False  # plan mode forbids the tool
    repeats_unknown: bool = False  # an equal call ended with an unknown outcome
    ask_on_unknown: bool = False


def judge(state: State, policy: Policy) -> Mark | Ask | Settle:
    """The next event for a waiting call."""
    if not policy.valid:
        return _without_running(state, Outcome.FAILED)
    if policy.gated or (policy.expired and not state.doubt):
        return _without_running(state, Outcome.DENIED)
    if state.doubt and not (policy.repeatable or state.cleared):
        return Ask(QuestionKind.UNKNOWN) if policy.ask_on_unknown else Settle(Outcome.UNKNOWN)
    if not state.approved:
        if policy.repeats_unknown and not policy.repeatable:
            return Ask(QuestionKind.REPEAT)
        if policy.needs_approval:
            return Ask(QuestionKind.APPROVAL)
    return Mark(policy.repeatable)


def close(state: State) -> Settle:
    """The truthful result for an open call that will never be run (H4)."""
    return _without_running(state, Outcome.NOT_RUN)


def refuse(state: State) -> Settle:
    """The result when a person says no, or an approval expires."""
    return _without_running(state, Outcome.DENIED)


def _without_running(state: State, outcome: Outcome) -> Settle:
    return Settle(Outcome.UNKNOWN if state.doubt else outcome)


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {
        "phase": state.phase.value,
        "doubt": state.doubt,
        "cleared": state.cleared,
        "approved": state.approved,
        "outcome": state.outcome.value if state.phase is Phase.DONE else None,
    }


def no_outcome_until_done(state: State) -> bool:
    """An open call has no outcome yet."""
    return state.phase is Phase.DONE or state.outcome is Outcome.NOT_RUN


def clearance_is_spent(state: State) -> bool:
    """A clearance does not outlast the start of the attempt that it allowed."""
    return not (state.cleared and state.phase in (Phase.RUNNING, Phase.DONE))


def runs_only_when_marked(before: State, event: Any, after: State, effects: Any) -> bool:
    """A body begins only from a mark."""
    return after.phase is not Phase.RUNNING or before.phase is Phase.MARKED


def results_are_final(before: State, event: Any, after: State, effects: Any) -> bool:
    """A call with a result takes no further step."""
    return before.phase is not Phase.DONE


def doubt_is_kept(before: State, event: Any, after: State, effects: Any) -> bool:
    """Doubt comes from a cut attempt, and never goes."""
    return after.doubt == (before.doubt or isinstance(event, Abort))


def doubt_blocks_reruns(before: State, event: Any, after: State, effects: Any) -> bool:
    """A call in doubt is marked again only if it is repeatable or a person cleared it."""
    if after.phase is not Phase.MARKED or not before.doubt:
        return True
    return isinstance(event, Mark) and (event.repeatable or before.cleared)


def only_people_allow(before: State, event: Any, after: State, effects: Any) -> bool:
    """An answer clears a call until its attempt or its end. A tool's question approves nothing."""
    answered = isinstance(event, Answer)
    approves = answered and event.kind is not QuestionKind.ASK
    kept = before.cleared and isinstance(event, Mark | Withdraw | Ask)
    return after.approved == (before.approved or approves) and after.cleared == (answered or kept)


def results_tell_the_truth(before: State, event: Any, after: State, effects: Any) -> bool:
    """A result is the one given. A call in doubt is unknown unless it ran or a person says more."""
    if not isinstance(event, Finish | Settle):
        return after.outcome is before.outcome
    if after.outcome is not event.outcome:
        return False
    if before.phase is Phase.RUNNING:
        return after.outcome in (Outcome.OK, Outcome.FAILED, Outcome.UNKNOWN)
    vouched = isinstance(event, Settle) and event.by_person and after.outcome is Outcome.OK
    return vouched or (after.outcome is Outcome.UNKNOWN) == before.doubt


def phase_follows_the_event(before: State, event: Any, after: State, effects: Any) -> bool:
    """A call waits again after a withdrawal, a cut or an answer. No step has an effect."""
    return (
        (after.phase is Phase.WAITING) == isinstance(event, Withdraw | Abort | Answer)
        and (after.phase is Phase.MARKED) == isinstance(event, Mark)
        and (after.phase is Phase.RUNNING) == isinstance(event, Begin)
        and (after.phase is Phase.ASKING) == isinstance(event, Ask)
        and not effects
    )


def takes_what_is_safe(state: State, event: Any) -> bool:
    """A call takes each event that fits its phase, repeats nothing unasked and hides nothing."""
    if state.phase is Phase.MARKED:
        return isinstance(event, Begin | Withdraw | Abort)
    if state.phase is Phase.RUNNING:
        if isinstance(event, Finish):
            return event.outcome in (Outcome.OK, Outcome.FAILED, Outcome.UNKNOWN)
        return event.kind is QuestionKind.ASK if isinstance(event, Ask) else type(event) is Abort
    if state.phase is Phase.DONE:
        return False
    if isinstance(event, Settle):
        vouched = event.by_person and event.outcome is Outcome.OK
        return vouched or (event.outcome is Outcome.UNKNOWN) == state.doubt
    if state.phase is Phase.ASKING:
        return isinstance(event, Answer)
    if isinstance(event, Mark):
        return not _is_blocked(state, event.repeatable)
    return isinstance(event, Ask) and event.kind is not QuestionKind.ASK


def _is_blocked(state: State, repeatable: bool) -> bool:
    return state.doubt and not repeatable and not state.cleared


def runs_unless_there_is_a_reason(state: State) -> bool:
    """A waiting call is marked unless something stands in its way. The first obstacle decides."""
    policies = (Policy(*flags) for flags in product((False, True), repeat=len(Policy._fields)))
    return state.phase is not Phase.WAITING or all(
        judge(state, policy) == _due(state, policy) for policy in policies
    )


def _due(state: State, policy: Policy) -> Mark | Ask | Settle:
    unknown, unapproved = Settle(Outcome.UNKNOWN), not state.approved
    blocked = _is_blocked(state, policy.repeatable)
    obstacles = (
        (not policy.valid, unknown if state.doubt else Settle(Outcome.FAILED)),
        (policy.gated, unknown if state.doubt else Settle(Outcome.DENIED)),
        (policy.expired and not state.doubt, Settle(Outcome.DENIED)),
        (blocked, Ask(QuestionKind.UNKNOWN) if policy.ask_on_unknown else unknown),
        (unapproved and policy.repeats_unknown and not policy.repeatable, Ask(QuestionKind.REPEAT)),
        (unapproved and policy.needs_approval, Ask(QuestionKind.APPROVAL)),
    )
    return next((event for stands, event in obstacles if stands), Mark(policy.repeatable))


def closes_truthfully(state: State) -> bool:
    """A call that is closed has not run, and one that is refused is denied, unless in doubt."""
    if state.doubt:
        return close(state) == refuse(state) == Settle(Outcome.UNKNOWN)
    return close(state) == Settle(Outcome.NOT_RUN) and refuse(state) == Settle(Outcome.DENIED)


def reports_its_state(state: State) -> bool:
    """The report has each field as it is, but no outcome until the call is done."""
    hidden = {} if state.phase is Phase.DONE else {"outcome": None}
    return observe(state) == state._asdict() | hidden


MACHINE = Machine(
    "call",
    Chart,
    State(),
    (Mark, Withdraw, Begin, Finish, Abort, Ask, Answer, Settle),
    (
        Invariant("H4", no_outcome_until_done),
        Invariant("A3", clearance_is_spent),
        StepInvariant("H2", runs_only_when_marked),
        StepInvariant("H3", results_are_final),
        StepInvariant("H3", doubt_is_kept),
        StepInvariant("H3", doubt_blocks_reruns),
        StepInvariant("A3", only_people_allow),
        StepInvariant("H4", results_tell_the_truth),
        StepInvariant("H2", phase_follows_the_event),
        Legality("H3", takes_what_is_safe),
        Observation("H3", runs_unless_there_is_a_reason),
        Observation("H4", closes_truthfully),
        Observation("H4", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
cached_step = cached(step)
