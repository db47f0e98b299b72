"""The beginning and the end of a call's body (H2, H8, H12, A2, K8)."""

from safepoint._engine import acts, fold, recording, stopping, wording, writes
from safepoint._engine.activation import Activation, Agent, Body
from safepoint._engine.commands import ShowStart
from safepoint._engine.inputs import ToolEnded
from safepoint._engine.state import Call
from safepoint._journal import records
from safepoint.machines.call import Outcome, QuestionKind


def begin(run: Activation, agent: Agent, call: Call, body: Body) -> bool:
    """The last instant at which a stop leaves the call "not run"."""
    if not acts.may_begin(agent):
        recording.add(run, records.withdraw(agent.number, call.index))
        leave(run, agent, call.index)
        return False
    agent.bodies[call.index] = body
    fold.begin_call(agent.conversation, call)
    run.commands.append(ShowStart(call.request, agent.conversation.address))
    return True


def abort(run: Activation, agent: Agent, call: Call) -> None:
    """The attempt was cut off. The call stays open, and holds its agent up."""
    recording.add(run, records.abort(agent.number, call.index))
    agent.stalled = True


def leave(run: Activation, agent: Agent, slot: int) -> None:
    """The agent waits for this call no longer. A result does not wait for its siblings' (H2)."""
    del agent.bodies[slot]
    if agent.saves_each_result:
        writes.has_to_wait(run, agent)
    run.wake(agent)


def on_end(run: Activation, ended: ToolEnded) -> None:
    agent = run.agents[ended.agent]
    record_end(run, agent, agent.conversation.calls[ended.slot], ended)
    leave(run, agent, ended.slot)


def record_end(run: Activation, agent: Agent, call: Call, ended: ToolEnded) -> None:
    if ended.text is not None:
        finish(run, agent, call, ended, ended.text, Outcome.OK)
    elif ended.aborted and ended.unwinds_question:
        ask(run, agent, call, ended)
    elif ended.aborted:  # what a tool raises while it is torn down proves nothing
        abort(run, agent, call)
    elif ended.fatal is not None:
        abort(run, agent, call)
        stopping.fail(run, ended.fatal)
    elif ended.unknown is not None and agent.asks_on_unknown:
        abort(run, agent, call)
        text = wording.question_about(call.request, QuestionKind.UNKNOWN)
        recording.ask(run, agent.conversation, call, QuestionKind.UNKNOWN, text)
    elif ended.unknown is not None:
        text = f"{wording.UNKNOWN} {ended.unknown}".strip()
        finish(run, agent, call, ended, text, Outcome.UNKNOWN)
    elif ended.question is not None:
        ask(run, agent, call, ended)
    else:
        finish(run, agent, call, ended, f"The tool failed. {ended.failure}", Outcome.FAILED)


def ask(run: Activation, agent: Agent, call: Call, ended: ToolEnded) -> None:
    assert ended.question is not None
    position, text = ended.question
    recording.ask(run, agent.conversation, call, QuestionKind.ASK, text, position=position)


def finish(
    run: Activation, agent: Agent, call: Call, ended: ToolEnded, text: str, outcome: Outcome
) -> None:
    recording.finish(run, agent.conversation, call, text, outcome, changes=ended.changes)
    if ended.data_error is not None:  # the tool has acted, so its result is kept all the same
        stopping.fail(run, ended.data_error)
