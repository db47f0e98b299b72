"""Takes each input to the module that it concerns, and lets every agent that it woke act."""

from collections.abc import Callable
from typing import Any

from safepoint._engine import (
    acts,
    bodies,
    calls,
    children,
    ending,
    hooks,
    host,
    inbox,
    inputs,
    loops,
    opening,
    recording,
    replies,
    saving,
    stopping,
    waits,
    wording,
    writes,
)
from safepoint._engine.activation import Activation, Activity, Agent, Stage
from safepoint._engine.acts import Act
from safepoint._engine.commands import CallModel, Command, Offer, Resolve, RunTool, Write
from safepoint._engine.inputs import Input, Now
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import ROOT
from safepoint._errors import Refused
from safepoint._journal import records
from safepoint.machines import child, interrupt
from safepoint.machines.cancel import CancelOutcome


class Engine:
    """Every decision of one activation. It never blocks, and calls no user code."""

    __slots__ = ("run",)

    def __init__(self, run: Activation) -> None:
        self.run = run

    @classmethod
    def new(cls, rules: AgentRules) -> "Engine":
        run = Activation()
        children.enrol(run, run.state.root, rules)
        return cls(run)

    def handle(self, event: Input, now: Now) -> list[Command]:
        self.run.now = now
        take(self.run, event)
        return settle(self.run)

    def begin(self, offer: Offer, now: Now) -> tuple[bool, list[Command]]:
        """Whether the offered work begins, at this very instant."""
        self.run.now = now
        return begin(self.run, offer), settle(self.run)

    def batch(self) -> writes.Batch:
        """What the write that has just begun holds."""
        return writes.batch(self.run)


# Inputs


def take(run: Activation, event: Input) -> None:
    if run.stage is not Stage.RUNNING and has_to_wait(run, event):
        run.held.append(event)
    else:
        HANDLERS[type(event)](run, event)


def has_to_wait(run: Activation, event: Input) -> bool:
    """What cannot be judged until it is known whether the run opens, or goes on after all."""
    if isinstance(event, inputs.InboxChanged | inputs.OwnerChanged):
        return run.stage in (Stage.NEW, Stage.OPENING)
    changes_the_run = isinstance(event, inputs.HostAsked) or (
        isinstance(event, inputs.StopRequested) and event.agent != ROOT
    )
    return changes_the_run and run.stage in (Stage.ENDING, Stage.RELEASING)


def _take_held(run: Activation) -> None:
    held, run.held = run.held, []
    for event in held:
        take(run, event)


def _on_open(run: Activation, opened: inputs.Open) -> None:
    try:
        opening.record_opening(run, opened)
    except (Refused, ValueError) as error:
        stopping.fail(run, error)
    else:
        _take_inbox(run, opened.inbox)
    if run.error is None:
        opening.save_opening(run)
    else:
        ending.release(run)


def _on_go(run: Activation, event: inputs.Go) -> None:
    run.stage = Stage.RUNNING
    run.wake(run.root)


def on_stop_request(run: Activation, asked: inputs.StopRequested) -> None:
    if asked.agent == ROOT:
        stopping.request(run, run.root, asked.request, asked.at)
    elif run.stage is Stage.OVER:
        run.commands.append(Resolve(asked.agent, CancelOutcome.ALREADY_ENDED))
    else:
        children.cancel(run, asked)


def add_callback(run: Activation, event: inputs.CallbackAdded) -> None:
    stopping.send(run, run.root, interrupt.Register())


def _on_error(run: Activation, failed: inputs.Failed) -> None:
    stopping.fail(run, failed.error)
    if run.stage is Stage.NEW:
        ending.release(run)


def _on_inbox(run: Activation, changed: inputs.InboxChanged) -> None:
    if run.stage not in (Stage.RELEASING, Stage.OVER):
        _take_inbox(run, changed.inbox)


def _take_inbox(run: Activation, news: inputs.Inbox) -> None:
    for asked in inbox.update(run, news):
        take(run, asked)
    if run.cutting:  # after the cancels, which win over a cut (Q2)
        stopping.cut(run, run.root)


def _on_owner_change(run: Activation, lost: inputs.OwnerChanged) -> None:
    if run.stage not in (Stage.RELEASING, Stage.OVER):
        stopping.fail(run, lost.error)


def _on_written(run: Activation, written: inputs.Written) -> None:
    saving.on_written(run, written.accepted)
    if run.held:
        _take_held(run)
    if written.inbox is not None:
        take(run, inputs.InboxChanged(written.inbox))


def _on_released(run: Activation, event: inputs.Released) -> None:
    run.stage = Stage.OVER
    _take_held(run)
    ending.on_released(run)


def _on_timer(run: Activation, fired: inputs.TimerFired) -> None:
    agent = run.agents[fired.timer.agent]
    if fired.timer.slot is None:
        stopping.pass_deadline(run, agent)
    else:
        waits.on_lease_over(run, agent, fired.timer.slot)


HANDLERS: dict[type, Callable[[Activation, Any], None]] = {
    inputs.Open: _on_open,
    inputs.Go: _on_go,
    inputs.StopRequested: on_stop_request,
    inputs.CallbackAdded: add_callback,
    inputs.DataChanged: host.on_data,
    inputs.HostAsked: host.on_request,
    inputs.Failed: _on_error,
    inputs.InboxChanged: _on_inbox,
    inputs.OwnerChanged: _on_owner_change,
    inputs.Written: _on_written,
    inputs.WriteFailed: saving.on_failure,
    inputs.Found: saving.on_found,
    inputs.Released: _on_released,
    inputs.Replied: replies.on_reply,
    inputs.ArgumentsChecked: calls.on_checked,
    inputs.ToolEnded: bodies.on_end,
    inputs.Voted: hooks.on_votes,
    inputs.TimerFired: _on_timer,
}


def begin(run: Activation, offer: Offer) -> bool:
    if isinstance(offer, Write):
        writes.begin(run)
        return True
    if isinstance(offer, RunTool):
        return calls.begin_tool(run, offer)
    agent = run.agents[offer.agent]
    calls_model = isinstance(offer, CallModel)
    if not still_stands(run, agent, Act.CALL_MODEL if calls_model else Act.POLL_HOOKS):
        agent.activity = Activity.NOTHING
        run.wake(agent)
        return False
    if calls_model:
        replies.begin(run, agent)
    else:
        agent.activity = Activity.POLLING
    return True


def still_stands(run: Activation, agent: Agent, offered: Act) -> bool:
    """A cancel or a message may have come since the offer."""
    return acts.next_act(run, agent) is offered


# Acts


def settle(run: Activation) -> list[Command]:
    """Let the agents act until each of them waits for something."""
    while run.awake:
        awake, run.awake = run.awake, {}
        for number in awake:
            if (agent := run.agents.get(number)) is not None:
                advance(run, agent)
    commands, run.commands = run.commands, []
    return commands


def advance(run: Activation, agent: Agent) -> None:
    if agent.life.phase is child.Phase.LEAVING:
        children.leave(run, agent)
        return
    if agent.waits:
        waits.attend(run, agent)
    while is_free(run, agent):
        act = acts.next_act(run, agent)
        if agent.hook_owners and act is not Act.POLL_HOOKS and act is not Act.CALL_MODEL:
            hooks.release(run, agent)
        if not perform(run, agent, act):
            return


def is_free(run: Activation, agent: Agent) -> bool:
    return (
        agent.activity is Activity.NOTHING
        and not agent.bodies
        and run.stage is Stage.RUNNING
        and agent.life.phase in (child.Phase.LIVE, child.Phase.STOPPING)
        and not (agent.saves_each_result and _awaits_results(run, agent))
    )


def _awaits_results(run: Activation, agent: Agent) -> bool:
    agent.saves_each_result = writes.has_to_wait(run, agent)
    return agent.saves_each_result


def perform(run: Activation, agent: Agent, act: Act) -> bool:
    """False if the agent now waits to be woken."""
    is_root = agent.conversation.number == ROOT
    match act:
        case Act.SAVE:
            writes.has_to_wait(run, agent)
            return False
        case Act.CALL_MODEL:
            agent.activity = Activity.OFFERING_MODEL
            run.commands.append(CallModel(agent.conversation.number, agent.model))
        case Act.JUDGE:
            calls.judge_waiting(run, agent)
        case Act.RUN:
            calls.run_marked(run, agent)
        case Act.POLL_HOOKS:
            hooks.offer_poll(run, agent)
            return False
        case Act.WITHDRAW:
            calls.withdraw_marked(run, agent)
        case Act.CLOSE:
            calls.close_open(run, agent)
        case Act.DELIVER_STEERING | Act.DELIVER_FOLLOW_UPS:
            inbox.deliver(run, agent, "steer" if act is Act.DELIVER_STEERING else "follow_up")
        case Act.NUDGE:
            recording.add(run, records.user(agent.number, wording.NUDGE, "nudge"))
        case Act.CHARGE_ROUND:
            loops.charge_round(run, agent)
        case Act.APPLY_COMMAND:
            loops.apply_command(run, agent)
        case Act.START_CHILDREN:
            children.start_dormant(run, agent)
        case Act.STOP_CHILDREN | Act.HURRY_CHILDREN:
            children.recall(run, agent, run.root.rules.grace if act is Act.HURRY_CHILDREN else None)
        case Act.COMPLETE if is_root:
            ending.complete(run)
        case Act.COMPLETE:
            children.complete(run, agent)
        case Act.STOP if is_root:
            ending.stop(run, agent)
        case Act.STOP:
            children.stop(run, agent)
        case _:
            return False  # it joins its children, the last of which wakes it
    return True
