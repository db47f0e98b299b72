"""Puts a call before the `before_call` policies, and records their verdict (E3)."""

from safepoint._engine import children, recording, stopping, wording
from safepoint._engine.activation import Activation, Activity, Agent
from safepoint._engine.commands import Consult
from safepoint._engine.inputs import Consulted
from safepoint._journal import records
from safepoint.machines import call as machine


def offer(run: Activation, agent: Agent, slot: int) -> None:
    agent.activity = Activity.OFFERING
    request = agent.conversation.calls[slot].request
    run.commands.append(Consult(agent.number, slot, request, agent.policy_owners))


def begin(run: Activation, agent: Agent) -> None:
    agent.activity = Activity.CONSULTING


def on_verdict(run: Activation, verdict: Consulted) -> None:
    agent = run.agents[verdict.agent]
    was_aborted, agent.activity, agent.aborted = agent.aborted, None, False
    if verdict.is_whole:
        agent.to_vet.remove(verdict.slot)
        record(run, agent, verdict)
    elif verdict.error is not None and not was_aborted:
        stopping.fail(run, verdict.error)
    run.wake(agent)


def record(run: Activation, agent: Agent, verdict: Consulted) -> None:
    call, denial = agent.conversation.calls[verdict.slot], verdict.denial
    if verdict.arguments is not None and call.attempts:  # its key stands for the old arguments
        denial = "it had begun with other arguments."
    if denial is not None:
        text = wording.denied_by_policy(denial)
        recording.settle(run, agent.conversation, call, machine.refuse(call.state), text)
        children.forget_ended(run, agent)
        return
    recording.add(run, records.policy(agent.number, call.index, verdict.arguments, verdict.ask))
    if verdict.arguments is not None:
        agent.problems.pop(call.index, None)  # the body gets the values of the last check
