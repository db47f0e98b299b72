"""Runs the body of a user's tool, and records what became of it (H8, A2)."""

from typing import TYPE_CHECKING, Any

import anyio

from safepoint._errors import OutcomeUnknown
from safepoint._journal import data
from safepoint._runtime.control import Work
from safepoint._runtime.conversation import Call
from safepoint._runtime.scribe import UNKNOWN, question_about
from safepoint._tools.context import Asked, ToolContext
from safepoint._tools.results import as_text, describe
from safepoint._tools.tool import Tool, implementation_of
from safepoint.machines.call import Outcome, QuestionKind

if TYPE_CHECKING:
    from safepoint._runtime.runner import Runner


def _holds(error: BaseException, kinds: Any) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (_holds(inner, kinds) for inner in error.exceptions)), None)
    return error if isinstance(error, kinds) else None


async def run_body(runner: "Runner", one: Call, tool: Tool, arguments: dict[str, Any]) -> None:
    work = Work(runner.signals.chores)
    ctx = ToolContext(runner, one, work)
    works = runner.signals.works
    if not tool.shield:
        works[work] = None
    text: str | None = None
    error: BaseException | None = None
    is_asking = False
    try:
        with work.scope:
            try:
                text = as_text(await implementation_of(tool).call(arguments, ctx))
            except BaseException as caught:
                is_asking = ctx._question is not None and _unwinds_a_question(caught)
                raise
    except BaseException as caught:
        error = caught
    works.pop(work, None)
    if runner.signals.chores.queue:
        runner.signals.chores.drain()
    ctx._close()
    if text is not None:
        _finish(runner, one, ctx, text, Outcome.OK)
    elif work.aborted and is_asking:
        _record_question(runner, one, ctx)
    elif error is None or work.aborted:  # what a tool raises while it is torn down proves nothing
        runner.scribe.abort(one)
    else:
        _record_error(runner, one, ctx, error)


def _record_error(runner: "Runner", one: Call, ctx: ToolContext, error: BaseException) -> None:
    fatal = _holds(error, (SystemExit, KeyboardInterrupt))
    was_cancelled = isinstance(error, anyio.get_cancelled_exc_class())
    if fatal or (was_cancelled and runner.signals.loop.task_is_cancelled()):
        runner.scribe.abort(one)
        runner.activation.fail(fatal or error)
    elif _holds(error, OutcomeUnknown) and runner.asks_on_unknown:
        runner.scribe.abort(one)
        runner.scribe.ask(one, QuestionKind.UNKNOWN, question_about(one, QuestionKind.UNKNOWN))
    elif unknown := _holds(error, OutcomeUnknown):
        _finish(runner, one, ctx, f"{UNKNOWN} {unknown}".strip(), Outcome.UNKNOWN)
    elif ctx._question is not None:
        _record_question(runner, one, ctx)
    else:
        _finish(runner, one, ctx, f"The tool failed. {describe(error)}", Outcome.FAILED)


def _unwinds_a_question(error: BaseException | None) -> bool:
    """True also if the interrupt cut short the cleanup that the question set off."""
    while error is not None and not _holds(error, Asked):
        error = error.__context__
    return error is not None


def _record_question(runner: "Runner", one: Call, ctx: ToolContext) -> None:
    assert ctx._question is not None
    position, question = ctx._question
    runner.scribe.ask(one, QuestionKind.ASK, question, position=position)


def _finish(runner: "Runner", one: Call, ctx: ToolContext, text: str, outcome: Outcome) -> None:
    changes = None
    if ctx._data is not None:
        try:
            changes = data.changes(*ctx._data)
        except ValueError as error:  # the tool has acted, so its result is kept all the same
            runner.activation.fail(ValueError(f"tool {one.request.name}: ctx.{error}"))
        else:
            runner.activation.data.mirror(changes)
    runner.scribe.finish(one, text, outcome, {"changes": changes} if changes else None)
