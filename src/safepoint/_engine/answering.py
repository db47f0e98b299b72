"""Takes answers that come while the run is active, and sets their calls going (A2, V1)."""

from safepoint._engine import answers, children, recording, writes
from safepoint._engine.activation import Activation, Activity, Agent, Stage
from safepoint._engine.commands import DropLetter
from safepoint._engine.inputs import Answered
from safepoint._errors import Refused
from safepoint._journal import records
from safepoint.machines import child


def on_answers(run: Activation, sent: Answered) -> None:
    """Their sender waits for the receipt, and saves them itself if the run ends without one."""
    if run.stage is Stage.OVER:
        return
    try:
        answers.check_all(run, sent.answers)
        if comes_after_a_message(run, sent):
            raise answers.superseded()
    except Refused:
        recording.add(run, records.receipt(sent.letter, taken=False))
    else:
        recording.add(run, records.receipt(sent.letter, taken=True))
        for question_id in filter(run.state.questions.__contains__, sent.answers):
            conversation, call, question = run.state.open_question(question_id)
            answers.record(run, conversation, call, question, sent.answers[question_id])
            go_on(run, run.agents[conversation.number], call.index)
    writes.request_save(run, run.root)
    run.commands.append(DropLetter(sent.letter))


def comes_after_a_message(run: Activation, sent: Answered) -> bool:
    """One that will close the question, as soon as the calls under way have ended (V1)."""
    return bool(run.queues) and sent.sent > run.asked_at


def go_on(run: Activation, agent: Agent, slot: int) -> None:
    """Let the call be judged again."""
    run.was_answered = True  # a sub-agent that has been recalled is restarted at the root's stop
    children.forget_ended(run, agent)
    free(run, agent, frozenset({slot}))
    restart(run, agent)


def restart(run: Activation, agent: Agent) -> None:
    """Start this agent and those above it again, as far as they have stopped."""
    while (above := agent.conversation.parent) is not None:
        parent = run.agents[above]
        if agent.number in parent.live:
            agent.owes_a_restart = agent.life.phase is child.Phase.LEAVING
            return
        if agent.conversation.background:
            children.rouse_one(run, parent, agent)
        free(run, parent, parent.stalled.difference(parent.bodies))
        agent = parent


def on_leaving(run: Activation, agent: Agent) -> None:
    """An answer has come while the sub-agent's stop was being saved."""
    agent.owes_a_restart = False
    if agent.conversation.end is None:
        restart(run, agent)


def free(run: Activation, agent: Agent, slots: frozenset[int]) -> None:
    agent.stalled -= slots
    if agent.bodies or agent.conversation.marked:  # they begin late, while others run
        agent.held_back |= slots
    if slots and agent.activity is Activity.STOPPING_CHILDREN:  # it is not about to stop after all
        agent.activity = None
    run.wake(agent)
