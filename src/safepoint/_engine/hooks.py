"""Polls the stop hooks, and counts model calls for them (S1, S2, S4). See `machines.latch`.

One agent at a time holds the right to poll, until its model call has begun or it does something
else. So no sibling can make a call between a verdict and the call that it allowed.
"""

from safepoint._engine.activation import Activation, Activity, Agent
from safepoint._engine.commands import PollHooks
from safepoint._engine.inputs import Voted
from safepoint.machines import latch

POLLS_KEPT = 32


def offer_poll(run: Activation, agent: Agent) -> None:
    if not acquire(run, agent):
        return
    latches = ((owner, run.agents[owner].latch) for owner in agent.hook_owners)
    owners = tuple((owner, state.calls) for owner, state in latches if not latch.is_latched(state))
    agent.activity = Activity.OFFERING
    run.commands.append(PollHooks(agent.number, agent.model, owners))


def acquire(run: Activation, agent: Agent) -> bool:
    if run.hook_holder not in (None, agent.number):
        run.hook_queue[agent.number] = None
        return False
    run.hook_queue.pop(agent.number, None)
    run.hook_holder = agent.number
    return True


def release(run: Activation, agent: Agent) -> None:
    """The agent's last verdict is used or stale, and it waits for no other."""
    agent.polled = False
    run.hook_queue.pop(agent.number, None)
    if run.hook_holder == agent.number:
        run.hook_holder = None
    if run.hook_holder is None and run.hook_queue:
        run.awake[next(iter(run.hook_queue))] = None


def begin(run: Activation, agent: Agent) -> None:
    agent.activity = Activity.POLLING


def on_votes(run: Activation, voted: Voted) -> None:
    agent = run.agents[voted.agent]
    agent.poll_owed &= agent.aborted  # a child that is started again owes that poll still
    agent.activity, agent.aborted, agent.polled = None, False, True
    run.polls = [*run.polls, *voted.polls][-POLLS_KEPT:]
    for vote in voted.votes:
        owner = run.agents[vote.owner]
        owner.latch = latch.step(owner.latch, latch.Vote())[0]
        owner.vote = owner.vote or (vote.hook, vote.reason)
    run.wake(agent)


def tell_latches(run: Activation, agent: Agent, event: latch.Reserve | latch.Count) -> None:
    for number in agent.hook_owners:
        owner = run.agents[number]
        owner.latch = latch.step(owner.latch, event)[0]
