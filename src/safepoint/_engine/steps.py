"""What the body of a resumable call asks for: a step, or a wait (D1-D3).

The body is answered when its agent is saved, so a step's mark is durable before it runs, and its
result before the body goes on. `resumables` keeps the tables.
"""

from safepoint._engine import alarms, recording, writes
from safepoint._engine.activation import Activation, Agent, Body
from safepoint._engine.commands import AnswerBody, RunStep, Verdict
from safepoint._engine.inputs import StepAsked, StepEnded, WaitAsked
from safepoint._engine.state import Call, Step
from safepoint._journal import records
from safepoint._journal.records import Record
from safepoint._journal.sections import LAST_MOMENT
from safepoint.machines import call as machine


def on_step(run: Activation, asked: StepAsked) -> None:
    agent = run.agents[asked.agent]
    step = _step(run, agent.conversation.calls[asked.slot], asked.name)
    if may_go_on(agent, asked.slot) and may_start(step, asked.repeatable):
        _record(run, agent, asked.slot, asked.name, "start", repeatable=asked.repeatable or None)
        agent.steps[asked.slot, asked.name] = Body.OFFERED
    _owe(run, agent, asked.slot, asked.name)


def may_go_on(agent: Agent, slot: int) -> bool:
    """A body that was aborted, or whose activation has failed, begins nothing more."""
    return not agent.failed and agent.bodies.get(slot) in (Body.RUNNING, Body.SHIELDED)


def may_start(step: Step, repeatable: bool) -> bool:
    is_waiting = step.state.phase is machine.Phase.WAITING
    return is_waiting and machine.may_attempt(step.state, machine.Mark(repeatable))


def begin(run: Activation, offer: RunStep) -> bool:
    """The last instant at which a stop leaves the step "not run"."""
    agent = run.agents[offer.agent]
    if may_go_on(agent, offer.slot):
        agent.steps[offer.slot, offer.name] = Body.RUNNING
        return True
    del agent.steps[offer.slot, offer.name]
    _record(run, agent, offer.slot, offer.name, "withdraw")
    return False


def on_step_end(run: Activation, ended: StepEnded) -> None:
    agent, (_, slot, name, value, error, failed) = run.agents[ended.agent], ended
    del agent.steps[slot, name]
    if value is None and error is None:
        _record(run, agent, slot, name, "abort")
    else:
        _record(run, agent, slot, name, "result", value=value, error=error, failed=failed or None)
    _owe(run, agent, slot, name)


def on_wait(run: Activation, asked: WaitAsked) -> None:
    agent, (_, slot, name, signal, seconds) = run.agents[asked.agent], asked
    call = agent.conversation.calls[slot]
    if (call.key, name) not in run.state.tool_waits:
        until = None if seconds is None else min(run.now.wall + int(seconds * 1000), LAST_MOMENT)
        _add(run, call, records.awaiting(agent.number, slot, name, signal, until))
    wait = run.state.tool_waits[call.key, name]
    time = alarms.time_of(run.state, wait)
    if not wait.is_over and time is not None and time <= run.now.wall:
        signal_id = alarms.signal_for(run.state, wait)
        _add(run, call, records.wake(agent.number, slot, name, signal_id))
    _owe(run, agent, slot, name, is_a_wait=True)


def attend(run: Activation, agent: Agent) -> None:
    """Answer the bodies that have asked, once all that the answers rely on is saved."""
    rely_on_repeats(run, agent)
    if writes.request_save(run, agent):
        return
    owed, agent.owed = agent.owed, {}
    for (slot, name), is_a_wait in owed.items():
        if not writes.is_saved(run, agent):  # a write has failed
            run.commands.append(AnswerBody(agent.number, slot, name, Verdict.STOP))
        elif (slot, name) in agent.steps:
            run.commands.append(RunStep(agent.number, slot, name))
        else:
            run.commands.append(answer(run, agent, slot, name, is_a_wait))


def rely_on_repeats(run: Activation, agent: Agent) -> None:
    """Another agent's call may have the same key, and so the same steps and waits."""
    keys = {agent.conversation.calls[slot].key for slot, _ in agent.owed}
    for group in (run.sent, run.queued):
        if group is not None and not keys.isdisjoint(group.keys):
            group.agents[agent.number] = None


def answer(run: Activation, agent: Agent, slot: int, name: str, is_a_wait: bool) -> AnswerBody:
    call, place = agent.conversation.calls[slot], (agent.number, slot, name)
    if is_a_wait:
        wait = run.state.tool_waits[call.key, name]
        return AnswerBody(*place, Verdict.SAVED if wait.is_over else Verdict.PARK, wait.value)
    step = _step(run, call, name)
    if step.state.phase is machine.Phase.DONE:
        return AnswerBody(*place, Verdict.SAVED, step.value, step.error)
    return AnswerBody(*place, Verdict.UNKNOWN if may_go_on(agent, slot) else Verdict.STOP)


def close(run: Activation, agent: Agent, slot: int) -> None:
    """The body is over, and so are the steps that it has left behind."""
    for place in [place for place in agent.steps if place[0] == slot]:
        has_begun = agent.steps.pop(place) is Body.RUNNING
        _record(run, agent, *place, "abort" if has_begun else "withdraw")
    agent.owed = {place: kind for place, kind in agent.owed.items() if place[0] != slot}


def wake_ready(run: Activation, agent: Agent) -> None:
    """Each parked call whose wait is over runs again from its top."""
    for call in agent.conversation.calls:
        if alarms.is_ready(run.state, call, run.now.wall):
            recording.add(run, records.unpark(agent.number, call.index))


def _step(run: Activation, call: Call, name: str) -> Step:
    return run.state.steps.get(call.key, {}).get(name, Step())


def _record(
    run: Activation, agent: Agent, slot: int, name: str, event: str, **fields: object
) -> None:
    record = records.step(agent.number, slot, name, event, **fields)
    _add(run, agent.conversation.calls[slot], record)


def _add(run: Activation, call: Call, record: Record) -> None:
    recording.add(run, record)
    run.queued.keys.add(call.key)


def _owe(run: Activation, agent: Agent, slot: int, name: str, is_a_wait: bool = False) -> None:
    agent.owed[slot, name] = is_a_wait
    run.wake(agent)
