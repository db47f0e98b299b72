"""Chooses what an agent does next (C9-C13, H1-H5, Q2, Q3, T3, S1, E1). See spec/next-act.md.

These functions only look. They are asked when the agent waits for nothing, and again when a model
call or a poll is about to begin.
"""

from enum import StrEnum

from safepoint._engine import alarms, compaction, scheduling
from safepoint._engine.activation import Activation, Agent, Cause
from safepoint._engine.state import ROOT
from safepoint._engine.stopping import is_cancelling
from safepoint._engine.writes import is_saved
from safepoint.machines import latch, loop_manager, tree, turn

_ANSWERED, _PARTIAL = turn.Phase.ANSWERED, turn.Phase.PARTIAL


class Act(StrEnum):
    SAVE = "save"
    WAIT = "wait"  # for the bodies under way, or for the next attempt; and save meanwhile
    CALL_MODEL = "call_model"
    MEASURE = "measure"  # the next request
    COMPACT = "compact"
    UNPARK = "unpark"  # each call whose wait is over
    JUDGE = "judge"  # each waiting call whose turn has come
    RUN = "run"  # each marked call
    WITHDRAW = "withdraw"  # each marked call
    CLOSE = "close"  # each open call
    POLL_HOOKS = "poll_hooks"
    DELIVER_STEERING = "deliver_steering"
    DELIVER_FOLLOW_UPS = "deliver_follow_ups"
    NUDGE = "nudge"  # ask the model to go on after a partial reply
    CHARGE_ROUND = "charge_round"  # ask the managed loop
    APPLY_COMMAND = "apply_command"  # a supervisor's
    START_CHILDREN = "start_children"
    JOIN_CHILDREN = "join_children"
    STOP_CHILDREN = "stop_children"  # at their next safe points
    HURRY_CHILDREN = "hurry_children"  # the same, with the grace period as timeout
    COMPLETE = "complete"
    STOP = "stop"  # for the `cause`


def next_act(run: Activation, agent: Agent) -> Act:
    if agent.conversation.turn.open:
        return with_open_calls(run, agent)
    return between_rounds(run, agent)


def with_open_calls(run: Activation, agent: Agent) -> Act:
    marked = agent.conversation.marked
    has_marks = any(i not in agent.bodies for i in marked) if agent.bodies else bool(marked)
    if halts(agent):
        return Act.WITHDRAW if has_marks else stop(run, agent)
    if (agent.cut or (run.cutting and agent.number == ROOT)) and not is_cancelling(agent):
        return Act.WITHDRAW if has_marks else Act.WAIT if agent.bodies else Act.CLOSE
    if agent.cut:
        return Act.WITHDRAW if has_marks else stop(run, agent)
    if agent.poll_owed:
        return poll(run, agent)
    if agent.conversation.parked and has_ready_call(run, agent):
        return Act.UNPARK
    if agent.to_vet or (agent.conversation.waiting and scheduling.due(agent)):
        is_at_risk = agent.policies_may_wait and agent.to_vet
        return Act.SAVE if is_at_risk and not is_saved(run, agent) else Act.JUDGE
    if not has_marks:
        return stop(run, agent)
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
    if run.loop_commands and is_root and not (agent.charged or tree.is_aborted(agent.control)):
        return Act.APPLY_COMMAND
    phase = agent.conversation.turn.phase
    has_answered = phase is _ANSWERED
    if has_answered and not (is_root and (run.queues or loop_goes_on(run))):
        return with_nothing_to_do(run, agent)
    if halts(agent) or agent.rounds >= agent.rules.max_rounds:
        return stop(run, agent)
    if agent.hook_owners and is_held(run, agent):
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


def is_held(run: Activation, agent: Agent) -> bool:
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
