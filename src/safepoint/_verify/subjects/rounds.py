"""The engine with a managed loop, its host and a supervisor, and a limit on rounds."""

from typing import Any

from safepoint._engine import (
    acts,
    loop_commands,
    loops,
    replies,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
)
from safepoint._engine.acts import Act
from safepoint._engine.rules import LoopRules
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    START,
    Scenario,
    reply,
    role,
    use,
)
from safepoint._verify.explorer import LEGALITY
from safepoint._verify.variants import Variants
from safepoint.machines import loop_events

_CEILINGS = LoopRules(max_iterations=2, max_total_rounds=6)
_TWO_ITERATIONS = START._replace(iterations=2)
_START_LOOP = use(
    "loop",
    action="start",
    operation_id="00000000-0000-4000-8000-000000000003",
    expected_revision=0,
    objective="Improve.",
    max_iterations=1,
    max_total_rounds=6,
)
_HOST = [e.HostAsks(what) for what in ("stop loop", "grant", "bad grant", "revoke")]

SCENARIOS = [
    Scenario(
        role(reply("pay"), loop=_CEILINGS),
        [*_HOST, e.CUT, e.AFTER_MODEL, e.Crashes(), e.Prompts(iterations=3)],
        start=_TWO_ITERATIONS,
    ),
    Scenario(
        role(loop=_CEILINGS),
        [
            e.HostAsks("grant"),
            e.Sends("control", body="stop"),
            e.Withdraws(heard_late=True),
            e.Crashes(),
        ],
        2,
        _TWO_ITERATIONS,
    ),
    Scenario(role(reply(_START_LOOP, use("loop", action="none")), loop=_CEILINGS), [e.Crashes()]),
    Scenario(role(reply("look"), max_rounds=1), [e.Crashes()], start=_TWO_ITERATIONS),
    Scenario(role(), [e.HostAsks("stop loop"), e.HostAsks("grant")]),
    Scenario(
        role(loop=_CEILINGS),
        [e.HostAsks("grant"), e.Sends("control", body="garbled")],
        2,
        _TWO_ITERATIONS,
    ),
]

variants = Variants()


@variants.add(replies.begin, breaks=claims.messages.each_round_is_charged_once)
def one_charge_serves_every_round(real: Any, run: Activation, agent: Agent) -> Any:
    real(run, agent)
    agent.charged = True


@variants.add(loops.step, breaks=LEGALITY)
def answer_does_not_reach_the_loop(real: Any, run: Activation, event: Any) -> Any:
    return None if isinstance(event, loop_events.Answer) else real(run, event)


@variants.add(acts.loop_goes_on, breaks=claims.messages.loop_runs_every_iteration)
def first_answer_completes_the_run(real: Any, run: Activation) -> Any:
    return run.root.rounds == 0 and real(run)


@variants.add(loops.apply_command, breaks=claims.messages.command_and_verdict_share_a_write)
def verdict_is_saved_after_its_letter_is_taken(real: Any, run: Activation, root: Agent) -> Any:
    real(run, root)
    assert run.queued.records.pop()["k"] == "verdict"


@variants.add(loop_commands.parse, breaks=claims.messages.garbled_command_is_refused)
def garbled_command_asks_for_the_status(real: Any, arguments: Any) -> Any:
    return real(arguments if isinstance(arguments, dict) else {"action": "status"})


@variants.add(acts.between_rounds, breaks=claims.messages.commands_apply_between_rounds)
def command_comes_after_the_charge(real: Any, run: Activation, agent: Agent) -> Any:
    return Act.APPLY_COMMAND if run.loop_commands else real(run, agent)


@variants.add(replies.begin, breaks=claims.tree.rounds_stay_within_the_limit)
def rounds_are_not_counted(real: Any, run: Activation, agent: Agent) -> Any:
    real(run, agent)
    agent.rounds = 0


SUBJECT = composition(
    "rounds", "a managed loop with a supervisor, and max_rounds", SCENARIOS, variants
)
