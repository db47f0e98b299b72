"""A call that waits for background children (T7). See `machines.wait`."""

import json
from typing import Any

from safepoint._engine import acts, bodies, recording, wording, writes
from safepoint._engine.activation import Activation, Agent, Waiting
from safepoint._engine.commands import ClearTimer, SetTimer, Timer
from safepoint._engine.state import Call, Conversation
from safepoint._journal import records
from safepoint._journal.records import Record
from safepoint.machines import wait
from safepoint.machines.call import Outcome

RUNNING_LISTED = 10  # more are only counted, or a wait for each of many children would be quadratic


def begin(run: Activation, agent: Agent, call: Call, asked: dict[str, Any]) -> None:
    if call.wait is None:
        known = _background_children(run, agent)
        ids = asked["children"] or [name for name, child in known.items() if not child.reported]
        if strangers := [name for name in ids if name not in known]:
            text = f"There is no child {strangers[0]!r}. The children are: {', '.join(known)}"
            recording.finish(run, agent.conversation, call, text, Outcome.FAILED)
            bodies.leave(run, agent, call.index)
            return
        now = run.now.wall
        lease = now + int(agent.rules.wait_lease * 1000)
        recording.add(run, records.wait(agent.number, call.index, now, ids, asked["until"], lease))
    agent.waits[call.index] = Waiting()
    run.wake(agent)


def attend(run: Activation, agent: Agent) -> None:
    """Register the waits that are saved, and give up those that nothing can wake."""
    for slot, waiting in list(agent.waits.items()):
        if waiting.state.phase is wait.Phase.IDLE:
            if writes.request_save(run, agent):
                continue
            if writes.is_saved(run, agent):  # or else its write has failed
                register(run, agent, slot)
        # A wait whose children have all stopped without an end stays open, and its agent stops.
        if slot in agent.waits and not (waiting.active and acts.may_begin(agent)):
            bodies.abort(run, agent, agent.conversation.calls[slot])
            _leave(run, agent, slot)


def register(run: Activation, agent: Agent, slot: int) -> None:
    waiting, saved = agent.waits[slot], agent.conversation.calls[slot].wait
    assert saved is not None
    awaited = _awaited(run, agent, slot)
    waiting.pending = {child.number for child in awaited if child.end is None}
    waiting.active = waiting.pending & agent.live.keys()
    running, has_error = len(waiting.pending), any(map(_is_error, awaited))
    until = wait.Until(saved.until)
    _step(
        run,
        agent,
        slot,
        wait.Register(until, running, len(awaited) - running, has_error, saved.lease),
    )
    if slot in agent.waits:
        set_lease(run, agent, slot)


def set_lease(run: Activation, agent: Agent, slot: int) -> None:
    left = agent.waits[slot].state.lease - run.now.wall
    run.commands.append(SetTimer(Timer(agent.number, slot), max(left, 0) / 1000))


def on_lease_over(run: Activation, agent: Agent, slot: int) -> None:
    _step(run, agent, slot, wait.Tick(agent.waits[slot].state.lease))


def on_child_restarted(parent: Agent, number: int) -> None:
    for waiting in parent.waits.values():
        waiting.active |= waiting.pending & {number}


def on_child_left(run: Activation, parent: Agent, child: Conversation) -> None:
    for slot, waiting in list(parent.waits.items()):
        waiting.active.discard(child.number)
        if child.end is not None and child.number in waiting.pending:
            waiting.pending.remove(child.number)
            _step(run, parent, slot, wait.ChildEnded(_is_error(child)))
        if not waiting.active:
            run.wake(parent)


def _step(run: Activation, agent: Agent, slot: int, event: Any) -> None:
    waiting = agent.waits[slot]
    waiting.state, effects = wait.step(waiting.state, event)
    if effects:
        awaited = _awaited(run, agent, slot)
        text = _report(awaited, wait.Effect.WAKE_WITH_NOTICE in effects)
        ended = [child.number for child in awaited if child.end is not None]
        call = agent.conversation.calls[slot]
        recording.finish(run, agent.conversation, call, text, Outcome.OK, reports=ended)
        _leave(run, agent, slot)


def _leave(run: Activation, agent: Agent, slot: int) -> None:
    del agent.waits[slot]
    run.commands.append(ClearTimer(Timer(agent.number, slot)))
    bodies.leave(run, agent, slot)


def _background_children(run: Activation, agent: Agent) -> dict[str, Conversation]:
    children = run.state.children(agent.conversation)
    return {child.address[-1]: child for child in children if child.background}


def _awaited(run: Activation, agent: Agent, slot: int) -> list[Conversation]:
    saved, known = agent.conversation.calls[slot].wait, _background_children(run, agent)
    assert saved is not None
    return [known[name] for name in saved.children]


def _is_error(child: Conversation) -> bool:
    return child.end is not None and child.end.status != "completed"


def _report(awaited: list[Conversation], lease_is_over: bool) -> str:
    running = [child.number for child in awaited if child.end is None]
    unlisted = set(running[RUNNING_LISTED:])
    report: Record = {"children": [_entry(c) for c in awaited if c.number not in unlisted]}
    report |= {"more_running": len(unlisted)} if unlisted else {}
    report |= {"notice": wording.LEASE_OVER} if lease_is_over else {}
    return json.dumps(report, ensure_ascii=False)


def _entry(child: Conversation) -> Record:
    if child.end is None:
        return {"child": child.address[-1], "status": "running"}
    return {"child": child.address[-1], "status": child.end.status, "result": child.end.text}
