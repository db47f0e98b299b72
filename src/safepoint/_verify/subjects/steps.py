"""The engine with resumable tools whose steps return, raise, are cut off and are repeated."""

from dataclasses import replace
from typing import Any

from safepoint._engine import bodies, calls, resumables, steps
from safepoint._engine.activation import Activation, Agent, Body
from safepoint._engine.rules import ToolRules
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import Scenario, reply, role, use
from safepoint._verify.variants import Variants

_ORDER, _SHAKY, _TIMED = (use(tool, order=7) for tool in ("order", "shaky_order", "timed_order"))
_SAFE = use("safe_order", order=7)
_ONCE = role(reply(_ORDER))

SCENARIOS = [
    Scenario(role(reply(_ORDER), reply(_ORDER)), [e.Crashes(), e.IMMEDIATE, e.CUT], refuses=False),
    Scenario(_ONCE, e.FAILED_WRITES),
    Scenario(role(reply("restock")), [e.IMMEDIATE], 2, deepens=False),
    Scenario(role(reply(_SHAKY), reply(_SHAKY)), budget=0),
    Scenario(role(reply(_SAFE), reply(_SAFE)), budget=0),
    Scenario(role(reply(_SHAKY), asks_on_unknown=True), [e.Crashes()], refuses=False),
    Scenario(role(reply(_TIMED), reply(_TIMED)), budget=0, races=True, refuses=False),
    Scenario(
        role(reply(use("invoice", order=7))),
        [e.ResumesOtherwise("with nothing resumable"), e.Prompts()],
        variants={
            "with nothing resumable": replace(
                _ONCE.rules, tools={**_ONCE.rules.tools, "invoice": ToolRules()}
            )
        },
    ),
]

variants = Variants()


def _without_saving(real: Any, run: Activation, agent: Agent) -> None:
    for group in filter(None, (run.queued, run.sent)):
        group.keys.clear()
    unsaved = run.queued.agents
    run.queued.agents = {}
    real(run, agent)
    run.queued.agents |= unsaved


@variants.add(steps.attend, breaks=claims.steps.step_is_marked_first)
def step_runs_before_its_mark_is_saved(real: Any, run: Activation, agent: Agent) -> Any:
    _without_saving(real, run, agent)


@variants.add(steps.attend, breaks=claims.steps.step_gives_what_is_saved)
def step_is_answered_before_its_save(real: Any, run: Activation, agent: Agent) -> Any:
    if agent.steps:
        real(run, agent)
    else:
        _without_saving(real, run, agent)


@variants.add(steps.on_step, breaks=claims.steps.step_acts_at_most_once)
def cut_step_runs_again(real: Any, run: Activation, asked: Any) -> Any:
    real(run, asked._replace(repeatable=True))


@variants.add(resumables.allow_again, breaks=claims.steps.step_acts_at_most_once)
def repeat_runs_every_step(real: Any, state: Any, key: str) -> Any:
    state.steps.pop(key, None)


@variants.add(resumables.allow_again, breaks=claims.steps.step_gives_what_is_saved)
def repeat_runs_no_step(real: Any, state: Any, key: str) -> Any:
    return None


@variants.add(
    resumables.has_broken_off, breaks=claims.calls.call_that_broke_off_is_repeated_by_a_person
)
def idempotent_repeat_replays_its_failure(real: Any, *facts: Any) -> Any:
    return False


@variants.add(steps.may_go_on, breaks=claims.steps.no_step_begins_after_a_stop)
def aborted_body_takes_steps(real: Any, agent: Agent, slot: int) -> Any:
    return not agent.failed


@variants.add(steps.close, breaks=claims.steps.step_that_never_began_is_withdrawn)
def offered_step_is_put_in_doubt(real: Any, run: Activation, agent: Agent, slot: int) -> Any:
    agent.steps = dict.fromkeys(agent.steps, Body.RUNNING)
    real(run, agent, slot)


@variants.add(bodies.cannot_tell, breaks=claims.steps.call_with_steps_is_ok_or_unknown)
def call_that_broke_off_has_failed(real: Any, *facts: Any) -> Any:
    bodies.fail(*facts)


@variants.add(calls.policy_for, breaks=claims.calls.safe_calls_are_not_given_up)
def cut_resumable_call_is_given_up(real: Any, *facts: Any, **named: Any) -> Any:
    return real(*facts, **named)._replace(repeatable=False)


SUBJECT = composition("steps", "resumable calls and their steps", SCENARIOS, variants)
