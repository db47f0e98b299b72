"""What must hold of a runner. Claims are judged by what really happened, not by `turn`'s flags."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from safepoint._verify.explorer import Progress, Property
from safepoint._verify.runner import state as s
from safepoint._verify.runner.state import Activation, Child, Kind, Place, Run, Said
from safepoint.machines import call, tree
from safepoint.machines._chart import Invariant, StepInvariant
from safepoint.machines._old_turn import Act, Cause
from safepoint.machines.call import Outcome, Phase

WAITS = (Act.JOIN_CHILDREN, Act.STOP_CHILDREN, Act.HURRY_CHILDREN)
ALL: list[Property] = []

_Claim = Callable[[Run, Activation, Any, Run, Any], bool]
_OTHERS_WORK = (s.ModelAnswers, s.ToolReturns, s.ChildEnds, s.ChildReachesSafePoint)


def _always(rule: str) -> Callable[[Callable[[Run], bool]], Callable[[Run], bool]]:
    def declare(holds: Callable[[Run], bool]) -> Callable[[Run], bool]:
        ALL.append(Invariant(rule, holds))
        return holds

    return declare


def _upon(rule: str, *events: Act | type) -> Callable[[_Claim], _Claim]:
    """Declare a claim about these events of an activation. A launch counts if a body begins."""
    concerns = frozenset(events)

    def declare(claim: _Claim) -> _Claim:
        @wraps(claim)
        def holds(before: Run, event: Any, after: Run, effects: Any) -> bool:
            kind = type(event)
            if (event if kind is Act else kind) not in concerns or before.now is None:
                return True
            if kind is s.Launch and not isinstance(effects[0], call.Begin):
                return True
            return claim(before, before.now, event, after, effects)

        ALL.append(StepInvariant(rule, holds))
        return claim

    return declare


def _phases(run: Run) -> set[Phase]:
    return {one.phase for one in run.live.calls} - {Phase.DONE}


def _is_at_its_safe_point(now: Activation) -> bool:
    asked = now.control.asked
    return (asked.after_model and now.place in (Place.AFTER_MODEL, Place.BOUNDARY)) or (
        asked.after_tools and now.place in (Place.AFTER_TOOLS, Place.BOUNDARY)
    )


def _has_work(run: Run) -> bool:
    replied = run.live.last in (Said.ANSWER, Said.NOTHING)
    return not replied or run.live.loop_rounds > 0 or bool(s.waiting(run, *Kind))


# History and tools


@_upon("H1", Act.CALL_MODEL)
def each_call_has_its_result(run: Run, now: Activation, *_: Any) -> bool:
    """In a model request every call has a result, and the history is saved."""
    return run.saved and not _phases(run)


@_upon("H5", Act.CALL_MODEL)
def request_ends_on_input(run: Run, now: Activation, *_: Any) -> bool:
    """No request ends on an assistant's message, whole or partial."""
    return run.live.last in (Said.PROMPT, Said.CALLS)


@_upon("H2", s.Launch)
def mark_is_saved_first(run: Run, now: Activation, event: Any, *_: Any) -> bool:
    """A body begins only when the disk says that it has started."""
    return bool(run.disk.calls) and run.disk.calls[event.call].phase is Phase.MARKED


@_always("H3")
def at_most_once(run: Run) -> bool:
    """A tool that is not repeatable acts once, and once more for each rerun a person allows."""
    return all(one.attempts <= 1 + one.reruns or one.policy.repeatable for one in run.truths)


@_upon("H3", Act.JUDGE)
def safe_calls_run(run: Run, now: Activation, event: Any, after: Run, _: Any) -> bool:
    """A call that nothing forbids runs if it never started, and again if it is repeatable."""
    return all(
        new.phase is Phase.MARKED
        for old, new, truth in zip(run.live.calls, after.live.calls, run.truths, strict=True)
        if old.phase is Phase.WAITING
        and truth.policy._replace(repeatable=False, ask_on_unknown=False) == call.Policy()
        and (truth.policy.repeatable or not old.doubt)
    )


@_always("H4")
def results_are_truthful(run: Run) -> bool:
    """A call whose body may have acted is never reported as denied or not run."""
    return not any(
        truth.attempts
        and one.phase is Phase.DONE
        and one.outcome in (Outcome.DENIED, Outcome.NOT_RUN)
        for one, truth in zip(run.live.calls, run.truths, strict=False)
    )


@_always("K1")
def journal_folds_to_the_state(run: Run) -> bool:
    """Folding the records gives what is in memory, but that a running call is still marked."""
    live, folded = run.live, run.journal
    phases = [one.phase for one in live.calls]
    counts = (len(phases) - phases.count(Phase.DONE), phases.count(Phase.WAITING))
    return (
        live.turn[:3] == folded.turn[:3] == (live.turn.tail, *counts)
        and live.turn.marked == phases.count(Phase.MARKED)
        and (Phase.RUNNING in phases or live.calls == folded.calls)
    )


@_upon("H9", Act.CALL_MODEL, Act.START_CHILDREN, s.Launch)
def nothing_starts_after_a_failure(run: Run, now: Activation, *_: Any) -> bool:
    """After a failed save or a model's error, nothing more starts."""
    return not now.failed


# Cancelling


@_upon("C11", Act.CALL_MODEL, Act.START_CHILDREN, s.Launch)
def nothing_starts_after_the_interrupt(run: Run, now: Activation, *_: Any) -> bool:
    """No model call, tool or child starts after the interrupt."""
    return not tree.is_interrupted(now.control)


@_upon("C9", Act.CALL_MODEL, Act.RUN)
def stops_at_its_safe_point(run: Run, now: Activation, *_: Any) -> bool:
    """No work starts from a safe point that a request has named."""
    return not _is_at_its_safe_point(now)


@_upon("C9", Act.STOP)
def stops_only_with_cause(run: Run, now: Activation, *_: Any) -> bool:
    """A stop needs a reason. The start is no safe point, and a last answer completes the run."""
    if now.failed or s.is_asking(run) or (run.child is Child.STOPPED and now.place is Place.START):
        return True
    if not _has_work(run):
        return now.place is Place.START and run.child is Child.DORMANT
    return (
        tree.is_interrupted(now.control)
        or _is_at_its_safe_point(now)
        or (run.live.turn.cut and s.is_cancelling(now))
        or (not _phases(run) and (now.latched or run.live.turn.rounds >= run.setup.max_rounds))
    )


@_upon("C10", Act.STOP)
def cancel_absorbs_questions(
    run: Run, now: Activation, event: Any, after: Run, causes: Any
) -> bool:
    """A cancelling run does not suspend for a question or a hook, and keeps the question."""
    suspends = causes[0] in (Cause.QUESTION, Cause.HOOK, Cause.MAX_ROUNDS)
    return not (s.is_cancelling(now) and suspends) and s.is_asking(after) == s.is_asking(run)


@_upon("C13", Act.STOP)
def first_cause_wins(run: Run, now: Activation, event: Any, after: Run, causes: Any) -> bool:
    """The end is the first of: error, cancel, pause, question, hook, the limit on rounds."""
    present = {
        Cause.ERROR: now.failed,
        Cause.CANCEL: now.cancel_asked,
        Cause.PAUSE: s.is_cancelling(now),
        Cause.QUESTION: s.is_asking(run),
        Cause.HOOK: now.latched,
        Cause.MAX_ROUNDS: run.live.turn.rounds >= run.setup.max_rounds,
    }
    return causes[0] is next((cause for cause in present if present[cause]), None)


@_upon("C12", Act.STOP, Act.COMPLETE)
def ends_with_nothing_under_way(run: Run, now: Activation, *_: Any) -> bool:
    """At the end no child is live, and each mark whose body never ran has been withdrawn."""
    return run.child not in s.LIVE and not _phases(run) & {Phase.MARKED, Phase.RUNNING}


@_upon("T1", Act.STOP_CHILDREN, Act.HURRY_CHILDREN)
def children_get_their_due(run: Run, now: Activation, event: Any, *_: Any) -> bool:
    """Background children reach their safe points, but for completion or a plain request."""
    if not (run.saved or now.failed):
        return False
    is_plain = s.is_cancelling(now) and not now.control.asked.recursive
    completes = not (_has_work(run) or now.failed or now.place is Place.START)
    return (event is Act.HURRY_CHILDREN) == (is_plain or completes)


# Questions


@_upon("A1", Act.STOP)
def siblings_finish_first(run: Run, now: Activation, event: Any, after: Run, causes: Any) -> bool:
    """A run suspends for a question only when each of its open calls waits for a person."""
    return causes[0] is not Cause.QUESTION or _phases(run) <= {Phase.ASKING}


@_upon("A3", s.Launch)
def runs_only_if_allowed(run: Run, now: Activation, event: Any, *_: Any) -> bool:
    """No call runs that is malformed, gated, or without an approval that it needs."""
    truth = run.truths[event.call]
    policy = truth.policy
    needs_a_yes = policy.needs_approval or (policy.repeats_unknown and not policy.repeatable)
    too_late = policy.expired and not run.live.calls[event.call].doubt
    return policy.valid and not (policy.gated or too_late) and (truth.approved or not needs_a_yes)


# Messages


@_upon("Q1", s.WriteLands)
def delivered_once_in_order(run: Run, now: Activation, event: Any, after: Run, _: Any) -> bool:
    """A message enters the history once, and never before an earlier one of its queue."""
    for queue in ((Kind.STEER, Kind.CUT), (Kind.FOLLOW_UP,)):
        first = min(s.waiting(after, *queue), default=len(after.letters))
        for position, letter in enumerate(after.letters):
            if letter.kind in queue and letter.copies > (position < first):
                return False
    return True


@_upon("Q2", Act.CALL_MODEL)
def steering_comes_first(run: Run, now: Activation, *_: Any) -> bool:
    """Steering is delivered before the next model call, unless a cancel wins over a cut."""
    if s.waiting(run, Kind.CUT):
        return s.is_cancelling(now)
    return not s.waiting(run, Kind.STEER) or (run.setup.steers_singly and now.steered)


@_upon("Q2", Act.CLOSE, s.RoundIsCut)
def cancel_wins_over_a_cut(run: Run, now: Activation, *_: Any) -> bool:
    """A round is cut only for a message that asks for it, and not while a cancel is pending."""
    return not s.is_cancelling(now) and any(letter.kind is Kind.CUT for letter in run.letters)


@_upon("Q3", Act.DELIVER_FOLLOW_UPS)
def follow_ups_come_last(run: Run, now: Activation, *_: Any) -> bool:
    """A follow-up is delivered only when the run would otherwise complete."""
    others = run._replace(letters=tuple(x for x in run.letters if x.kind is not Kind.FOLLOW_UP))
    return not _has_work(others)


@_upon("Q3", s.WriteLands)
def queues_drain_as_set(run: Run, now: Activation, event: Any, after: Run, _: Any) -> bool:
    """A queue drains at once or singly, as it is set to. A cut takes those before it along."""
    if now.doing is Act.COMPLETE:
        return True
    steers = now.doing is Act.DELIVER_STEERING
    kinds = (Kind.STEER, Kind.CUT) if steers else (Kind.FOLLOW_UP,)
    queue, left = s.waiting(run, *kinds), s.waiting(after, *kinds)
    if steers and not run.setup.steers_singly:
        return not left
    last = max(s.waiting(run, Kind.CUT) * steers + queue[:1], default=0)
    return left == [position for position in queue if position > last]


@_upon("Q4", s.WriteLands)
def completes_with_nothing_left(run: Run, now: Activation, event: Any, after: Run, _: Any) -> bool:
    """A run completes only with an empty inbox, no open question and no reply owed."""
    return not after.completed or not (_has_work(run) or s.is_asking(run))


# Hooks and loops


@_upon("S1", Act.CALL_MODEL, Act.RUN, Act.COMPLETE)
def hooks_see_every_call(run: Run, now: Activation, event: Any, *_: Any) -> bool:
    """The hooks run after each reply and directly before each model call, and a vote holds."""
    if event is Act.CALL_MODEL:
        return not run.setup.has_hooks or (now.polled and not now.latched)
    return not now.unseen or tree.is_interrupted(now.control)


@_upon("S1", Act.POLL_HOOKS)
def slow_hooks_risk_nothing(run: Run, now: Activation, *_: Any) -> bool:
    """A reply is saved before a hook that may wait is run."""
    return run.saved or not run.setup.hooks_may_wait


@_upon("S4", Act.CALL_MODEL)
def rounds_stay_within_the_limit(run: Run, now: Activation, event: Any, after: Run, _: Any) -> bool:
    """Each model call counts, and an activation makes no more than `max_rounds`."""
    return run.live.turn.rounds + 1 == after.live.turn.rounds <= run.setup.max_rounds


@_upon("L6", Act.CALL_MODEL)
def each_round_is_charged_once(run: Run, now: Activation, *_: Any) -> bool:
    """Under a managed loop each model call has been admitted exactly once."""
    return now.charges == (run.setup.loop_rounds > 0)


@_upon("L9", Act.APPLY_COMMANDS)
def commands_apply_between_rounds(run: Run, now: Activation, *_: Any) -> bool:
    """A supervisor's commands apply between rounds, and never after the interrupt."""
    return not (_phases(run) or now.charges or tree.is_interrupted(now.control))


# Progress


def deadline_ends_the_run(run: Run) -> bool:
    """An interrupt or a deadline ends the activation, though the model and the tools stall."""
    now = run.now
    return now is not None and (now.control.asked.armed or tree.is_interrupted(now.control))


def cut_needs_no_help(run: Run) -> bool:
    """A message that asks for a cut is delivered, though the model and the tools stall."""
    now = run.now
    return now is not None and not s.is_cancelling(now) and bool(s.waiting(run, Kind.CUT))


def resumes_complete_the_run(run: Run) -> bool:
    """Once the disturbances stop and questions are answered, the run completes all its work."""
    return not run.completed or bool(s.waiting(run, *Kind))


ALL += (
    Progress("C4", deadline_ends_the_run, _OTHERS_WORK),
    Progress("Q2", cut_needs_no_help, (s.ModelAnswers, s.ToolReturns)),
    Progress("H3", resumes_complete_the_run),
)
