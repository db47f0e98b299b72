"""Joins the managed loop to a run (L1-L11). See `machines.loop_manager`."""

import hashlib
from typing import Any

from safepoint._engine import loop_commands, recording, writes
from safepoint._engine.activation import Activation, Activity, Agent, Proposal, Purpose
from safepoint._engine.commands import ShowIteration
from safepoint._engine.inputs import GrantLoop
from safepoint._engine.state import ROOT
from safepoint._errors import Refused
from safepoint._journal import records
from safepoint._journal.letters import read_body
from safepoint._journal.records import Record
from safepoint.machines import loop_events, loop_manager, loop_state, plan
from safepoint.machines.loop_manager import Verdict


def current(run: Activation) -> loop_state.State:
    return run.state.loop or loop_manager.initial


def step(run: Activation, event: loop_events.Event) -> Any:
    """Record the event if it changes anything, and return the loop's reply."""
    before = current(run)
    after, reply = loop_manager.step(before, event)
    if isinstance(event, loop_events.Round):
        recording.add(run, records.loop(loop_events.encode_event(event), reply.admitted))
    elif after is not before:
        recording.add(run, records.loop(loop_events.encode_event(event)))
    return reply


def activate(run: Activation, iterations: int | None) -> None:
    """From here on, each of the root's model calls is charged to the loop."""
    rules = run.root.rules.loop
    if rules is not None:
        ceilings = loop_events.Activate(rules.max_iterations, rules.max_total_rounds)
    elif iterations is not None:
        ceilings = loop_events.Activate(iterations, loop_events.MAX_ROUNDS)
    else:
        ceilings = current(run).ceilings
    run.manages_loop = True
    step(run, ceilings)


def start(run: Activation, objective: str, iterations: int) -> None:
    """The host's own start, before any round."""
    command = loop_manager.host_start(
        current(run),
        objective,
        max_iterations=iterations,
        max_total_rounds=current(run).ceilings.max_total_rounds,
        operation_id=_derived_uuid(run, "start"),
        new_generation=_new_generation(run),
    )
    verdict = step(run, command)
    if verdict.refusal is not None:
        reason = verdict.document.get("detail", verdict.refusal)
        raise Refused(
            f"a loop of {iterations} iterations cannot start ({reason}); it must fit the "
            "agent's LoopControl, and the run's last loop must have ended"
        )


def charge_round(run: Activation, root: Agent) -> None:
    conversation = root.conversation
    is_prompted = conversation.prompted or "steer" in run.queues
    admission = step(run, loop_events.Round(is_prompted, conversation.unanswered))
    root.charged = admission.admitted
    if admission.objective is not None:
        recording.add(run, records.user(ROOT, admission.objective, "objective"))
        core = current(run).core
        run.queued.events.append(
            ShowIteration(core.started, core.max_iterations, admission.objective)
        )


def judge(run: Activation, arguments: object, origin: loop_events.Origin) -> Verdict:
    request = loop_commands.parse(arguments)
    if isinstance(request, Verdict):
        return request
    rules = run.root.rules.loop
    command = loop_events.Command(
        request,
        origin,
        new_generation=_new_generation(run),
        plan_mode=plan.gates(run.state.plan, harmless=False),
        work_open=run.state.has_open_work,
        output_limit=None if rules is None else rules.output_limit,
    )
    verdict: Verdict = step(run, command)
    return verdict


def apply_command(run: Activation, root: Agent) -> None:
    """A supervisor's letter leaves the inbox in the write that saves its verdict (L8)."""
    letter_id = run.loop_commands.pop(0)
    body = read_body(run.letters[letter_id])
    origin = loop_events.Origin(loop_events.Sender.SUPERVISOR, body["grant_id"])
    recording.add(run, records.verdict(letter_id, judge(run, body["command"], origin).document))
    run.queued.awaited = True  # the verdict is saved even if its sender has withdrawn the letter
    root.activity = Activity.PROPOSING
    writes.propose(run, Proposal(Purpose.TAKE_COMMAND, take=(letter_id,)))


def stop(run: Activation) -> None:
    if not run.manages_loop:
        activate(run, None)
    step(run, loop_events.HostStop())


def grant(run: Activation, asked: GrantLoop) -> None:
    if run.state.loop is None:
        raise Refused("this run has no managed loop; give the agent loop=LoopControl(...)")
    iterations, rounds = run.state.loop.ceilings
    event = loop_events.Grant(
        asked.grant_id,
        tuple(map(loop_events.Action, asked.actions)),
        iterations if asked.max_iterations is None else asked.max_iterations,
        rounds if asked.max_total_rounds is None else asked.max_total_rounds,
    )
    step(run, event)


def completion() -> Record:
    return records.loop(loop_events.encode_event(loop_events.Complete()))


def _new_generation(run: Activation) -> str:
    return _derived_uuid(run, f"after {current(run).generation}")


def _derived_uuid(run: Activation, purpose: str) -> str:
    digits = hashlib.sha256(f"{run.nonce} {purpose}".encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
