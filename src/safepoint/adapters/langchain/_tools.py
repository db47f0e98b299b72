"""One tool call of a graph, made through the session."""

import json
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from typing import Any
from uuid import UUID, uuid4

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tracers.context import register_configure_hook
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from safepoint._errors import OutcomeUnknown
from safepoint._messages import ToolCall
from safepoint._tools.context import ToolContext
from safepoint._tools.results import leaves
from safepoint._tools.threads import run_in_thread
from safepoint.adapters._mcp_errors import is_rejection
from safepoint.adapters.langchain._history import answer_in, messages_among, result_of, updates_of
from safepoint.adapters.langchain._interrupts import answer_to, with_answers
from safepoint.adapters.langchain._turn import Turn, current

Handler = Callable[[ToolCallRequest], Awaitable[Any]]

_log = logging.getLogger("safepoint")


class _Repeated(BaseException):
    """Unwinds a middleware that runs the tool a second time."""


class _Watch(AsyncCallbackHandler):
    """Sees the tool itself, whatever middleware stands between it and the guard."""

    run_inline = raise_error = True

    def __init__(self, call_id: str) -> None:
        self._call_id = call_id
        self.run: UUID | None = None
        self.is_running = self.has_nested_work = False
        self.error: BaseException | None = None
        self.output: Any = None

    async def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        if self.is_running:
            self.has_nested_work = True
        elif details.get("tool_call_id") == self._call_id:
            if self.run is not None:
                raise _Repeated
            self.run, self.is_running = run_id, True

    async def on_chain_start(self, serialized: Any, inputs: Any, **details: Any) -> None:
        is_a_node = any(tag.startswith("graph:step:") for tag in details.get("tags") or ())
        self.has_nested_work |= self.is_running and is_a_node

    async def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        if run_id == self.run:
            self.output, self.is_running = output, False

    async def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if run_id == self.run:
            self.error, self.is_running = error, False

    async def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        """Without this, LangChain would render the messages as text for `on_llm_start`."""


_watch: ContextVar[_Watch | None] = ContextVar("safepoint.langchain.tool", default=None)
register_configure_hook(_watch, inheritable=True)


class Schemas:
    """A tool's JSON Schema takes long to make."""

    def __init__(self) -> None:
        self._made: dict[str, tuple[BaseTool, dict[str, Any]]] = {}

    def of(self, tool: BaseTool | None) -> dict[str, Any] | None:
        if tool is None:
            return None
        if (made := self._made.get(tool.name)) is None or made[0] is not tool:
            schema = convert_to_openai_tool(tool)["function"].get("parameters", {})
            made = self._made[tool.name] = tool, schema
        return made[1]


def _has_a_model(tool: BaseTool | None) -> bool:
    return hasattr(getattr(tool, "args_schema", None), "model_validate")


def _validated(tool: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The whole schema has every validator, but may need arguments that LangChain injects."""
    whole, offered = tool.args_schema, tool.tool_call_schema
    model = whole if whole.model_fields.keys() == offered.model_fields.keys() else offered
    return dict(model.model_validate(arguments))


async def ask_tool(turn: Turn, request: ToolCallRequest, handler: Handler, schemas: Schemas) -> Any:
    session, call_id, name = turn.session, request.tool_call["id"] or "", request.tool_call["name"]
    if (saved := turn.calls.get(call_id)) is None:
        turn.refuse(
            f"the call to {name!r} is not from the last reply that safepoint saved. A protected "
            "agent runs only calls that its model made; in a graph of your own, use call_model"
        )
    call, review = replace(saved, name=name), turn.reviews.get(call_id)
    turn.asked.add(call_id)
    if turn.written is None:
        turn.written = turn.kept.changed(turn.values(request.state))
    unsaved: list[dict[str, Any]] = []

    async def live(arguments: dict[str, Any], ctx: ToolContext) -> str:
        current.set(None)
        given = request  # an outer middleware may have changed its arguments
        if arguments != json.loads(call.arguments):
            if review is not None and not review.may_edit:
                raise ToolException("its allowed_decisions forbid an edit, so it did not run")
            given = request.override(tool_call={**request.tool_call, "args": arguments})
        return _save(turn, call, request, await _run(turn, call, given, handler, ctx), unsaved)

    result = await session.tool(
        call,
        live,
        parameters=schemas.of(request.tool),
        validate=partial(_validated, request.tool) if _has_a_model(request.tool) else None,
        needs_approval=review is not None and (review.reason or True),
    )
    if request.tool is None and result.native is not None and result.native["registered"]:
        turn.refuse(
            f"this agent has no tool {name!r}, so it is not the one that made this turn. "
            "Use the agent as it was, or resume with a prompt to close the turn"
        )
    items = result_of(result, result.native, turn.codec)
    for each in messages_among(items) if turn.ids else ():
        each.id = turn.ids.get(each.id, each.id)
    for item, updates in zip(items, unsaved, strict=False):
        if updates and isinstance(item, Command):
            updates_of(item).update(updates)
    return items[0] if len(items) == 1 else items


async def _run(
    turn: Turn, call: ToolCall, request: ToolCallRequest, handler: Handler, ctx: ToolContext
) -> Any:
    answers: list[Any] = []
    while True:
        _watch.set(watch := _Watch(call.id))
        watched = request.override(tool=_watched(_in_own_thread(request.tool, ctx), watch))
        try:
            returned = await (
                with_answers(answers, watched, handler) if answers else handler(watched)
            )
        except _Repeated:
            if watch.error is not None:
                raise watch.error from watch.error.__cause__
            returned = watch.output
        except ParentCommand as command:  # from a graph that the tool ran
            return replace(command.args[0], graph=None)
        except GraphInterrupt as asked:
            if watch.has_nested_work:
                raise OutcomeUnknown(
                    "It ran a graph or a tool of its own before an interrupt(), and would repeat "
                    "that. A nested agent that asks a person must be a protected sub-agent."
                ) from None
            answers.append(answer_to(asked.args[0][0], turn, call, ctx))
            continue
        # A middleware or the ToolNode may have turned these into text.
        for error in leaves(watch.error) if watch.error is not None else ():
            if isinstance(error, OutcomeUnknown):
                raise error
        return returned


def _in_own_thread(tool: BaseTool | None, ctx: ToolContext) -> BaseTool | None:
    """LangChain's threads keep the process alive after a cancel, and hide from `sequential`."""
    if not isinstance(tool, StructuredTool) or tool.coroutine or (function := tool.func) is None:
        return tool

    @wraps(function)
    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await run_in_thread(partial(function, *args, **kwargs), ctx, f"tool {tool.name}")

    return tool.model_copy(update={"coroutine": coroutine})


def _watched(tool: BaseTool | None, watch: _Watch) -> Any:
    """An MCP tool reports a timeout or a lost connection as it does a failure."""
    if tool is None or "mcp" not in (tool.metadata or ()) or not callable(tool.handle_tool_error):
        return tool
    handle = tool.handle_tool_error

    def note(error: ToolException) -> Any:
        cause = error.__cause__
        if cause and not is_rejection(cause):
            watch.error = OutcomeUnknown(f"The MCP server gave no result ({type(cause).__name__}).")
        return handle(error)

    return tool.model_copy(update={"handle_tool_error": note})


def _save(
    turn: Turn, call: ToolCall, request: ToolCallRequest, returned: Any, unsaved: list[Any]
) -> str:
    """Keeps all that the tool returned but its text, which is the result.

    `unsaved` gets each command's updates that cannot be saved, and hold in this session alone.
    """
    items = list(returned) if isinstance(returned, list) else [returned]
    items = [_own(each) for each in items]
    as_saved = {now: was for was, now in turn.ids.items()}
    for each in messages_among(items):  # one with no id would get another in each replay
        each.id = as_saved.get(each.id, each.id) or str(uuid4())
    message = answer_in(items, call.id)
    text = "" if message is None else str(message.text)
    native: dict[str, Any] = {"registered": request.tool is not None}
    if turn.written:
        native["values"] = turn.written
    unsaved[:] = [_take_unsaveable(turn, call, each) for each in items]
    if message is not None and isinstance(message.content, str):
        message.content = ""
    try:
        native["returned"] = turn.codec.encode(items)
    except Exception as error:  # the tool has acted, so its text is saved all the same (H12)
        _log.warning("tool %s: only the text of its result can be saved: %s", call.name, error)
    turn.session.keep(native, call)
    if message is not None and message.status == "error":
        raise ToolException(text)
    return text


def _take_unsaveable(turn: Turn, call: ToolCall, item: Any) -> dict[str, Any]:
    updates, taken = updates_of(item) if isinstance(item, Command) else {}, {}
    for key in [key for key in updates if key != "messages"]:
        try:
            turn.codec.encode(updates[key])
        except Exception as error:  # a value's own serializer may raise anything
            _log.warning("tool %s: a replay will lack its update of %r: %s", call.name, key, error)
            taken[key] = updates.pop(key)
    return taken


def _own(item: Any) -> Any:
    """A copy whose messages may be changed."""
    if isinstance(item, Command) and isinstance(item.update, dict):
        update = dict(item.update)
        if isinstance(update.get("messages"), list):
            update["messages"] = [copy(each) for each in update["messages"]]
        return replace(item, update=update)
    return copy(item) if isinstance(item, ToolMessage) else item
