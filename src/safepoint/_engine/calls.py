"""Judges the calls of a reply, and sets those going that may run (H2, H3, A1, A3, E1, E3, R4).

`machines.call` has the verdict. This module gathers the facts for it, and records it.
"""

import json
from functools import partial

from safepoint._engine import (
    arguments,
    bodies,
    children,
    loops,
    planning,
    policies,
    recording,
    repeats,
    resumables,
    scheduling,
    waits,
    wording,
)
from safepoint._engine.activation import Activation, Activity, Agent, Body
from safepoint._engine.commands import CheckArguments, CountThreads, RunTool
from safepoint._engine.inputs import ArgumentsChecked, ThreadsCounted
from safepoint._engine.repeats import Repeat
from safepoint._engine.rules import ToolKind, ToolRules
from safepoint._engine.state import Call
from safepoint._journal import records
from safepoint.machines import call as machine
from safepoint.machines import loop_events, plan
from safepoint.machines.call import Outcome, QuestionKind

_FUNCTION = ToolKind.FUNCTION
_WITH_A_BODY = (ToolKind.FUNCTION, ToolKind.SUB_AGENT, ToolKind.WAIT)


def judge_waiting(run: Activation, agent: Agent) -> None:
    """Give each call whose turn has come its next event, once the facts about all are in."""
    if agent.to_vet:
        policies.offer(run, agent, agent.to_vet[0])
        return
    due = scheduling.due(agent)
    for call in due:
        if call.index not in agent.problems and _runs_user_code(agent, call):
            check(run, agent, due)
            return
    if agent.policy_owners:
        agent.to_vet = unvetted(agent, due)
        if agent.to_vet:
            return
    if agent.threads is None and _is_sequential(agent, due[0]):
        agent.activity = Activity.CHECKING
        run.commands.append(CountThreads(agent.number))
        return
    if not agent.held_back and len(agent.conversation.waiting) > len(due):
        scheduling.hold_back(agent, due)
    for call in in_order_of_judging(agent, due):
        # A call may come under the guard while its siblings are judged.
        may_repeat = run.state.guard_log and _runs_user_code(agent, call)
        if may_repeat and repeats.lacking(run, [call]):
            check(run, agent, [each for each in due if each.index in agent.problems])
            return
        judge(run, agent, call)
    agent.threads = None


def unvetted(agent: Agent, due: list[Call]) -> list[int]:
    """The policies see only valid calls."""
    return [call.index for call in due if not call.is_vetted and _problem(agent, call) is None]


def on_threads(run: Activation, counted: ThreadsCounted) -> None:
    agent = run.agents[counted.agent]
    agent.activity, agent.threads = None, counted.living
    run.wake(agent)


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
            requests.append(call)
            if call.index not in agent.problems:
                unchecked.append((call.index, call.request))
    compare = tuple(repeats.lacking(run, requests))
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
    agent.problems.pop(call.index, None)  # a check is good for one judging, as its values are
    if problem is not None:
        refusal = machine.judge(call.state, machine.Policy(valid=False))
        assert isinstance(refusal, machine.Settle)
        recording.settle(run, conversation, call, refusal, wording.invalid(problem))
        return
    tool = agent.rules.tools[call.request.name]
    kind = _kind(agent, call)
    repeat = repeats.find(run, conversation, call) if kind is _FUNCTION else None
    policy = policy_for(run, agent, call, tool, repeat)
    verdict = machine.judge(call.state, policy)
    if isinstance(verdict, machine.Settle):
        text = wording.GATED if policy.gated else wording.EXPIRED
        recording.settle(run, conversation, call, verdict, text)
    elif isinstance(verdict, machine.Ask):
        ask(run, agent, call, tool, verdict.kind, repeat)
    elif call.may_repeat_unasked and is_an_unasked_repeat(run, call, policy, repeat):
        ask(run, agent, call, tool, QuestionKind.REPEAT, repeat)
    elif agent.threads and tool.sequential:
        recording.settle(run, conversation, call, machine.close(call.state), wording.THREAD_LIVES)
        children.forget_ended(run, agent)
    elif kind in _WITH_A_BODY:
        key = repeats.key_for(run, call, repeat)
        flags = (policy.repeatable or tool.repeatable, tool.read_only)
        recording.add(run, records.start(agent.number, call.index, *flags, key, tool.resumable))
    else:
        apply_at_once(run, agent, call, kind)


def policy_for(
    run: Activation, agent: Agent, call: Call, tool: ToolRules, repeat: Repeat | None
) -> machine.Policy:
    # A resumable call goes on unasked once it has begun, but is no repeat that may go unasked.
    is_new = repeats.is_new(run, call, repeat)
    resumes = call.is_resumable and not is_new and tool.resumable
    is_held = repeat is not None and is_new and needs_a_person(run, tool, repeat)
    by_its_loop = agent.session is not None and bool(agent.session.asks[call.index])
    return machine.Policy(
        repeatable=(tool.repeatable and not is_held) or resumes,
        needs_approval=tool.needs_approval or by_its_loop or call.policy_asks is not None,
        expired=call.expires is not None and run.now.wall >= call.expires,
        gated=plan.gates(run.state.plan, harmless=tool.read_only),
        repeats_unknown=repeat is not None,
        ask_on_unknown=agent.asks_on_unknown,
    )


def needs_a_person(run: Activation, tool: ToolRules, repeat: Repeat) -> bool:
    """Even if the tool is safe to repeat: that takes the first key, which a doubt does not lend,
    and only a person lets a step that broke off run again.
    """
    if repeat.is_sure:
        return tool.resumable and resumables.has_broken_off(run.state, repeat.of.key)
    return not tool.read_only


def is_an_unasked_repeat(
    run: Activation, call: Call, policy: machine.Policy, repeat: Repeat | None
) -> bool:
    """Whoever approved the call could not know that an edit or a restore made it a repeat."""
    if repeat is None or policy.repeatable or not repeats.is_new(run, call, repeat):
        return False
    return not repeats.was_warned(run, call, repeat.of)


def ask(
    run: Activation,
    agent: Agent,
    call: Call,
    tool: ToolRules,
    kind: QuestionKind,
    repeat: Repeat | None,
) -> None:
    expires = None
    if tool.approval_timeout is not None and kind is not QuestionKind.UNKNOWN:
        expires = run.now.wall + int(tool.approval_timeout * 1000)
    if kind is QuestionKind.REPEAT and repeat is not None:
        text = wording.repeat_question(call.request, repeat.of.arguments, repeat.is_sure)
    else:
        text = wording.question_about(call.request, kind)
    by_its_loop = agent.session and agent.session.asks.get(call.index)
    if reason := call.policy_asks or (isinstance(by_its_loop, str) and by_its_loop):
        text = f"{reason} {text}"
    recording.ask(run, agent.conversation, call, kind, text, expires=expires)


def apply_at_once(run: Activation, agent: Agent, call: Call, kind: ToolKind) -> None:
    """A tool that acts only on the run needs no mark: its act and its result share one write."""
    asked = arguments.read(kind, call.request.arguments)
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
    marked = _marked(agent)
    for call in marked:
        agent.bodies[call.index] = Body.OFFERED
    # A lone result is saved with whatever follows it, before the next model call at the latest.
    agent.saves_each_result = len(agent.bodies) > 1
    for call in marked:
        kind = _kind(agent, call)
        if kind is _FUNCTION:
            run.commands.append(
                RunTool(agent.number, call.index, call.request, call.key, call.answers)
            )
            continue
        if not bodies.begin(run, agent, call, Body.BUILT_IN):
            continue
        if kind is ToolKind.WAIT:
            waits.begin(run, agent, call, arguments.read(kind, call.request.arguments))
        else:
            children.run_for(run, agent, call, arguments.read(kind, call.request.arguments)["task"])


def begin_tool(run: Activation, offer: RunTool) -> bool:
    agent = run.agents[offer.agent]
    body = Body.SHIELDED if agent.rules.tools[offer.call.name].shield else Body.RUNNING
    return bodies.begin(run, agent, agent.conversation.calls[offer.slot], body)


def withdraw_marked(run: Activation, agent: Agent) -> None:
    for call in _marked(agent):
        recording.add(run, records.withdraw(agent.number, call.index))


def close_open(run: Activation, agent: Agent) -> None:
    """Steering has cut the round."""
    recording.close_calls(run, agent.conversation)
    children.forget_ended(run, agent)
    agent.cut, agent.poll_owed, agent.threads = False, False, None
    scheduling.survey(agent)


def _marked(agent: Agent) -> list[Call]:
    """Those that are not offered yet."""
    conversation = agent.conversation
    return [conversation.calls[i] for i in conversation.marked if i not in agent.bodies]


def _is_sequential(agent: Agent, call: Call) -> bool:
    return call.problem is None and agent.rules.tools[call.request.name].sequential


def _kind(agent: Agent, call: Call) -> ToolKind:
    """A call that has a child goes on waiting for it, though its tool be a background one now."""
    return (
        ToolKind.SUB_AGENT if call.child is not None else agent.rules.tools[call.request.name].kind
    )


def _runs_user_code(agent: Agent, call: Call) -> bool:
    return call.problem is None and _kind(agent, call) is _FUNCTION


def _problem(agent: Agent, call: Call) -> str | None:
    """Why the call cannot run."""
    if call.problem is not None:
        return call.problem
    if call.index in agent.problems:
        fault = agent.problems[call.index]
    else:
        kind = _kind(agent, call)
        fault = arguments.fault(kind, arguments.read(kind, call.request.arguments))
    return None if fault is None else f"its arguments are invalid: {fault}"
