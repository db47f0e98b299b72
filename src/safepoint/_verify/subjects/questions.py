"""The runner with tools that ask, need approval, or have an outcome that a person must settle."""

from itertools import combinations_with_replacement
from typing import Any

from safepoint._verify.explorer import Model
from safepoint._verify.runner import claims, model
from safepoint._verify.runner import state as s
from safepoint._verify.subject import Composition
from safepoint._verify.variants import Variants
from safepoint.machines import _old_turn as turn
from safepoint.machines import call
from safepoint.machines._old_turn import Act, Cause
from safepoint.machines.call import Policy


def build(deep: bool) -> Model:
    guarded, unsure = Policy(needs_approval=True), Policy(ask_on_unknown=True)
    others = [
        Policy(needs_approval=True, repeatable=True),
        Policy(needs_approval=True, ask_on_unknown=True),
        Policy(repeats_unknown=True),
        Policy(repeats_unknown=True, repeatable=True),
        Policy(gated=True),
    ]
    pairs = combinations_with_replacement([guarded, unsure, *others], 2)
    scenario = model.Scenario(
        "questions, approvals, expiry and unknown outcomes; cancels, crashes, prompts",
        disturbances=3 if deep else 2,
        kinds=[
            model.IMMEDIATE,
            model.AFTER_TOOLS,
            s.Crash,
            s.ToolAsks,
            s.ApprovalExpires,
            s.Prompt,
        ],
        replies=list(pairs) if deep else [(guarded, unsure), *((other,) for other in others)],
    )
    return model.RunnerModel("questions", scenario)


variants = Variants()


@variants.add(call.judge, breaks=claims.runs_only_if_allowed)
def repeat_of_an_unknown_call_runs_unasked(real: Any, state: call.State, policy: Policy) -> Any:
    return real(state, policy._replace(repeats_unknown=False))


@variants.add(call.may_attempt, breaks=claims.resumes_complete_the_run)
def cleared_call_is_still_refused(real: Any, state: call.State, event: Any) -> Any:
    return real(state._replace(cleared=False), event)


@variants.add(turn.advance, breaks=claims.siblings_finish_first)
def question_suspends_at_once(real: Any, state: turn.State, world: s.World) -> Any:
    return (state, Act.STOP) if world.asking else real(state, world)


@variants.add(turn.cause, breaks=claims.cancel_absorbs_questions)
def question_outranks_a_cancel(real: Any, state: turn.State, world: s.World, is_root: bool) -> Any:
    return Cause.QUESTION if world.asking else real(state, world, is_root)


SUBJECT = Composition("questions", build, variants)
