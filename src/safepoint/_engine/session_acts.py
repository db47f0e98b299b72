"""What an agent does next whose loop is not ours (X1, X2). Like `acts`, these only look.

A session runs the loop from the top of a turn, and gives it the turn's saved replies and results
before anything new. It cannot be steered: whenever the history takes a course that the loop has not
chosen, its session is dropped, and another starts when there is work. None means "as any agent".
"""

from safepoint._engine import scheduling
from safepoint._engine.activation import Act, Activation, Agent, Body, Session
from safepoint._engine.inputs import SessionEnded
from safepoint._engine.stopping import is_being_cut
from safepoint._engine.writes import is_saved
from safepoint.machines import call, turn

_NEED_NO_SESSION = frozenset(
    {Act.CLOSE, Act.DELIVER_STEERING, Act.DELIVER_FOLLOW_UPS, Act.NUDGE}
    | {Act.STOP_CHILDREN, Act.HURRY_CHILDREN, Act.STOP}
)
_NEED_A_SESSION = frozenset({Act.POLL_HOOKS, Act.CALL_MODEL})


def instead_of(agent: Agent, act: Act) -> Act:
    """The act, or what has to come before it."""
    session = agent.session
    if session is None:
        needs_one = act in _NEED_A_SESSION and not agent.poll_owed
        return Act.START_SESSION if needs_one else act
    if session.job is Body.ABORTED:
        return Act.WAIT
    return Act.DROP_SESSION if act in _NEED_NO_SESSION else act


def with_no_call_under_way(run: Activation, agent: Agent) -> Act | None:
    """Calls are open, and none that the loop has asked for can go on."""
    session, waiting = agent.session, scheduling.waiting(agent)
    if any(scheduling.is_stopped(agent, each.index) for each in waiting):
        return None
    if session is None:
        is_futile = bool(agent.blockers) and agent.blockers <= blocked(agent)
        return Act.START_SESSION if waiting and not is_futile else None
    if is_stale(session):
        return Act.DROP_SESSION
    if session.wants is not None and has_caught_up(agent, session):
        return None if blocked(agent) else Act.SKIP
    if all(each.index in session.asks for each in waiting):
        return None
    if not unfinished_asks(agent, session):
        return awaiting(agent, session)
    # The loop may be waiting for a blocked call before it asks for the others.
    return Act.PUT_OFF if is_saved(run, agent) else Act.SAVE


def within_a_turn(run: Activation, agent: Agent, halts: bool) -> Act | None:
    """No call is open. Only the loop knows whether its turn is over."""
    session, conversation = agent.session, agent.conversation
    if session is not None and is_stale(session):
        return Act.DROP_SESSION
    if session is not None and isinstance(session.wants, SessionEnded):
        return Act.FINISH
    has_answered = conversation.turn.phase is turn.Phase.ANSWERED
    if is_being_cut(run, agent) or (halts and not has_answered):
        return None
    if session is None:
        knows_its_wish = agent.wants_a_reply or conversation.turn.phase is turn.Phase.PARTIAL
        must_ask = has_answered or (conversation.rounds and not knows_its_wish)
        return Act.START_SESSION if must_ask else None
    if session.wants is None or not has_caught_up(agent, session):
        return awaiting(agent, session)
    return Act.GO_ON if has_answered else None


def awaiting(agent: Agent, session: Session) -> Act:
    """A reply with calls is left to share a write with the first mark."""
    is_fresh = agent.conversation.turn.point is turn.Point.AFTER_MODEL and not session.asks
    return Act.AWAIT_SESSION if is_fresh else Act.WAIT


def has_caught_up(agent: Agent, session: Session) -> bool:
    return session.replies == len(agent.conversation.rounds)


def is_stale(session: Session) -> bool:
    """The loop has moved on without a result, or waits for a reply that broke off."""
    return session.lost_its_reply or (bool(session.missed) and session.wants is not None)


def blocked(agent: Agent) -> frozenset[int]:
    """The calls that wait for a person or a signal, or that a stop has cut off."""
    calls = agent.conversation.calls
    return agent.stalled | {each.index for each in calls if each.state.phase is call.Phase.ASKING}


def has_result(agent: Agent, session: Session, slot: int) -> bool:
    calls = agent.conversation.calls
    is_open = has_caught_up(agent, session) and bool(calls)
    return not is_open or calls[slot].state.phase is call.Phase.DONE


def unfinished_asks(agent: Agent, session: Session) -> list[int]:
    return [slot for slot in session.asks if not has_result(agent, session, slot)]
