"""The bounds and known-bad variants of the call machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import call
from safepoint.machines.call import Outcome, Phase, QuestionKind, State


def bounds(deep: bool) -> Bounds:
    events = [
        *every(call.Mark, FLAG),
        call.Withdraw(),
        call.Begin(),
        *every(call.Finish, Outcome),
        call.Abort(),
        *every(call.Ask, QuestionKind),
        *every(call.Answer, QuestionKind),
        *every(call.Settle, Outcome, FLAG),
    ]
    return Bounds("none: the machine is finite", events)


variants = Variants()


@variants.add(call.cast_doubt, breaks=call.no_outcome_until_done)
def cut_attempt_has_an_outcome(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(outcome=Outcome.UNKNOWN), event)


@variants.add(call.spend_clearance, breaks=call.clearance_is_spent)
def clearance_lasts(real: Any, state: State, event: Any) -> Any:
    return state, ()


@variants.add(call.step, breaks=call.runs_only_when_marked)
def begins_unmarked(real: Any, state: State, event: Any) -> Any:
    skips = state.phase is Phase.WAITING and isinstance(event, call.Begin)
    return real(state._replace(phase=Phase.MARKED) if skips else state, event)


@variants.add(call.step, breaks=call.results_are_final)
def finished_call_runs_again(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(phase=Phase.WAITING) if state.phase is Phase.DONE else state, event)


@variants.add(call.cast_doubt, breaks=call.doubt_is_kept)
def cut_attempt_is_forgotten(real: Any, state: State, event: Any) -> Any:
    return state, ()


@variants.add(call.may_attempt, breaks=call.doubt_blocks_reruns)
def old_approval_allows_a_rerun(real: Any, state: State, event: Any) -> Any:
    return real(state, event) or state.approved


@variants.add(call.clear, breaks=call.only_people_allow)
def any_answer_approves(real: Any, state: State, event: Any) -> Any:
    return real(state, call.Answer(QuestionKind.APPROVAL))


@variants.add(call.is_truthful, breaks=call.results_tell_the_truth)
def doubt_is_closed_as_not_run(real: Any, state: State, event: Any) -> Any:
    return real(state, event) or event.outcome is Outcome.NOT_RUN


@variants.add(call.is_truthful, breaks=call.results_tell_the_truth)
def runner_settles_a_doubt_as_ok(real: Any, state: State, event: call.Settle) -> Any:
    return real(state, event._replace(by_person=True))


@variants.add(call.step, breaks=call.phase_follows_the_event)
def withdrawn_mark_stays(real: Any, state: State, event: Any) -> Any:
    stepped = real(state, event)
    return (state, ()) if isinstance(event, call.Withdraw) else stepped


@variants.add(call.may_attempt, breaks=call.takes_what_is_safe)
def cleared_call_stays_blocked(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(cleared=False), event)


@variants.add(call.judge, breaks=call.runs_unless_there_is_a_reason)
def approval_lifts_plan_mode(real: Any, state: State, policy: call.Policy) -> Any:
    return real(state, policy._replace(gated=policy.gated and not state.approved))


@variants.add(call.close, breaks=call.closes_truthfully)
def closed_call_counts_as_denied(real: Any, state: State) -> Any:
    return call.refuse(state)


@variants.add(call.observe, breaks=call.reports_its_state)
def open_call_is_reported_as_not_run(real: Any, state: State) -> Any:
    return real(state) | {"outcome": state.outcome.value}


SUBJECT = MachineSubject(call.MACHINE, call.observe, bounds, variants)
