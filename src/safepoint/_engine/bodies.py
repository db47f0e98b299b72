"""The beginning and the end of a call's body (H2, H8, H12, A2, D2, E2, K8)."""

from safepoint._engine import acts, fold, recording, scheduling, steps, stopping, wording, writes
from safepoint._engine.activation import Activation, Agent, Body
from safepoint._engine.commands import Abort, ClearTimer, SetTimer, ShowStart, Timer
from safepoint._engine.inputs import ToolEnded
from safepoint._engine.state import Call
from safepoint._journal import records
from safepoint.machines.call import Outcome, QuestionKind


def begin(run: Activation, agent: Agent, call: Call, body: Body) -> bool:
    """The last instant at which a stop leaves the call "not run"."""
    is_unwanted = agent.session is not None and call.index not in agent.session.asks
    is_stopped = agent.held_back and scheduling.is_stopped(agent, call.index)
    if is_unwanted or is_stopped or not acts.may_begin(agent):
        recording.add(run, records.withdraw(agent.number, call.index))
        leave(run, agent, call.index)
        return False
    agent.bodies[call.index] = body
    fold.begin_call(agent.conversation, call)
    run.commands.append(ShowStart(call.request, agent.conversation.address))
    if (timeout := agent.rules.tools[call.request.name].timeout) is not None:
        set_timeout(run, agent, call.index, timeout)
    return True


def set_timeout(run: Activation, agent: Agent, slot: int, seconds: float) -> None:
    agent.timed |= {slot}
    run.commands.append(SetTimer(Timer(agent.number, slot), seconds))


def clear_timeout(run: Activation, agent: Agent, slot: int) -> None:
    if slot in agent.timed:
        agent.timed -= {slot}
        run.commands.append(ClearTimer(Timer(agent.number, slot)))


def time_out(run: Activation, agent: Agent, slot: int) -> None:
    """The call is cut alone. One that a stop has aborted already stays that stop's."""
    if agent.bodies[slot] is Body.RUNNING:
        agent.bodies[slot] = Body.TIMED_OUT
        run.commands.append(Abort(agent.number, slot))


def abort(run: Activation, agent: Agent, call: Call) -> None:
    """The attempt was cut off. The call stays open, and holds its agent up."""
    recording.add(run, records.abort(agent.number, call.index))
    agent.stalled |= {call.index}


def leave(run: Activation, agent: Agent, slot: int) -> None:
    """The agent waits for this call no longer. A result does not wait for its siblings' (H2)."""
    del agent.bodies[slot]
    agent.threads = None
    if agent.timed:
        clear_timeout(run, agent, slot)
    if agent.saves_each_result:
        writes.request_save(run, agent)
    run.wake(agent)


def on_end(run: Activation, ended: ToolEnded) -> None:
    agent = run.agents[ended.agent]
    if agent.steps or agent.owed:
        steps.close(run, agent, ended.slot)
    record_end(run, agent, agent.conversation.calls[ended.slot], ended)
    leave(run, agent, ended.slot)


def record_end(run: Activation, agent: Agent, call: Call, ended: ToolEnded) -> None:
    if ended.text is not None:
        finish(run, agent, call, ended, ended.text, Outcome.OK)
    elif ended.aborted and ended.unwinds_question:
        suspend(run, agent, call, ended)
    elif agent.bodies[call.index] is Body.TIMED_OUT:
        tool = agent.rules.tools[call.request.name]
        if tool.read_only and call.key not in run.state.steps:
            fail(run, agent, call, ended, wording.timed_out(tool.timeout))
        else:
            cannot_tell(run, agent, call, ended, wording.timed_out(tool.timeout))
    elif ended.aborted:  # what a tool raises while it is torn down proves nothing
        abort(run, agent, call)
    elif ended.fatal is not None:
        abort(run, agent, call)
        stopping.fail(run, ended.fatal)
    elif ended.stopped:
        abort(run, agent, call)
    elif ended.unknown is not None:
        cannot_tell(run, agent, call, ended, ended.unknown)
    elif ended.defers is not None:
        recording.add(run, records.defer(agent.number, call.index, ended.defers))
    elif ended.question is not None or ended.awaits:
        suspend(run, agent, call, ended)
    elif call.key in run.state.steps:
        cannot_tell(run, agent, call, ended, f"It had taken steps when it raised {ended.failure}")
    elif may_have_acted_before(agent, call):
        why = f"A later attempt raised {ended.failure}"
        cannot_tell(run, agent, call, ended, why, aside=f" ({why})")
    else:
        fail(run, agent, call, ended, ended.failure)


def may_have_acted_before(agent: Agent, call: Call) -> bool:
    """An attempt that raises says nothing of an earlier one that was cut off (H12)."""
    is_harmless = agent.rules.tools[call.request.name].read_only or call.is_resumable
    return call.state.doubt and not is_harmless


def fail(run: Activation, agent: Agent, call: Call, ended: ToolEnded, why: str | None) -> None:
    finish(run, agent, call, ended, f"The tool failed. {why}", Outcome.FAILED)


def cannot_tell(
    run: Activation, agent: Agent, call: Call, ended: ToolEnded, why: str, aside: str = ""
) -> None:
    """`why` is for the model, and `aside` for a person."""
    if agent.asks_on_unknown:
        recording.add(run, records.abort(agent.number, call.index))
        text = wording.question_about(call.request, QuestionKind.UNKNOWN) + aside
        recording.ask(run, agent.conversation, call, QuestionKind.UNKNOWN, text)
    else:
        finish(run, agent, call, ended, f"{wording.UNKNOWN} {why}".strip(), Outcome.UNKNOWN)


def suspend(run: Activation, agent: Agent, call: Call, ended: ToolEnded) -> None:
    """The body has unwound for a question or for a wait, and runs again from its top."""
    if ended.question is None:
        recording.note_asking(run)
        recording.add(run, records.park(agent.number, call.index, ended.awaits))
    else:
        position, text = ended.question
        recording.ask(run, agent.conversation, call, QuestionKind.ASK, text, position=position)


def finish(
    run: Activation, agent: Agent, call: Call, ended: ToolEnded, text: str, outcome: Outcome
) -> None:
    is_its_own = outcome is Outcome.OK or (outcome is Outcome.FAILED and not ended.aborted)
    recording.finish(
        run,
        agent.conversation,
        call,
        text,
        outcome,
        changes=ended.changes,
        media=ended.media,
        native=ended.native if is_its_own else None,  # or it would say more than is known
    )
    if ended.data_error is not None:  # the tool has acted, so its result is kept all the same
        stopping.fail(run, ended.data_error)
