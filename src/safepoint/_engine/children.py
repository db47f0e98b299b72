"""Starts and stops sub-agents, and hands their ends to their parents (T1, T3, T5-T7).

A sub-agent is a row of state, and `machines.child` is its life.
"""

from typing import Any

from safepoint._engine import (
    acts,
    alarms,
    bodies,
    fold,
    models,
    recording,
    scheduling,
    stopping,
    waits,
    wording,
    writes,
)
from safepoint._engine.activation import Activation, Activity, Agent, Body, Cause
from safepoint._engine.commands import Resolve
from safepoint._engine.inputs import StopRequested
from safepoint._engine.requests import SAFE_POINTS, StopRequest
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import Call, ChildEnd, Conversation
from safepoint._journal import records
from safepoint.machines import child as life
from safepoint.machines import latch, tree, turn
from safepoint.machines.call import Outcome
from safepoint.machines.cancel import CancelOutcome


def enrol(run: Activation, conversation: Conversation, rules: AgentRules) -> Agent:
    """Make the row of an agent, beneath its parent's."""
    owners = (conversation.number,) if rules.has_hooks else ()
    agent = Agent(conversation, rules, rules.asks_on_unknown, owners, rules.hooks_may_wait)
    agent.policy_owners = (conversation.number,) if rules.has_policies else ()
    agent.policies_may_wait, agent.retry = rules.policies_may_wait, rules.retry
    if conversation.parent is not None:
        parent = run.agents[conversation.parent]
        agent.asks_on_unknown |= parent.asks_on_unknown
        agent.hook_owners += parent.hook_owners
        agent.hooks_may_wait |= parent.hooks_may_wait
        agent.policy_owners += parent.policy_owners  # an ancestor's have the last word
        agent.policies_may_wait |= parent.policies_may_wait
        if agent.retry is None and parent.retry is not None:
            agent.retry = parent.retry._replace(fallbacks=())  # those suit the parent's work
        if conversation.background:
            parent.dormant[conversation.number] = None
    run.agents[conversation.number] = agent
    return agent


def enrol_descendants(run: Activation, root: Agent) -> None:
    """Make the rows of the children that earlier activations left open."""
    parents = [root]
    for parent in parents:
        for conversation in run.state.open_children(parent.conversation):
            parents.append(enrol(run, conversation, _rules_of(parent, conversation.name)))


def _rules_of(parent: Agent, tool: str) -> AgentRules:
    rules = parent.rules.sub_agent(tool)
    assert rules is not None
    return rules


def create(run: Activation, parent: Agent, call: Call, task: str, background: bool) -> Agent:
    recording.add(run, records.child(parent.number, call.index, background))
    assert call.child is not None
    child = enrol(run, run.state.conversations[call.child], _rules_of(parent, call.request.name))
    if child.rules.instructions is not None:
        recording.add(run, records.instructions(child.number, child.rules.instructions))
    recording.add(run, records.user(child.number, task, "task"))
    return child


def activate(run: Activation, agent: Agent) -> None:
    """Start an agent. One that starts again still stands at the safe point where it stopped."""
    agent.life = life.step(agent.life, life.Start())[0]
    if not agent.has_run:
        agent.has_run = True
        fold.step_turn(agent.conversation, turn.Activate())
        if agent.rules.has_hooks:
            agent.latch = latch.State(calls=agent.conversation.subtree_replies)
    models.bind(run, agent)
    scheduling.survey(agent)
    if agent.rules.max_result != agent.conversation.max_result:
        recording.add(run, records.clip(agent.number, agent.rules.max_result))


def start(run: Activation, parent: Agent, child: Agent) -> None:
    activate(run, child)
    child.control, child.failed = tree.initial, parent.failed
    rouse(run, child)
    parent.live[child.number] = None
    parent.live_in_background += child.conversation.background
    for event in tree.adopt(parent.control):
        stopping.send(run, child, event)
    run.wake(child)
    start_ready(run, child)


def start_ready(run: Activation, parent: Agent) -> None:
    """Start the background children in which a wait is over (D3).

    A parent whose own calls all wait would start none, and the run would be due for ever.
    """
    if parent.conversation.parked and parent.conversation.calls:
        ready = alarms.ready_calls(run.state, run.now.wall)
        above = {each.number for within, _ in ready for each in run.state.lineage(within)}
        for number in [number for number in parent.dormant if number in above]:
            del parent.dormant[number]
            start(run, parent, run.agents[number])


def start_dormant(run: Activation, parent: Agent) -> None:
    dormant, parent.dormant = parent.dormant, {}
    for number in dormant:
        start(run, parent, run.agents[number])


def run_for(run: Activation, parent: Agent, call: Call, task: str) -> None:
    """The body of a call to a sub-agent. A child that exists goes on from where it was (T6)."""
    if call.child is None:
        child = create(run, parent, call, task, background=False)
    elif (end := run.state.conversations[call.child].end) is None:
        child = run.agents[call.child]
    else:
        give_result(run, parent, call, end)
        bodies.leave(run, parent, call.index)
        return
    child.slot = call.index
    start(run, parent, child)


def give_result(run: Activation, parent: Agent, call: Call, end: ChildEnd) -> None:
    outcome = Outcome.OK if end.status == "completed" else Outcome.FAILED
    recording.finish(run, parent.conversation, call, end.text, outcome)


def recall(run: Activation, parent: Agent, timeout: float | None) -> None:
    """Stop the background children. They stay open, and go on if their parent does."""
    asked = StopRequest(SAFE_POINTS, timeout, recursive=True, cancels=False)
    for number in parent.live:
        _step(run.agents[number], life.Recall())
        stopping.request(run, run.agents[number], asked)
    parent.activity = Activity.STOPPING_CHILDREN


def rouse(run: Activation, parent: Agent) -> None:
    """Have every open background child started again, for what held it up may have gone."""
    for conversation in run.state.open_children(parent.conversation):
        if conversation.background:
            _step(run.agents[conversation.number], life.Rouse())
            parent.dormant[conversation.number] = None


def rouse_one(run: Activation, parent: Agent, child: Agent) -> None:
    """A parent that waits for its calls would not start the child until they are over."""
    _step(child, life.Rouse())
    parent.dormant[child.number] = None
    if parent.bodies and acts.may_begin(parent):
        del parent.dormant[child.number]
        start(run, parent, child)
        waits.on_child_restarted(parent, child.number)


def complete(run: Activation, child: Agent) -> None:
    finish(run, child, "completed", child.conversation.last_text)


def stop(run: Activation, child: Agent) -> None:
    """A stop of its own is its parent's result (T5). Any other leaves that call open (T3)."""
    stopped_by, last_text = acts.cause(child), child.conversation.last_text
    if child.error is not None:
        # An error's message may quote a key, so only its type is kept.
        status, text = "failed", f"The sub-agent failed: {type(child.error).__name__}"
    elif stopped_by is Cause.CANCEL:
        status = "timed_out" if child.control.asked.timed_out else "cancelled"
        is_late = (
            child.slot is not None and _parent(run, child).bodies[child.slot] is Body.TIMED_OUT
        )
        text = wording.child_stopped("its timeout" if is_late else "a cancel", last_text)
    elif stopped_by is Cause.HOOK:
        assert child.vote is not None
        status, text = "stopped", wording.child_stopped(": ".join(child.vote), last_text)
    elif stopped_by is Cause.MAX_ROUNDS:
        limit = f"its limit of {child.rules.max_rounds} rounds"
        status, text = "stopped", wording.child_stopped(limit, last_text)
    else:
        _step(child, life.Halt())
        report_to_parent(run, child)
        return
    finish(run, child, status, text)


def finish(run: Activation, child: Agent, status: str, text: str) -> None:
    _step(child, life.Finish())
    recording.end_child(run, child.conversation, status, text)
    forget_ended(run, child)
    report_to_parent(run, child)


def report_to_parent(run: Activation, child: Agent) -> None:
    """The child's last records and what they mean for its parent's call share one write."""
    if child.slot is not None:
        parent = _parent(run, child)
        call = parent.conversation.calls[child.slot]
        bodies.clear_timeout(run, parent, child.slot)  # the save is no part of the attempt
        if child.conversation.end is None:
            bodies.abort(run, parent, call)
        else:
            give_result(run, parent, call, child.conversation.end)
        run.queued.agents[child.number] = None
    run.wake(child)


def forget_ended(run: Activation, top: Agent) -> None:
    """Drop the rows of the descendants that were closed along with this agent's calls."""
    closed = [top]
    for parent in closed:
        for number in parent.conversation.children:
            child = run.agents.get(number)
            if child is not None and child.conversation.end is not None and not child.life.has_end:
                closed.append(run.agents.pop(number))


def leave(run: Activation, child: Agent) -> None:
    """Once its last records are saved, tell its cancel handles and its parent."""
    if writes.request_save(run, child):
        return
    conversation, slot = child.conversation, child.slot
    _step(child, life.Leave())
    stopping.clear_deadline(run, child)
    child.control, child.slot = tree.initial, None
    if child.cancel_asked:
        saved_end = conversation.end if writes.is_saved(run, child) else None
        run.commands.append(Resolve(child.number, outcome_of(saved_end)))
    if child.life.has_end:
        del run.agents[child.number]
    assert conversation.parent is not None
    parent = run.agents.get(conversation.parent)
    if parent is None:  # it was closed while this end was being saved
        return
    if child.number in parent.live:
        del parent.live[child.number]
        if slot is not None:
            bodies.leave(run, parent, slot)
        else:
            _leave_background(run, parent, child)
    waits.on_child_left(run, parent, conversation)


def _leave_background(run: Activation, parent: Agent, child: Agent) -> None:
    if child.life.phase is life.Phase.DORMANT:
        parent.dormant[child.number] = None
    parent.live_in_background -= 1
    if not parent.live_in_background:
        if parent.activity is Activity.STOPPING_CHILDREN:
            parent.activity = None
        run.wake(parent)


def outcome_of(end: ChildEnd | None) -> CancelOutcome:
    if end is not None and end.status in (CancelOutcome.CANCELLED, CancelOutcome.TIMED_OUT):
        return CancelOutcome(end.status)
    return CancelOutcome.ALREADY_ENDED


def cancel(run: Activation, asked: StopRequested) -> None:
    """A child that is not running stands at a safe point, and so ends at once (T5)."""
    child = run.agents.get(asked.agent)
    if child is None:
        run.commands.append(Resolve(asked.agent, CancelOutcome.ALREADY_ENDED))
        return
    child.cancel_asked = True
    child.life, effects = life.step(child.life, life.Cancel())
    if life.Effect.REQUEST in effects:
        stopping.request(run, child, asked.request, asked.at)
    elif life.Effect.RECORD_END in effects:
        cancel_idle(run, child)


def time_out(run: Activation, parent: Agent, call: Call) -> None:
    """The sub-agent is cut alone, and what it had begun comes under the guard (E2, H11)."""
    assert call.child is not None
    parent.bodies[call.index] = Body.TIMED_OUT
    cancel(run, StopRequested(call.child, StopRequest(SAFE_POINTS, 0, recursive=True)))


def cancel_idle(run: Activation, child: Agent) -> None:
    recording.end_child(run, child.conversation, "cancelled", wording.child_stopped("a cancel"))
    forget_ended(run, child)
    _parent(run, child).dormant.pop(child.number, None)
    run.freed_a_call = True
    run.wake(child)


def _parent(run: Activation, child: Agent) -> Agent:
    assert child.conversation.parent is not None
    return run.agents[child.conversation.parent]


def _step(child: Agent, event: Any) -> None:
    child.life = life.step(child.life, event)[0]
