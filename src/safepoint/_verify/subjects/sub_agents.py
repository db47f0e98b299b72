"""The engine with nested sub-agents, under cancels of any reach, errors and crashes."""

from typing import Any

from safepoint._engine import (
    acts,
    children,
    commands,
    ending,
    recording,
    stopping,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
    Cause,
)
from safepoint._journal import records
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    Scenario,
    reply,
    role,
    use,
)
from safepoint._verify.variants import Variants
from safepoint.machines import cancel, child, tree

_CLERK = role(reply("pay"), instructions="Pay.")
_MANAGER = role(reply("clerk"), children={"clerk": _CLERK})
_ASKS_BENEATH = role(reply("careful"), children={"careful": role(reply("approved"))})
_DIRECTOR = role(reply("manager"), children={"manager": _ASKS_BENEATH})
_CHILD_DEADLINE = e.Stops(e.WITH_DEADLINE.request, e.ANY_CHILD)

SCENARIOS = [
    Scenario(
        role(reply("manager"), children={"manager": _MANAGER}),
        [
            e.IMMEDIATE,
            e.RECURSIVE,
            e.AFTER_MODEL,
            e.PAUSE,
            e.CUT,
            e.CANCEL_CHILD,
            _CHILD_DEADLINE,
            e.Crashes(),
            e.ModelFails(),
            e.WriteFails(),
        ],
    ),
    Scenario(
        role(reply("clerk", "pay", use("clerk", task=" ")), children={"clerk": role()}),
        [e.ModelFails(), e.WriteFails(), e.Prompts()],
        2,
    ),
    Scenario(
        role(reply("careful", "pay"), children={"careful": role(reply("approved"))}),
        [e.CANCEL_CHILD, e.Prompts()],
    ),
    # A question leaves three levels idle, so the top one can end while the lowest end is saved.
    Scenario(
        role(reply("director", "pay"), children={"director": _DIRECTOR}),
        [e.CANCEL_CHILD],
        2,
        refuses=False,
    ),
]

variants = Variants()


@variants.add(stopping.tears_down_children, breaks=claims.ends.interrupt_aborts_all_work_beneath)
def plain_interrupt_spares_the_children(real: Any, before: Any, after: Any) -> Any:
    return False


@variants.add(stopping.halt, breaks=claims.ends.error_closes_the_streams)
def streams_go_on_after_an_error(real: Any, run: Activation, top: Any) -> Any:
    for agent in stopping.live_subtree(run, top):
        agent.failed = True
        run.wake(agent)


@variants.add(acts.cause, breaks=claims.tree.child_ends_only_for_a_cause_of_its_own)
def ancestors_request_ends_the_child(real: Any, agent: Agent) -> Any:
    cause = real(agent)
    return Cause.CANCEL if cause is Cause.ANCESTOR else cause


@variants.add(recording.end_child, breaks=claims.tree.end_closes_all_beneath_it)
def end_leaves_its_calls_open(
    real: Any, run: Activation, ended: Any, status: Any, text: Any
) -> Any:
    recording.add(run, records.child_end(ended.number, status, text))


@variants.add(children.give_result, breaks=claims.tree.childs_end_is_its_parents_result)
def cancelled_child_succeeds(
    real: Any, run: Activation, parent: Agent, running: Any, end: Any
) -> Any:
    real(run, parent, running, end._replace(status="completed"))


@variants.add(children.run_for, breaks=claims.tree.call_has_one_child)
def resume_starts_the_child_afresh(
    real: Any, run: Activation, parent: Agent, running: Any, task: Any
) -> Any:
    running.child = None
    real(run, parent, running, task)


@variants.add(tree.inheritance, breaks=claims.tree.sub_agent_stops_only_with_cause)
def every_request_is_recursive(real: Any, node: Any) -> Any:
    is_cancelling = node.asked.phase is cancel.Phase.CANCELLING
    return real(node._replace(asked=node.asked._replace(recursive=is_cancelling)))


@variants.add(children.cancel, breaks=claims.tree.childs_handles_tell_its_saved_end)
def idle_child_cannot_be_cancelled(real: Any, run: Activation, asked: Any) -> Any:
    if asked.agent in run.agents and run.agents[asked.agent].life.phase is child.Phase.STOPPED:
        run.commands.append(commands.Resolve(asked.agent, cancel.CancelOutcome.ALREADY_ENDED))
    else:
        real(run, asked)


@variants.add(children.leave, breaks=claims.ends.leaves_nobody_waiting)
def child_of_a_closed_parent_never_leaves(real: Any, run: Activation, leaving: Agent) -> Any:
    if leaving.conversation.parent in run.agents:
        real(run, leaving)


@variants.add(ending.tries_again, breaks=claims.ends.ends_only_with_cause)
def root_stops_for_a_child_that_is_gone(real: Any, run: Activation, cause: Any) -> Any:
    return False


SUBJECT = composition(
    "sub_agents",
    "sub-agents two deep and side by side",
    SCENARIOS,
    variants,
    [claims.tree.crash_with_a_sub_agent_at_work],
)
