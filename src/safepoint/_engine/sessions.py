"""Answers a loop that is not ours, from the journal or with new work (X1, X2)."""

from safepoint._engine import bodies, recording, session_acts, stopping, wording, writes
from safepoint._engine.activation import Activation, Activity, Agent, Body, Session
from safepoint._engine.commands import SESSION, Abort, AnswerSession, RunSession
from safepoint._engine.inputs import AskDropped, ModelAsked, SessionEnded, ToolAsked
from safepoint._engine.models import who
from safepoint._errors import Refused
from safepoint._journal import codec, records
from safepoint._messages import ToolCall
from safepoint.machines import call as call_machine
from safepoint.machines.call import Outcome

# Inputs


def on_model_asked(run: Activation, asked: ModelAsked) -> None:
    agent = run.agents[asked.agent]
    if (session := _running(agent)) is not None:
        move_on(run, agent, session, asked)


def on_tool_asked(run: Activation, asked: ToolAsked) -> None:
    agent = run.agents[asked.agent]
    if (session := _running(agent)) is None:
        return
    slot = _slot_of(agent, session, asked.call.id)
    if slot is None or not is_the_same(_last_round(agent, session)[slot], asked.call):
        diverge(run, agent, f"asked for a call to {asked.call.name!r:.70} that its reply lacks")
        return
    session.asks[slot] = asked.needs_approval
    session.seen, session.missed = session.seen | {slot}, session.missed - {slot}
    run.wake(agent)


def on_ask_dropped(run: Activation, dropped: AskDropped) -> None:
    agent = run.agents[dropped.agent]
    if (session := _running(agent)) is None:
        return
    if dropped.call_id is None and session.wants is None:  # its reply came too late to be heard
        cancel(run, agent, session)
    elif dropped.call_id is None:
        drop_model_ask(run, agent, session)
    elif (slot := _slot_of(agent, session, dropped.call_id)) is not None:
        drop_tool_ask(run, agent, session, slot)
    run.wake(agent)


def on_ended(run: Activation, ended: SessionEnded) -> None:
    agent = run.agents[ended.agent]
    session = agent.session
    assert session is not None
    run.wake(agent)
    if session.job is Body.ABORTED:  # what it returns or raises then means nothing
        agent.session = None
        return
    session.job = None
    drop_model_ask(run, agent, session)
    for slot in list(session.asks):
        drop_tool_ask(run, agent, session, slot)
    if ended.error is not None:
        stopping.fail_model(run, agent, ended.error)
    elif not session_acts.has_caught_up(agent, session):
        diverge(run, agent, "ended before a reply that is saved")
    else:
        move_on(run, agent, session, ended)


def move_on(run: Activation, agent: Agent, session: Session, to: ModelAsked | SessionEnded) -> None:
    """If the loop passes over a call that has begun, the model would never hear of its effect."""
    for slot, request in enumerate(_last_round(agent, session)):
        if slot not in session.seen and has_begun(agent, session, slot):
            diverge(run, agent, f"passed over a call to {request.name!r:.70} that had begun")
            return
    session.wants = to
    run.wake(agent)


def drop_model_ask(run: Activation, agent: Agent, session: Session) -> None:
    session.wants = None
    if agent.activity is Activity.STREAMING:
        stopping.abort_model_or_hooks(run, agent)


def drop_tool_ask(run: Activation, agent: Agent, session: Session, slot: int) -> None:
    """The loop's own timeout cuts a body as ours does, and the loop must then hear the truth."""
    session.asks.pop(slot, None)
    if has_begun(agent, session, slot):
        session.missed |= {slot}
    if slot in agent.bodies and not session_acts.has_result(agent, session, slot):
        bodies.time_out(run, agent, slot)


def diverge(run: Activation, agent: Agent, how: str) -> None:
    error = Refused(
        f"the loop of {who(agent.conversation)} {how}, so it is not the one that made this turn. "
        "Use the agent and its deps as they were, or resume with a prompt to close the turn"
    )
    stopping.fail(run, error)


def is_the_same(saved: ToolCall, asked: ToolCall) -> bool:
    return saved == asked or (
        saved.name == asked.name
        and codec.parse_object(saved.arguments) == codec.parse_object(asked.arguments)
    )


def has_begun(agent: Agent, session: Session, slot: int) -> bool:
    if session_acts.has_result(agent, session, slot):
        return _last_round(agent, session)[slot].id in agent.conversation.begun
    # In any attempt, and so perhaps before this activation. A mark alone can yet be withdrawn.
    is_only_marked = slot in agent.conversation.marked and (
        agent.bodies.get(slot, Body.OFFERED) is Body.OFFERED
    )
    return agent.conversation.calls[slot].attempts > is_only_marked


def on_reply(agent: Agent, is_whole: bool) -> None:
    if is_whole:
        agent.wants_a_reply, agent.blockers = False, frozenset()
    elif agent.session is not None and isinstance(agent.session.wants, ModelAsked):
        agent.session.lost_its_reply = True


def attend(run: Activation, agent: Agent, session: Session) -> None:
    """Give the loop what it waits for, as far as that is there. A result is saved first."""
    if session.job is not Body.RUNNING or agent.failed:
        return
    rounds, is_past = agent.conversation.rounds, not session_acts.has_caught_up(agent, session)
    for slot in [each for each in session.asks if session_acts.has_result(agent, session, each)]:
        if is_past or not writes.request_save(run, agent):
            del session.asks[slot]
            run.commands.append(AnswerSession(agent.number, _last_round(agent, session)[slot].id))
    if not is_past or session.wants is None or session_acts.is_stale(session):
        return
    # What the loop does with an answer may take long, and may act.
    if rounds[session.replies] or not writes.request_save(run, agent):
        run.commands.append(AnswerSession(agent.number, reply=session.replies))
        session.replies, session.wants, session.seen = session.replies + 1, None, frozenset()


# Acts


def offer(run: Activation, agent: Agent) -> None:
    agent.activity = Activity.OFFERING
    run.commands.append(RunSession(agent.number))


def begin(run: Activation, agent: Agent) -> None:
    agent.activity, agent.session, agent.blockers = None, Session(), frozenset()
    run.wake(agent)


def drop(run: Activation, agent: Agent) -> None:
    """What the loop has shown is remembered, or the next session would only show it again."""
    session = agent.session
    assert session is not None
    agent.blockers |= session_acts.blocked(agent)
    if isinstance(session.wants, ModelAsked) and not (session.missed or agent.conversation.calls):
        agent.wants_a_reply |= session_acts.has_caught_up(agent, session)
    if session.job is None:
        agent.session = None
    else:
        cancel(run, agent, session)


def cancel(run: Activation, agent: Agent, session: Session) -> None:
    session.job, session.asks = Body.ABORTED, {}
    run.commands.append(Abort(agent.number, SESSION))


def put_off(run: Activation, agent: Agent) -> None:
    """The loop gets no result for these calls, so it is never let on to the model."""
    session = agent.session
    assert session is not None
    agent.blockers |= session_acts.blocked(agent)
    for slot in session_acts.unfinished_asks(agent, session):
        del session.asks[slot]
        session.missed |= {slot}
        call_id = agent.conversation.calls[slot].request.id
        run.commands.append(AnswerSession(agent.number, call_id, is_put_off=True))


def skip(run: Activation, agent: Agent) -> None:
    """The loop has dealt with these calls itself, as it does with invalid ones."""
    for call in agent.conversation.open_calls():
        verdict, text = call_machine.close(call.state), wording.SKIPPED
        if call.problem is not None:
            verdict, text = call_machine.Settle(Outcome.FAILED), wording.invalid(call.problem)
        recording.settle(run, agent.conversation, call, verdict, text)


def go_on(run: Activation, agent: Agent) -> None:
    """The loop does not take the reply for an answer."""
    assert agent.session is not None and isinstance(agent.session.wants, ModelAsked)
    text = agent.session.wants.feedback or wording.AGAIN
    recording.add(run, records.user(agent.number, text, records.AGAIN))


def finish(run: Activation, agent: Agent) -> None:
    ended = agent.session and agent.session.wants
    assert isinstance(ended, SessionEnded)
    text = None if ended.text == agent.conversation.last_text else ended.text
    recording.add(run, records.finish(agent.number, text, ended.output, ended.kept))
    agent.session = None


def _running(agent: Agent) -> Session | None:
    session = agent.session
    return session if session is not None and session.job is Body.RUNNING else None


def _last_round(agent: Agent, session: Session) -> tuple[ToolCall, ...]:
    """The calls of the last reply that the loop was given."""
    return agent.conversation.rounds[session.replies - 1] if session.replies else ()


def _slot_of(agent: Agent, session: Session, call_id: str) -> int | None:
    calls = enumerate(_last_round(agent, session))
    return next((slot for slot, each in calls if each.id == call_id), None)
