"""Performs the turn's acts on the calls of one reply: judging them, and running them (H2, H3)."""

import asyncio
import contextvars
import logging
import types
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import TYPE_CHECKING, Any

from safepoint._driver.events import ToolStarted
from safepoint._runtime import scribe
from safepoint._runtime.bodies import run_body
from safepoint._runtime.conversation import Call, Record, signature
from safepoint._tools.results import describe
from safepoint._tools.tool import OwnTool, Tool, implementation_of
from safepoint.machines import _old_turn as turn
from safepoint.machines import call, plan
from safepoint.machines.call import Outcome, QuestionKind

if TYPE_CHECKING:
    from safepoint._runtime.runner import Runner

log = logging.getLogger("safepoint")

_WAITING, _MARKED = call.Phase.WAITING, call.Phase.MARKED

Job = tuple[Call, Tool, dict[str, Any]]


def judge_calls(runner: "Runner") -> list[Job]:
    """Give each waiting call its next event, and return those that were marked."""
    waiting = [one for one in runner.talk.calls if one.state.phase is _WAITING]
    if len(waiting) > 1:  # the run's own tools first: one of them may enter plan mode
        waiting.sort(key=lambda one: not _is_at_once(runner.tools.get(one.request.name)))
    return [job for one in waiting if (job := _judge(runner, one)) is not None]


def _is_at_once(tool: Tool | None) -> bool:
    return isinstance(tool, OwnTool) and tool.at_once


def _judge(runner: "Runner", one: Call) -> Job | None:
    ledger, request = runner.activation.ledger, one.request
    problem, arguments = one.problem, None
    if problem is None:
        tool = runner.tools[request.name]
        try:
            arguments = implementation_of(tool).prepare(request.arguments)
        except Exception as error:  # a user's validator may raise anything
            reason = str(error) if type(error) is ValueError else describe(error)
            problem = f"its arguments are invalid: {reason}"
    if arguments is None:
        verdict = call.judge(one.state, call.Policy(valid=False))
        assert isinstance(verdict, call.Settle)
        runner.scribe.settle(one, verdict, f"The call failed without running: {problem}")
        return None
    repeatable = tool.idempotent or tool.read_only
    policy, first_key = call.Policy(repeatable=repeatable, needs_approval=tool.needs_approval), None
    if ledger.unknown or ledger.plan is not plan.initial or one.state is not call.initial:
        first_key = ledger.unknown.get(signature(request))
        policy = policy._replace(
            expired=one.expires is not None and scribe.now() >= one.expires,
            gated=plan.gates(ledger.plan, harmless=tool.read_only),
            repeats_unknown=first_key is not None,
            ask_on_unknown=runner.asks_on_unknown,
        )
    verdict = call.judge(one.state, policy)
    if isinstance(verdict, call.Settle):
        runner.scribe.settle(one, verdict, scribe.GATED if policy.gated else scribe.EXPIRED)
    elif isinstance(verdict, call.Ask):
        _ask(runner, one, tool, verdict.kind)
    elif isinstance(tool, OwnTool) and tool.at_once:
        tool.apply(runner, one, arguments)
    else:
        record: Record = {"k": "start", "i": one.index}
        if verdict.repeatable:
            record["repeatable"] = True
        if tool.read_only:
            record["read_only"] = True
        if first_key is not None and not one.state.doubt:
            record["key"] = first_key
        runner.scribe.add(record)
        return one, tool, arguments
    return None


def _ask(runner: "Runner", one: Call, tool: Tool, kind: QuestionKind) -> None:
    text = scribe.question_about(one, kind)
    if tool.approval_timeout is None or kind is QuestionKind.UNKNOWN:
        runner.scribe.ask(one, kind, text)
    else:
        runner.scribe.ask(one, kind, text, expires=scribe.now() + int(tool.approval_timeout * 1000))


def withdraw_calls(runner: "Runner") -> None:
    for one in runner.talk.calls:
        if one.state.phase is _MARKED:
            runner.scribe.add({"k": "withdraw", "i": one.index})


async def run_calls(runner: "Runner", jobs: list[Job]) -> None:
    if len(jobs) == 1:
        await _in_own_context(_run(runner, *jobs[0]))  # cheaper than a task
        return
    left = len(jobs)

    async def run_and_save(job: Job) -> None:
        nonlocal left
        try:
            await _run(runner, *job)
            await runner.save()
        except BaseException as error:
            runner.activation.fail(error)
        finally:
            left -= 1
            if not left:
                runner.changed.ring()

    for job in jobs:
        runner.signals.loop.spawn(partial(run_and_save, job))
    while left:
        try:
            await runner.changed.wait()
        except asyncio.CancelledError as error:  # every task is, so these are ending too
            runner.activation.fail(error)


@types.coroutine
def _in_own_context(work: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
    """Await `work` in a copy of the context, so that a variable which a tool sets stays its own."""
    run = contextvars.copy_context().run
    resume: Callable[[Any], Any] = work.send
    value = None
    while True:
        try:
            request = run(resume, value)
        except StopIteration:
            return
        try:
            resume, value = work.send, (yield request)
        except BaseException as error:
            resume, value = work.throw, error


async def _run(runner: "Runner", one: Call, tool: Tool, arguments: dict[str, Any]) -> None:
    talk, activation = runner.talk, runner.activation
    if runner.signals.chores.queue:
        runner.signals.chores.drain()
    event = turn.launch(talk.turn, runner)
    if isinstance(event, call.Withdraw):
        runner.scribe.add({"k": "withdraw", "i": one.index})
        return
    talk.turn, one.state = turn.stepped(talk.turn, one.state, event)
    activation.feed.tell(ToolStarted(one.request, talk.address))
    if log.isEnabledFor(logging.DEBUG):
        activation.log(logging.DEBUG, "tool %s started", tool.name)
    if isinstance(tool, OwnTool):
        await tool.run(runner, one, arguments)
    else:
        await run_body(runner, one, tool, arguments)


def settle_at_once(runner: "Runner", one: Call, text: str, ok: bool = True) -> None:
    runner.scribe.settle(one, call.Settle(Outcome.OK if ok else Outcome.FAILED), text)
