"""The engine with sub-agents that race under their parent's cap on model calls."""

from typing import Any

from safepoint._engine import (
    acts,
    ending,
    engine,
    hooks,
    inputs,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
)
from safepoint._engine.acts import Act
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    Scenario,
    reply,
    role,
)
from safepoint._verify.explorer import LEGALITY
from safepoint._verify.variants import Variants
from safepoint.machines import latch

_FREE, _CAPPED = role(reply("look")), role(reply("look"), cap=1)

SCENARIOS = [
    Scenario(
        role(reply("free", "capped"), children={"free": _FREE, "capped": _CAPPED}, cap=3), budget=0
    ),
    Scenario(role(reply("free", "free"), children={"free": role()}, cap=2), [e.PAUSE], races=True),
    Scenario(
        role(reply("limited"), children={"limited": role(reply("look"), max_rounds=1)}), budget=0
    ),
    Scenario(
        role(reply("look"), cap=2, hooks_may_wait=True),
        [e.IMMEDIATE, e.CUT, e.FOLLOW_UP, e.WriteFails()],
    ),
    # A child's own hook stops it and its sub-agent, and the root goes on.
    Scenario(
        role(
            reply("capped", "pay"),
            children={"capped": role(reply("free"), children={"free": _FREE}, cap=2)},
        ),
        [e.HookRaises()],
    ),
]

variants = Variants()


@variants.add(hooks.acquire, breaks=claims.tree.cap_is_never_passed)
def siblings_poll_at_once(real: Any, run: Activation, agent: Agent) -> Any:
    return True


@variants.add(acts.is_stopped_by_a_hook, breaks=LEGALITY)
def only_its_own_hooks_hold_an_agent(real: Any, run: Activation, agent: Agent) -> Any:
    return latch.is_latched(agent.latch)


@variants.add(hooks.on_votes, breaks=claims.tree.vote_binds_the_whole_subtree)
def ancestors_vote_is_ignored(real: Any, run: Activation, voted: Any) -> Any:
    real(run, voted._replace(votes=[vote for vote in voted.votes if vote.owner == voted.agent]))


@variants.add(hooks.tell_latches, breaks=claims.tree.cap_is_never_passed)
def ancestors_do_not_count_a_childs_calls(
    real: Any, run: Activation, agent: Agent, event: Any
) -> Any:
    if agent.rules.has_hooks:
        agent.latch = latch.step(agent.latch, event)[0]


@variants.add(hooks.release, breaks=claims.tree.hooks_see_every_call)
def one_poll_serves_every_call(real: Any, run: Activation, agent: Agent) -> Any:
    polled = agent.polled
    real(run, agent)
    agent.polled = polled


@variants.add(acts.poll, breaks=claims.writes.slow_hooks_risk_nothing)
def slow_hook_runs_before_the_save(real: Any, run: Activation, agent: Agent) -> Any:
    return Act.POLL_HOOKS


@variants.add(engine.HANDLERS[inputs.Failed], breaks=claims.ends.lets_go_with_nothing_under_way)
def hooks_error_lets_go_at_once(real: Any, run: Activation, failed: Any) -> Any:
    real(run, failed)
    ending.release(run)


@variants.add(engine.HANDLERS[inputs.Failed], breaks=claims.ends.error_reaches_as_far_as_it_should)
def hooks_error_is_swallowed(real: Any, run: Activation, failed: Any) -> Any:
    return None


SUBJECT = composition(
    "hooks", "parallel sub-agents under their own and the root's hooks", SCENARIOS, variants
)
