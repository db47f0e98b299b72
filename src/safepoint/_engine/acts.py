"""Chooses what an agent does next (C9-C13, H1-H5, Q2, Q3, T3, S1, E1). See spec/next-act.md.

These functions only look. They are asked when the agent waits for nothing, and again when an
offered model call, compaction, poll, policy or session is about to begin.
"""

from safepoint._engine import alarms, compaction, scheduling, session_acts
from safepoint._engine.activation import Act as Act
from safepoint._engine.activation import Activation, Agent, Cause
from safepoint._engine.state import ROOT
from safepoint._engine.stopping import is_being_cut, is_cancelling
from safepoint._engine.writes import is_saved
from safepoint.machines import latch, loop_manager, tree, turn

_ANSWERED, _PARTIAL = turn.Phase.ANSWERED, turn.Phase.PARTIAL


def next_act(run: Activation, agent: Agent) -> Act:
    is_open = agent.conversation.turn.open
    act = with_open_calls(run, agent) if is_open else between_rounds(run, agent)
    return act if agent.rules.session is None else session_acts.instead_of(agent, act)


def with_open_calls(run: Activation, agent: Agent) -> Act:
    marked = agent.conversation.marked
    has_marks = any(i not in agent.bodies for i in marked) if agent.bodies else bool(marked)
    if halts(agent):
        return Act.WITHDRAW if has_marks else stop(run, agent)
    if agent.cut and is_cancelling(agent):
        return Act.WITHDRAW if has_marks else stop(run, agent)
    if agent.cut or is_being_cut(run, agent):
        return Act.WITHDRAW if has_marks else Act.WAIT if agent.bodies else Act.CLOSE
    if agent.poll_owed:
        return poll(run, agent)
    if agent.conversation.parked and has_ready_call(run, agent):
        return Act.UNPARK
    if agent.to_vet or (agent.conversation.waiting and scheduling.due(agent)):
        is_at_risk = agent.policies_may_wait and agent.to_vet
        return Act.SAVE if is_at_risk and not is_saved(run, agent) else Act.JUDGE
    if not has_marks:
        is_the_loops = agent.rules.session is not None and not agent.bodies
        return (is_the_loops and session_acts.with_no_call_under_way(run, agent)) or stop(
            run, agent
        )
    if not is_saved(run, agent):
        return Act.SAVE
    return Act.START_CHILDREN if agent.dormant else Act.RUN


def has_ready_call(run: Activation, agent: Agent) -> bool:
    return any(alarms.is_ready(run.state, each, run.now.wall) for each in agent.conversation.calls)


def between_rounds(run: Activation, agent: Agent) -> Act:
    if agent.failed:
        return stop(run, agent)
    is_root = agent.conversation.number == ROOT
    if agent.poll_owed and not tree.is_aborted(agent.control):
        return poll(run, agent)
    if agent.conversation.in_turn and (act := in_a_foreign_turn(run, agent)):
        return act
    if run.loop_commands and is_root and not (agent.charged or tree.is_aborted(agent.control)):
        return Act.APPLY_COMMAND
    phase = agent.conversation.turn.phase
    has_answered = phase is _ANSWERED
    if has_answered and not (is_root and (run.queues or loop_goes_on(run))):
        return with_nothing_to_do(run, agent)
    if halts(agent) or agent.rounds >= agent.rules.max_rounds:
        return stop(run, agent)
    if agent.hook_owners and is_stopped_by_a_hook(run, agent):
        return stop(run, agent)
    if agent.dormant:
        return Act.START_CHILDREN
    if agent.backs_off:
        return Act.WAIT
    needs_poll = bool(agent.hook_owners) and not agent.polled
    owes_a_charge = is_root and run.manages_loop and not agent.charged
    if owes_a_charge and (not has_answered or loop_goes_on(run)):
        return poll(run, agent) if needs_poll else Act.CHARGE_ROUND
    if is_root and "steer" in run.queues and (has_answered or takes_steering(run, agent)):
        return Act.DELIVER_STEERING
    if has_answered:
        return Act.DELIVER_FOLLOW_UPS
    if phase is _PARTIAL:
        return Act.NUDGE
    if not is_saved(run, agent):
        return Act.SAVE
    if agent.rules.compact is not None and not agent.is_measured:
        return Act.MEASURE
    if agent.compacts:
        return Act.POLL_HOOKS if needs_poll and compaction.calls_a_model(agent) else Act.COMPACT
    return Act.POLL_HOOKS if needs_poll else Act.CALL_MODEL


def in_a_foreign_turn(run: Activation, agent: Agent) -> Act | None:
    """Even a final answer is cut by the interrupt, for the loop has yet to accept it."""
    act = session_acts.within_a_turn(run, agent, halts(agent))
    return stop(run, agent) if tree.is_aborted(agent.control) and act is not Act.FINISH else act


def with_nothing_to_do(run: Activation, agent: Agent) -> Act:
    conversation = agent.conversation
    if conversation.turn.point is turn.Point.START and any(run.state.open_children(conversation)):
        # The run was resumed for its background children's sake.
        if not tree.is_aborted(agent.control):
            if agent.dormant:
                return Act.START_CHILDREN
            if agent.live_in_background:
                return Act.JOIN_CHILDREN
        return stop(run, agent)
    if agent.live_in_background:
        return Act.HURRY_CHILDREN if is_saved(run, agent) else Act.SAVE
    return Act.STOP if conversation.open_questions or conversation.parked else Act.COMPLETE


def stop(run: Activation, agent: Agent) -> Act:
    if agent.bodies:
        return Act.WAIT
    if not agent.live_in_background:
        return Act.STOP
    if not (agent.failed or is_saved(run, agent)):
        return Act.SAVE
    # A request that is not recursive does not wait for descendants' safe points (T1).
    is_hurried = is_cancelling(agent) and not agent.control.asked.recursive
    return Act.HURRY_CHILDREN if is_hurried else Act.STOP_CHILDREN


def poll(run: Activation, agent: Agent) -> Act:
    """A hook that may wait would put the unsaved reply at risk."""
    return Act.SAVE if agent.hooks_may_wait and not is_saved(run, agent) else Act.POLL_HOOKS


def halts(agent: Agent) -> bool:
    if agent.failed:
        return True
    if agent.control is tree.initial:
        return False
    place = agent.conversation.turn
    return tree.stops_at(agent.control, turn.is_after_model(place), turn.is_after_tools(place))


def is_stopped_by_a_hook(run: Activation, agent: Agent) -> bool:
    """Whether its own hooks or an ancestor's have voted to stop."""
    return any(latch.is_latched(run.agents[owner].latch) for owner in agent.hook_owners)


def loop_goes_on(run: Activation) -> bool:
    return run.state.loop is not None and loop_manager.work_follows(run.state.loop)


def takes_steering(run: Activation, root: Agent) -> bool:
    if run.cutting:
        return not is_cancelling(root)
    return not (root.steered and "steer" in root.rules.singly)


def may_begin(agent: Agent) -> bool:
    """Whether a marked call whose turn has come begins. Otherwise its mark is withdrawn."""
    return not (agent.cut or halts(agent))


def cause(agent: Agent) -> Cause:
    """Why the act was `STOP`."""
    conversation = agent.conversation
    if agent.failed:
        return Cause.ERROR
    if agent.cancel_asked:
        return Cause.CANCEL
    if is_cancelling(agent) or agent.control.torn_down:
        return Cause.PAUSE if conversation.number == ROOT else Cause.ANCESTOR
    if conversation.open_questions:
        return Cause.QUESTION
    if conversation.parked:
        return Cause.WAIT
    if latch.is_latched(agent.latch):
        return Cause.HOOK
    at_limit = agent.rounds >= agent.rules.max_rounds and not conversation.calls
    return Cause.MAX_ROUNDS if at_limit else Cause.ANCESTOR
