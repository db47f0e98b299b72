"""A resumable body's side of its steps and waits (D1-D3). The engine says what each one does."""

import inspect
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol

import anyio

from safepoint._checks import check_name, check_seconds
from safepoint._engine.commands import AnswerBody, RunStep, RunTool, Verdict
from safepoint._engine.inputs import StepAsked, StepEnded, WaitAsked
from safepoint._errors import OutcomeUnknown
from safepoint._journal.data import copy_json
from safepoint._tools import callables, exceptions
from safepoint._tools.context import Asked, RunningCall, ToolContext, current_step
from safepoint._tools.functions import FunctionTool, function_of, is_async
from safepoint._tools.results import leaves
from safepoint._tools.threads import run_in_thread
from safepoint._tools.tool import Tool, implementation_of
from safepoint._waiting import Condition

_WAIT = "#"  # what the names of waits begin with

_branch: ContextVar[tuple[object, int, str]] = ContextVar("branch", default=(None, 0, ""))
"""In a task that a body has started: that body's steps, the task, and its first step's name."""

BodyInput = StepAsked | StepEnded | WaitAsked


class Channel(Protocol):
    """The way to the engine."""

    def ask_for_body(self, event: BodyInput) -> Callable[[], Awaitable[AnswerBody | RunStep]]:
        """Give the input at once, and return what waits for the answer."""

    def begin_step(self, offer: RunStep) -> bool: ...


class Steps:
    """Those of one attempt at a call."""

    def __init__(self, channel: Channel, offer: RunTool, call: RunningCall) -> None:
        self.awaits: list[str] = []  # the waits for which the body unwinds
        self.stopped = False
        self._channel, self._call, self._place = channel, call, (offer.agent, offer.slot)
        self._names: set[str] = set()
        self._waits: Counter[str] = Counter()
        self._under_way, self._changed = 0, Condition()
        self._is_over = False
        self._own_task = anyio.get_current_task().id

    async def finish(self) -> None:
        """Wait for the steps that the body has left running, as `asyncio.gather` may."""
        while self._under_way:
            await self._changed.wait()

    def close(self) -> None:
        self._is_over = True

    async def step(
        self, name: str, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        self._take_name(name)
        self._note_branch(name)
        body = _bound(function, args, keywords, ToolContext(self._call))
        repeatable = isinstance(function, Tool) and (function.idempotent or function.read_only)
        self._under_way += 1
        cause = None
        try:
            answer = await self._ask(StepAsked(*self._place, name, repeatable))
            if isinstance(answer, RunStep):
                answer, cause = await self._run(answer, body)
        finally:
            self._under_way -= 1
            self._changed.notify()
        if answer.verdict is Verdict.UNKNOWN:
            raise _cut_off(name)
        if answer.error is not None:
            # Also the first time, so that a replay cannot take another branch.
            raise exceptions.load(answer.error) from cause
        return json.loads(answer.value or "null")

    async def wait(self, signal: str | None, seconds: float | None) -> Any:
        """Waits are told apart by their signal, and by how many the body has made for it."""
        label = "" if signal is None else check_name("a signal's name", signal)
        if seconds is not None:
            check_seconds("timeout", seconds)
        if (branch := _branch.get())[0] is self:
            label += f" after {branch[2]}"
        name = f"{_WAIT}{self._waits[label]} {label}"
        self._waits[label] += 1
        answer = await self._ask(WaitAsked(*self._place, name, signal, seconds))
        assert isinstance(answer, AnswerBody)
        if answer.verdict is Verdict.PARK:
            self.awaits.append(name)
            raise Asked
        if answer.value is None and signal is not None:
            raise TimeoutError(f"the signal {signal!r} did not come in time")
        return json.loads(answer.value or "null")

    def _note_branch(self, step: str) -> None:
        """Parallel branches reach their waits in any order, so each counts its own."""
        task = anyio.get_current_task().id
        if task != self._own_task and _branch.get()[:2] != (self, task):
            _branch.set((self, task, step))

    def _take_name(self, name: str) -> None:
        if check_name("a step's name", name).startswith(_WAIT):
            raise ValueError(f"a step's name may not begin with {_WAIT!r}")
        if name in self._names:
            raise ValueError(
                f"this call has a step named {name!r} already; give each its own name, "
                'such as f"mail {number}"'
            )
        self._names.add(name)

    async def _ask(self, event: BodyInput) -> AnswerBody | RunStep:
        if self._is_over:  # a task that has outlived the body
            raise Asked
        answer = await self._channel.ask_for_body(event)()
        if isinstance(answer, AnswerBody) and answer.verdict is Verdict.STOP:
            self.stopped = True
            raise Asked
        return answer

    async def _run(
        self, offer: RunStep, body: Callable[[], Awaitable[Any]]
    ) -> tuple[AnswerBody, Exception | None]:
        if self._is_over or not self._channel.begin_step(offer):
            self.stopped = True
            raise Asked
        ended, token = StepEnded(*offer), current_step.set((self._call, offer.name))
        failure = None
        try:
            ended = _with_value(ended, await body())
        except BaseException as error:
            is_known = not any(isinstance(each, OutcomeUnknown) for each in leaves(error))
            has_failed = isinstance(error, Exception) and is_known
            if not has_failed or self._call.is_interrupted():
                if not self._is_over:
                    self._channel.ask_for_body(ended)
                if has_failed:  # the abort may have caused it
                    raise _cut_off(offer.name) from error
                raise
            assert isinstance(error, Exception)
            ended, failure = ended._replace(error=exceptions.save(error), failed=True), error
        finally:
            with suppress(ValueError):  # an abandoned task may be closed in another context
                current_step.reset(token)
        answer = await self._ask(ended)
        assert isinstance(answer, AnswerBody)
        return answer, failure


def _cut_off(name: str) -> OutcomeUnknown:
    return OutcomeUnknown(f"Its step {name!r} was cut off.")


def _with_value(ended: StepEnded, value: object) -> StepEnded:
    """The step has acted, so it is finished whatever it has returned."""
    try:
        checked = copy_json(value, "a step's result")
    except ValueError as fault:
        error = ValueError(f"the step {ended.name!r} ran, and will not run again, but {fault}")
        return ended._replace(error=exceptions.save(error))
    return ended._replace(value=json.dumps(checked, ensure_ascii=False))


def _bound(
    function: Any, args: tuple[Any, ...], keywords: dict[str, Any], ctx: ToolContext
) -> Callable[[], Awaitable[Any]]:
    """What runs the step. What cannot be a step is refused before anything is saved."""
    if isinstance(function, Tool) and function.needs_approval:
        raise TypeError(f"{function.name} needs approval, which a step cannot ask for")
    if isinstance(function, FunctionTool):
        function = function_of(function)
    elif isinstance(function, Tool):
        if args:
            raise TypeError(f"the tool {function.name} takes its arguments by keyword")
        tool = implementation_of(function)
        return partial(tool.call, tool.prepare(json.dumps(keywords)), ctx)
    elif not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise TypeError("a step takes a function and its arguments: ctx.step(name, pay, order)")
    return partial(
        _call, partial(function, *args, **_with_context(function, args, keywords, ctx)), ctx
    )


def _with_context(
    function: Any, args: tuple[Any, ...], keywords: dict[str, Any], ctx: ToolContext
) -> dict[str, Any]:
    try:
        parameters = list(callables.parameters_of(function).values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        return keywords
    taken = callables.bound_keywords(function)
    wanted = [
        each.name
        for position, each in enumerate(parameters)
        if (position >= len(args) or each.kind is each.KEYWORD_ONLY) and each.name not in taken
        if "ToolContext" in str(each.annotation)
        or (each.name, each.annotation) == ("ctx", each.empty)
    ]
    return dict.fromkeys(wanted, ctx) | keywords


async def _call(function: Callable[[], Any], ctx: ToolContext) -> Any:
    value = function() if is_async(function) else await run_in_thread(function, ctx, "step")
    while inspect.isawaitable(value):
        value = await value
    return value
