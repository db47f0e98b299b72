"""Carries a cancel, a cut or an error to the agents and the work that it concerns (C4-C7, T1, T2).

`machines.tree` says what one node does and passes down. An agent that is aborted tears its children
down at once, for they are its tool calls and have nothing to do in a grace period but to save.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

from safepoint._engine.activation import Activation, Activity, Agent, Body, Stage
from safepoint._engine.commands import Abort, ClearTimer, FireCallbacks, SetTimer, Timer
from safepoint._engine.requests import ABANDON, NANOSECONDS, StopRequest
from safepoint._engine.state import ROOT
from safepoint._errors import OwnershipLost
from safepoint.machines import cancel, child, interrupt, tree

_ABORTABLE = (Activity.STREAMING, Activity.POLLING, Activity.CONSULTING)


def is_cancelling(agent: Agent) -> bool:
    return agent.control.asked.phase is not cancel.Phase.RUNNING


def is_being_cut(run: Activation, agent: Agent) -> bool:
    """Whether a message that interrupts waits for this agent. A cancel wins over it."""
    return bool(run.cutting) and agent.number == ROOT and not is_cancelling(agent)


def request(run: Activation, agent: Agent, asked: StopRequest, at: int | None = None) -> None:
    agent.cancel_asked |= asked.cancels
    run.hands_over |= asked.hands_over
    send(run, agent, asked.as_event(run.now.steady if at is None else at))


def send(run: Activation, first: Agent, event: Any) -> None:
    """Give an event of `machines.tree` to an agent, and pass its effects all the way down."""
    pending = deque([(first, event)])
    while pending:
        agent, event = pending.popleft()
        before = agent.control
        agent.control, effects = tree.step(before, event)
        downward = [effect.event for effect in effects if isinstance(effect, tree.PassDown)]
        if tears_down_children(before, agent.control):
            downward.append(tree.TearDown())
        pending += ((run.agents[number], passed) for passed in downward for number in agent.live)
        for effect in effects:
            if effect is tree.Effect.ABORT:
                abort_work(run, agent)
            elif effect is cancel.Effect.SET_TIMER:
                set_deadline(run, agent)
            elif isinstance(effect, interrupt.Fire) and effect.first < effect.stop:
                run.commands.append(FireCallbacks(*effect))
        if agent.control.asked != before.asked or agent.control.torn_down != before.torn_down:
            if agent.activity is Activity.STOPPING_CHILDREN:  # it may now have to hurry them
                agent.activity = None
            run.wake(agent)


def tears_down_children(before: tree.Node, after: tree.Node) -> bool:
    return tree.is_interrupted(after) and not tree.is_aborted(before)


def set_deadline(run: Activation, agent: Agent) -> None:
    left = agent.control.asked.deadline - run.now.steady
    if left > 0:
        run.commands.append(SetTimer(Timer(agent.number), left / NANOSECONDS))
    else:
        clear_deadline(run, agent)
        pass_deadline(run, agent)


def clear_deadline(run: Activation, agent: Agent) -> None:
    if agent.control.asked.armed:
        run.commands.append(ClearTimer(Timer(agent.number)))


def pass_deadline(run: Activation, agent: Agent) -> None:
    """A deadline that falls due while the end is being saved comes too late to alter that end."""
    if not is_ending(run, agent):
        send(run, agent, cancel.Tick(agent.control.asked.deadline))


def is_ending(run: Activation, agent: Agent) -> bool:
    if agent.number == ROOT:
        return run.stage in (Stage.ENDING, Stage.RELEASING)
    return agent.life.phase is child.Phase.LEAVING


def abort_work(run: Activation, agent: Agent) -> None:
    abort_model_or_hooks(run, agent)
    for slot, body in agent.bodies.items():
        if body is Body.RUNNING:
            agent.bodies[slot] = Body.ABORTED
            run.commands.append(Abort(agent.number, slot))


def abort_model_or_hooks(run: Activation, agent: Agent) -> None:
    if agent.activity in _ABORTABLE and not agent.aborted:
        agent.aborted = True
        run.commands.append(Abort(agent.number))


def cut(run: Activation, root: Agent) -> None:
    """Steering cuts the model call or the tools under way. Background children go on (Q2)."""
    is_working = root.activity in (Activity.STREAMING, Activity.CONSULTING) or bool(root.bodies)
    if is_working and not (root.cut or is_cancelling(root)):
        root.cut = True
        abort_work(run, root)
        for number in root.live:
            if not run.agents[number].conversation.background:
                send(run, run.agents[number], tree.TearDown())


def fail(run: Activation, error: BaseException) -> None:
    """The activation ends as failed, with the first such error."""
    if run.error is None:
        run.error = error
    halt(run, run.root)
    if isinstance(error, OwnershipLost):  # what is in flight could never be saved
        request(run, run.root, ABANDON._replace(cancels=False))


def fail_model(run: Activation, agent: Agent, error: BaseException) -> None:
    """A model's error ends the background child that it is in, or else the activation (T5)."""
    scopes = agent.conversation.scopes
    if scopes and isinstance(error, Exception):
        top = run.agents[scopes[-1]]
        top.error = top.error or error
        halt(run, top)
    else:
        fail(run, error)


def halt(run: Activation, top: Agent) -> None:
    """Nothing more begins, and streams are closed. Tools finish, so that none is left in doubt."""
    for agent in live_subtree(run, top):
        agent.failed = True
        abort_model_or_hooks(run, agent)
        run.wake(agent)


def live_subtree(run: Activation, top: Agent) -> Iterator[Agent]:
    members = [top]
    for agent in members:
        yield agent
        members += (run.agents[number] for number in agent.live)
