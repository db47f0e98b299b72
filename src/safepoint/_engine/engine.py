"""Takes each input to the module that it concerns, and lets every agent that it woke act."""

from collections.abc import Callable
from typing import Any

from safepoint._engine import (
    acts,
    answering,
    bodies,
    calls,
    children,
    compaction,
    ending,
    hooks,
    host,
    inbox,
    inputs,
    loops,
    opening,
    policies,
    recording,
    replies,
    retries,
    saving,
    sessions,
    steps,
    stopping,
    waits,
    wording,
    writes,
)
from safepoint._engine.activation import Activation, Agent, Stage
from safepoint._engine.acts import Act
from safepoint._engine.commands import (
    BACKOFF,
    CallModel,
    Command,
    Compact,
    Consult,
    Offer,
    PollHooks,
    Resolve,
    RunSession,
    RunStep,
    RunTool,
    Write,
)
from safepoint._engine.inputs import Input, Now
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import ROOT
from safepoint._errors import Refused
from safepoint._journal import records
from safepoint.machines import child, interrupt
from safepoint.machines.cancel import CancelOutcome

_RUNNING, _LEAVING = Stage.RUNNING, child.Phase.LEAVING
_AT_WORK = frozenset({child.Phase.LIVE, child.Phase.STOPPING})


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
        run = self.run
        run.now = now
        dispatch(run, event)
        return run_agents(run)

    def begin(self, offer: Offer, now: Now) -> tuple[bool, list[Command]]:
        """Whether the offered work begins, at this very instant."""
        run = self.run
        run.now = now
        return BEGINNINGS[type(offer)](run, offer), run_agents(run)

    def batch(self) -> writes.Batch:
        """What the write that has just begun holds."""
        return writes.batch(self.run)


# Inputs


def dispatch(run: Activation, event: Input) -> None:
    if run.stage is not _RUNNING and must_defer(run, event):
        run.deferred.append(event)
    else:
        HANDLERS[type(event)](run, event)


def must_defer(run: Activation, event: Input) -> bool:
    """What cannot be judged until it is known whether the run opens, or goes on after all."""
    if isinstance(event, inputs.InboxChanged | inputs.OwnerChanged):
        return run.stage in (Stage.NEW, Stage.OPENING)
    changes_the_run = isinstance(event, inputs.HostAsked | inputs.Signalled | inputs.Answered) or (
        isinstance(event, inputs.StopRequested) and event.agent != ROOT
    )
    return changes_the_run and run.stage in (Stage.ENDING, Stage.RELEASING)


def _dispatch_deferred(run: Activation) -> None:
    deferred, run.deferred = run.deferred, []
    for event in deferred:
        dispatch(run, event)


def _on_open(run: Activation, opened: inputs.Open) -> None:
    try:
        opening.record_opening(run, opened)
    except (Refused, ValueError) as error:
        stopping.fail(run, error)
    else:
        _take_inbox(run, opened.inbox)
    if run.error is None:
        opening.save_opening(run, opened)
    elif isinstance(run.error, opening.GaveUp):
        opening.save_giving_up(run)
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


def _take_inbox(run: Activation, latest: inputs.Inbox) -> None:
    for request in inbox.update(run, latest):
        dispatch(run, request)
    if run.cutting:  # after the cancels, which win over a cut (Q2)
        stopping.cut(run, run.root)


def _on_owner_change(run: Activation, lost: inputs.OwnerChanged) -> None:
    if run.stage not in (Stage.RELEASING, Stage.OVER):
        stopping.fail(run, lost.error)


def _on_written(run: Activation, written: inputs.Written) -> None:
    saving.on_written(run, written.accepted)
    if run.deferred:
        _dispatch_deferred(run)
    if written.inbox is not None:
        dispatch(run, inputs.InboxChanged(written.inbox))


def _on_released(run: Activation, event: inputs.Released) -> None:
    run.stage = Stage.OVER
    _dispatch_deferred(run)
    ending.on_released(run)


def _on_timer(run: Activation, fired: inputs.TimerFired) -> None:
    agent, slot = run.agents[fired.timer.agent], fired.timer.slot
    if slot is None:
        stopping.pass_deadline(run, agent)
    elif slot == BACKOFF:
        retries.on_timer(run, agent)
    elif slot in agent.waits:
        waits.on_lease_over(run, agent, slot)
    elif (call := agent.conversation.calls[slot]).child is None:
        bodies.time_out(run, agent, slot)
    else:
        children.time_out(run, agent, call)


HANDLERS: dict[type, Callable[[Activation, Any], None]] = {
    inputs.Open: _on_open,
    inputs.Go: _on_go,
    inputs.StopRequested: on_stop_request,
    inputs.CallbackAdded: add_callback,
    inputs.DataChanged: host.on_data,
    inputs.HostAsked: host.on_request,
    inputs.Failed: _on_error,
    inputs.InboxChanged: _on_inbox,
    inputs.Signalled: inbox.on_signal,
    inputs.Answered: answering.on_answers,
    inputs.OwnerChanged: _on_owner_change,
    inputs.Written: _on_written,
    inputs.WriteFailed: saving.on_failure,
    inputs.Found: saving.on_found,
    inputs.Released: _on_released,
    inputs.Replied: replies.on_reply,
    inputs.ArgumentsChecked: calls.on_checked,
    inputs.Measured: compaction.on_measured,
    inputs.Compacted: compaction.on_compacted,
    inputs.Consulted: policies.on_verdict,
    inputs.ThreadsCounted: calls.on_threads,
    inputs.StepAsked: steps.on_step,
    inputs.StepEnded: steps.on_step_end,
    inputs.WaitAsked: steps.on_wait,
    inputs.ToolEnded: bodies.on_end,
    inputs.Voted: hooks.on_votes,
    inputs.TimerFired: _on_timer,
    inputs.ModelAsked: sessions.on_model_asked,
    inputs.ToolAsked: sessions.on_tool_asked,
    inputs.AskDropped: sessions.on_ask_dropped,
    inputs.SessionEnded: sessions.on_ended,
}


# Offers


def _begin_act(
    run: Activation, offer: CallModel | PollHooks | Compact | Consult | RunSession
) -> bool:
    agent = run.agents[offer.agent]
    if not still_stands(run, agent, act := _OFFERED_BY[type(offer)]):
        agent.activity = None
        run.wake(agent)
        return False
    STARTERS[act](run, agent)
    return True


def still_stands(run: Activation, agent: Agent, offered: Act) -> bool:
    """A cancel or a message may have come since the offer."""
    return acts.next_act(run, agent) is offered


def _begin_write(run: Activation, offer: Write) -> bool:
    writes.begin(run)
    return True


_OFFERED_BY = {
    CallModel: Act.CALL_MODEL,
    PollHooks: Act.POLL_HOOKS,
    Compact: Act.COMPACT,
    Consult: Act.JUDGE,
    RunSession: Act.START_SESSION,
}
STARTERS: dict[Act, Callable[[Activation, Agent], None]] = {
    Act.CALL_MODEL: replies.begin,
    Act.POLL_HOOKS: hooks.begin,
    Act.COMPACT: compaction.begin,
    Act.JUDGE: policies.begin,
    Act.START_SESSION: sessions.begin,
}
BEGINNINGS: dict[type, Callable[[Activation, Any], bool]] = {
    **dict.fromkeys(_OFFERED_BY, _begin_act),
    RunStep: steps.begin,
    RunTool: calls.begin_tool,
    Write: _begin_write,
}


# Acts


def run_agents(run: Activation) -> list[Command]:
    """Let the agents act until each of them waits for something."""
    while run.awake:
        awake, run.awake = run.awake, {}
        for number in awake:
            if (agent := run.agents.get(number)) is not None:
                advance(run, agent)
    commands, run.commands = run.commands, []
    return commands


def advance(run: Activation, agent: Agent) -> None:
    if agent.life.phase is _LEAVING:
        children.leave(run, agent)
        if agent.owes_a_restart:
            answering.on_leaving(run, agent)
        return
    if agent.waits:
        waits.attend(run, agent)
    if agent.owed:
        steps.attend(run, agent)
    if agent.session is not None:
        sessions.attend(run, agent, agent.session)
    while is_free(run, agent):
        act = acts.next_act(run, agent)
        if agent.hook_owners and act not in _USES_A_POLL:
            hooks.release(run, agent)
        PERFORMERS[act](run, agent)
        if act in _ENDS_IN_WAITING:
            return


def is_free(run: Activation, agent: Agent) -> bool:
    return (
        agent.activity is None
        and run.stage is _RUNNING
        and agent.life.phase in _AT_WORK
        and (bool(agent.held_back) if agent.bodies else not _awaits_results(run, agent))
    )


def _awaits_results(run: Activation, agent: Agent) -> bool:
    agent.saves_each_result = agent.saves_each_result and writes.request_save(run, agent)
    return agent.saves_each_result


def _nudge(run: Activation, agent: Agent) -> None:
    recording.add(run, records.user(agent.number, wording.NUDGE, "nudge"))


def _complete(run: Activation, agent: Agent) -> None:
    if agent.number == ROOT:
        ending.complete(run)
    else:
        children.complete(run, agent)


def _stop(run: Activation, agent: Agent) -> None:
    retries.cancel_backoff(run, agent)
    if agent.number == ROOT:
        ending.stop(run, agent)
    else:
        children.stop(run, agent)


PERFORMERS: dict[Act, Callable[[Activation, Agent], object]] = {
    Act.SAVE: writes.request_save,
    Act.WAIT: writes.request_save,
    Act.CALL_MODEL: replies.offer,
    Act.MEASURE: compaction.measure,
    Act.COMPACT: compaction.offer,
    Act.UNPARK: steps.wake_ready,
    Act.JUDGE: calls.judge_waiting,
    Act.RUN: calls.run_marked,
    Act.WITHDRAW: calls.withdraw_marked,
    Act.CLOSE: calls.close_open,
    Act.POLL_HOOKS: hooks.offer_poll,
    Act.DELIVER_STEERING: lambda run, root: inbox.deliver(run, root, "steer"),
    Act.DELIVER_FOLLOW_UPS: lambda run, root: inbox.deliver(run, root, "follow_up"),
    Act.NUDGE: _nudge,
    Act.CHARGE_ROUND: loops.charge_round,
    Act.APPLY_COMMAND: loops.apply_command,
    Act.START_CHILDREN: children.start_dormant,
    Act.JOIN_CHILDREN: lambda run, parent: None,  # the last of them wakes it
    Act.STOP_CHILDREN: lambda run, parent: children.recall(run, parent, None),
    Act.HURRY_CHILDREN: lambda run, parent: children.recall(run, parent, run.root.rules.grace),
    Act.COMPLETE: _complete,
    Act.STOP: _stop,
    Act.START_SESSION: sessions.offer,
    Act.AWAIT_SESSION: lambda run, agent: None,  # whatever the loop does next wakes it
    Act.DROP_SESSION: sessions.drop,
    Act.PUT_OFF: sessions.put_off,
    Act.SKIP: sessions.skip,
    Act.GO_ON: sessions.go_on,
    Act.FINISH: sessions.finish,
}
_ENDS_IN_WAITING = frozenset(
    {Act.SAVE, Act.WAIT, Act.CALL_MODEL, Act.POLL_HOOKS, Act.JOIN_CHILDREN, Act.AWAIT_SESSION}
)
_USES_A_POLL = frozenset({Act.POLL_HOOKS, Act.CALL_MODEL, Act.MEASURE, Act.COMPACT})
