"""The engine with calls that wait for their turn, pass their timeouts, and abandon threads."""

from typing import Any

from safepoint._engine import bodies, calls, children, engine, scheduling
from safepoint._engine.activation import Activation, Agent
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import TIMEOUT_SECONDS, Scenario, reply, role, use
from safepoint._verify.variants import Variants

_TIMED, _PAY = use("timed", order=7), use("pay", order=7)

SCENARIOS = [
    Scenario(role(reply("pay", "pay", "pay"), max_parallel=2), [e.AFTER_MODEL, e.Crashes()]),
    Scenario(
        role(reply("pay", "nothing", "pay"), max_parallel=1), [e.IMMEDIATE, e.CUT, e.WriteFails()]
    ),
    Scenario(role(reply("approved", "alone", "look")), [e.AFTER_MODEL, e.Crashes()]),
    Scenario(
        role(reply("clerk", "pay", "pay"), children={"clerk": role()}, max_parallel=1),
        [e.AFTER_MODEL],
    ),
    Scenario(role(reply("alone", "clerk"), children={"clerk": role()}), [e.AFTER_MODEL]),
    Scenario(role(reply(_TIMED), reply(_TIMED)), [e.IMMEDIATE, e.CUT, e.Crashes()], refuses=False),
    Scenario(role(reply("timed_look", "timed"), asks_on_unknown=True), budget=0, refuses=False),
    Scenario(role(reply("threaded", "alone"), reply("alone", "look")), budget=0),
    Scenario(
        role(
            reply("clerk"),
            reply(_PAY),
            children={"clerk": role([reply(_PAY), reply("approved")])},
            child_timeout=TIMEOUT_SECONDS,
        ),
        [e.IMMEDIATE],
        refuses=False,
    ),
]

variants = Variants()


@variants.add(scheduling.due, breaks=claims.turns.marked_only_in_its_turn, fix="E1")
def all_calls_are_marked_at_once(real: Any, agent: Agent) -> Any:
    return scheduling.waiting(agent)


@variants.add(scheduling.last_in_reach, breaks=claims.turns.marked_only_in_its_turn)
def calls_overtake_a_sequential_one(real: Any, agent: Agent) -> Any:
    return len(agent.conversation.calls)


@variants.add(engine.is_free, breaks=claims.turns.free_slot_is_taken)
def calls_run_in_waves(real: Any, run: Activation, agent: Agent) -> Any:
    return not agent.bodies and real(run, agent)


@variants.add(scheduling.is_stopped, breaks=claims.turns.after_model_stops_those_that_waited)
def after_model_waits_for_the_whole_batch(real: Any, agent: Agent, slot: int) -> Any:
    return False


@variants.add(bodies.cannot_tell, breaks=claims.turns.timeout_is_no_failure, fix="E2")
def timeout_is_taken_for_a_failure(real: Any, *facts: Any) -> Any:
    bodies.fail(*facts)


@variants.add(bodies.record_end, breaks=claims.calls.results_tell_the_truth)
def late_result_is_thrown_away(
    real: Any, run: Activation, agent: Agent, call: Any, ended: Any
) -> Any:
    is_late = agent.bodies[call.index] == "timed_out"
    real(run, agent, call, ended._replace(text=None) if is_late else ended)


@variants.add(calls.run_marked, breaks=claims.turns.each_attempt_has_the_whole_time)
def timeout_runs_from_the_offer(real: Any, run: Activation, agent: Agent) -> Any:
    real(run, agent)
    for slot in agent.bodies:
        tool = agent.rules.tools[agent.conversation.calls[slot].request.name]
        if tool.timeout is not None:
            bodies.set_timeout(run, agent, slot, tool.timeout)


@variants.add(bodies.time_out, breaks=claims.turns.timeout_ends_the_call)
def timeout_aborts_nothing(real: Any, run: Activation, agent: Agent, slot: int) -> Any:
    return None


@variants.add(children.time_out, breaks=claims.turns.timeout_ends_the_call)
def sub_agent_has_no_timeout(real: Any, run: Activation, parent: Agent, call: Any) -> Any:
    return None


@variants.add(calls.on_threads, breaks=claims.turns.nothing_runs_alone_beside_a_thread)
def abandoned_thread_is_forgotten(real: Any, run: Activation, counted: Any) -> Any:
    real(run, counted._replace(living=0))


SUBJECT = composition("turns", "calls that take turns, and timeouts", SCENARIOS, variants)
