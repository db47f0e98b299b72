"""Takes answers that come while the run is active, and sets their calls going (A2, V1)."""

from safepoint._engine import answers, children, recording, writes
from safepoint._engine.activation import Activation, Agent, Stage
from safepoint._engine.commands import DropLetter
from safepoint._engine.inputs import Answered
from safepoint._errors import Refused
from safepoint._journal import records


def on_answers(run: Activation, sent: Answered) -> None:
    """Their sender waits for the receipt, and saves them itself if the run ends without one."""
    if run.stage is Stage.OVER:
        return
    try:
        answers.check_all(run, sent.answers)
    except Refused:
        recording.add(run, records.receipt(sent.letter, taken=False))
    else:
        recording.add(run, records.receipt(sent.letter, taken=True))
        for question_id in filter(run.state.questions.__contains__, sent.answers):
            conversation, call, question = run.state.open_question(question_id)
            answers.take(run, conversation, call, question, sent.answers[question_id])
            go_on(run, run.agents[conversation.number], call.index)
    writes.has_to_wait(run, run.root)
    run.commands.append(DropLetter(sent.letter))


def go_on(run: Activation, agent: Agent, slot: int) -> None:
    """Let the call be judged again, and restart each sub-agent above it that has stopped."""
    run.was_answered = True  # a sub-agent that is just stopping is restarted at the root's stop
    children.forget_ended(run, agent)
    free(run, agent, frozenset({slot}))
    while (above := agent.conversation.parent) is not None:
        parent = run.agents[above]
        if agent.number in parent.live:
            return
        children.rouse(run, parent)
        free(run, parent, parent.stalled.difference(parent.bodies))
        agent = parent


def free(run: Activation, agent: Agent, slots: frozenset[int]) -> None:
    agent.stalled -= slots
    if agent.bodies:  # like any call that begins late, they are then looked at while others run
        agent.held |= slots
    run.wake(agent)
