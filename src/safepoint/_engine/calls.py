"""Judges the calls of a reply, and sets those going that may run (H2, H3, A1, A3, R4).

`machines.call` has the verdict. This module gathers the facts for it, and records it.
"""

import json
from functools import partial
from typing import Any

from safepoint._engine import bodies, children, loops, planning, recording, repeats, waits, wording
from safepoint._engine.activation import Activation, Activity, Agent, Body
from safepoint._engine.commands import CheckArguments, RunTool
from safepoint._engine.inputs import ArgumentsChecked
from safepoint._engine.rules import ToolKind, ToolRules
from safepoint._engine.state import Call
from safepoint._journal import codec, records
from safepoint.machines import call as machine
from safepoint.machines import loop_events, plan, wait
from safepoint.machines.call import Outcome, QuestionKind

_WAITING, _MARKED, _FUNCTION = machine.Phase.WAITING, machine.Phase.MARKED, ToolKind.FUNCTION
_WITH_A_BODY = (ToolKind.FUNCTION, ToolKind.SUB_AGENT, ToolKind.WAIT)


def judge_waiting(run: Activation, agent: Agent) -> None:
    """Give each waiting call its next event, once the driver has supplied the facts about all."""
    waiting = _in_phase(agent, _WAITING)
    for call in waiting:
        if call.index not in agent.problems and _runs_user_code(agent, call):
            check(run, agent, waiting)
            return
    for call in in_order_of_judging(agent, waiting):
        # A call may come under the guard while its siblings are judged.
        may_repeat = run.state.guard_log and _runs_user_code(agent, call)
        if may_repeat and repeats.lacking(run, [call.request]):
            check(run, agent, [each for each in waiting if each.index in agent.problems])
            return
        judge(run, agent, call)


def in_order_of_judging(agent: Agent, calls: list[Call]) -> list[Call]:
    """The run's own tools come first, for one of them may enter plan mode."""
    if len(calls) == 1:
        return calls
    return sorted(calls, key=partial(_is_judged_late, agent))


def _is_judged_late(agent: Agent, call: Call) -> bool:
    return bool(call.problem) or _kind(agent, call) in _WITH_A_BODY


def check(run: Activation, agent: Agent, calls: list[Call]) -> None:
    """Ask for the facts that are missing about those of the calls that run the user's code."""
    requests, unchecked = [], []
    for call in calls:
        if _runs_user_code(agent, call):
            requests.append(call.request)
            if call.index not in agent.problems:
                unchecked.append((call.index, call.request))
    compare = tuple(repeats.lacking(run, requests)) if run.state.guard_log else ()
    agent.activity = Activity.CHECKING
    run.commands.append(CheckArguments(agent.conversation.number, tuple(unchecked), compare))


def on_checked(run: Activation, checked: ArgumentsChecked) -> None:
    agent = run.agents[checked.agent]
    agent.activity = None
    agent.problems.update(checked.problems)
    run.fingerprints.update(checked.fingerprints)
    run.wake(agent)


def judge(run: Activation, agent: Agent, call: Call) -> None:
    conversation, problem = agent.conversation, _problem(agent, call)
    if problem is not None:
        refusal = machine.judge(call.state, machine.Policy(valid=False))
        assert isinstance(refusal, machine.Settle)
        recording.settle(run, conversation, call, refusal, wording.invalid(problem))
        return
    tool = agent.rules.tools[call.request.name]
    kind = _kind(agent, call)
    first_key = repeats.first_key(run, conversation, call.request) if kind is _FUNCTION else None
    policy = policy_for(run, agent, call, tool, repeats_a_call=first_key is not None)
    verdict = machine.judge(call.state, policy)
    if isinstance(verdict, machine.Settle):
        text = wording.GATED if policy.gated else wording.EXPIRED
        recording.settle(run, conversation, call, verdict, text)
    elif isinstance(verdict, machine.Ask):
        ask(run, agent, call, tool, verdict.kind)
    elif kind in _WITH_A_BODY:
        key = None if call.attempts else first_key  # a call that has begun keeps the key it had
        mark = records.start(conversation.number, call.index, tool.repeatable, tool.read_only, key)
        recording.add(run, mark)
    else:
        apply_at_once(run, agent, call, kind)


def policy_for(
    run: Activation, agent: Agent, call: Call, tool: ToolRules, repeats_a_call: bool
) -> machine.Policy:
    return machine.Policy(
        repeatable=tool.repeatable,
        needs_approval=tool.needs_approval,
        expired=call.expires is not None and run.now.wall >= call.expires,
        gated=plan.gates(run.state.plan, harmless=tool.read_only),
        repeats_unknown=repeats_a_call,
        ask_on_unknown=agent.asks_on_unknown,
    )


def ask(run: Activation, agent: Agent, call: Call, tool: ToolRules, kind: QuestionKind) -> None:
    expires = None
    if tool.approval_timeout is not None and kind is not QuestionKind.UNKNOWN:
        expires = run.now.wall + int(tool.approval_timeout * 1000)
    text = wording.question_about(call.request, kind)
    recording.ask(run, agent.conversation, call, kind, text, expires=expires)


def apply_at_once(run: Activation, agent: Agent, call: Call, kind: ToolKind) -> None:
    """A tool that acts only on the run needs no mark: its act and its result share one write."""
    asked = _arguments(kind, call)
    if kind is ToolKind.BACKGROUND_AGENT:
        child = children.create(run, agent, call, asked["task"], background=True).conversation
        text, ok = json.dumps({"child": child.address[-1], "status": "running"}), True
    elif kind is ToolKind.LOOP:
        verdict = loops.judge(run, asked, loop_events.MODEL)
        text, ok = verdict.text, verdict.refusal is None
    else:
        planning.apply(run, agent, call, kind, asked)
        return
    outcome = Outcome.OK if ok else Outcome.FAILED
    recording.settle(run, agent.conversation, call, machine.Settle(outcome), text)


def run_marked(run: Activation, agent: Agent) -> None:
    marked = _in_phase(agent, _MARKED)
    # A lone result is saved with whatever follows it, before the next model call at the latest.
    agent.saves_each_result = len(marked) > 1
    for call in marked:
        agent.bodies[call.index] = Body.OFFERED
    for call in marked:
        kind = _kind(agent, call)
        if kind is _FUNCTION:
            run.commands.append(
                RunTool(agent.number, call.index, call.request, call.key, call.answers)
            )
            continue
        bodies.begin(run, agent, call, Body.BUILT_IN)
        if kind is ToolKind.WAIT:
            waits.begin(run, agent, call, _arguments(kind, call))
        else:
            children.run_for(run, agent, call, _arguments(kind, call)["task"])


def begin_tool(run: Activation, offer: RunTool) -> bool:
    agent = run.agents[offer.agent]
    body = Body.SHIELDED if agent.rules.tools[offer.call.name].shield else Body.RUNNING
    return bodies.begin(run, agent, agent.conversation.calls[offer.slot], body)


def withdraw_marked(run: Activation, agent: Agent) -> None:
    for call in _in_phase(agent, _MARKED):
        recording.add(run, records.withdraw(agent.number, call.index))


def close_open(run: Activation, agent: Agent) -> None:
    """Steering has cut the round."""
    recording.close_calls(run, agent.conversation)
    children.forget_ended(run, agent)
    agent.cut = agent.stalled = agent.poll_owed = False


def _in_phase(agent: Agent, phase: machine.Phase) -> list[Call]:
    return [call for call in agent.conversation.calls if call.state.phase is phase]


def _kind(agent: Agent, call: Call) -> ToolKind:
    """A call that has a child goes on waiting for it, though its tool be a background one now."""
    return (
        ToolKind.SUB_AGENT if call.child is not None else agent.rules.tools[call.request.name].kind
    )


def _runs_user_code(agent: Agent, call: Call) -> bool:
    return call.problem is None and _kind(agent, call) is _FUNCTION


def _problem(agent: Agent, call: Call) -> str | None:
    """Why the call cannot run. A check is good for one judging, as its values are for one run."""
    if call.problem is not None:
        return call.problem
    if call.index in agent.problems:
        fault = agent.problems.pop(call.index)
    else:
        kind = _kind(agent, call)
        fault = _fault(kind, _arguments(kind, call))
    return None if fault is None else f"its arguments are invalid: {fault}"


def _arguments(kind: ToolKind, call: Call) -> dict[str, Any]:
    """Of a call to one of the run's own tools."""
    given = codec.parse_object(call.request.arguments) or {}
    if kind is not ToolKind.WAIT:
        return given
    ids = given.get("children") or []
    if isinstance(ids, list) and all(isinstance(name, str) for name in ids):
        ids = list(dict.fromkeys(ids))
    else:
        ids = None
    return {"children": ids, "until": given.get("until") or wait.Until.ALL.value}


def _fault(kind: ToolKind, given: dict[str, Any]) -> str | None:
    needs: list[tuple[object, str]] = []
    if kind in (ToolKind.SUB_AGENT, ToolKind.BACKGROUND_AGENT):
        task = given.get("task")
        needs = [
            (isinstance(task, str), "task must be a string"),
            (str(task).strip(), "task is blank"),
        ]
    elif kind is ToolKind.WAIT:
        needs = [
            (given["children"] is not None, "children must be a list of ids"),
            (given["until"] in tuple(wait.Until), f"until must be one of {', '.join(wait.Until)}"),
        ]
    elif kind is ToolKind.SET_PLAN_PHASE:
        phases = ", ".join(plan.WORKING)
        needs = [(given.get("phase") in plan.WORKING, f"phase must be one of {phases}")]
    elif kind is ToolKind.SUBMIT_PLAN:
        needs = [(isinstance(given.get("plan"), str), "plan must be a string")]
    return next((fault for holds, fault in needs if not holds), None)
