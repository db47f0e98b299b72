"""Sends each of the SDK's tool calls through the session.

The runner gets a stand-in that only asks the session. The tool's guardrails, timeout and error
function belong to the body, so that they run once and the journal holds what they decided.
"""

import copy
import inspect
import json
from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints

import agents as sdk
import anyio
from agents import agent_tool_state
from agents import tool as sdk_tools
from agents.function_schema import function_schema
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from safepoint._api.session import Session, SessionResult
from safepoint._errors import OutcomeUnknown, Refused
from safepoint._messages import ToolCall
from safepoint._tools.results import describe
from safepoint._tools.tool import Tool
from safepoint.adapters.openai_agents import _items
from safepoint.adapters.openai_agents._models import Models
from safepoint.adapters.openai_agents._team import has_origin, typed
from safepoint.machines.call import Outcome

_WITHHELD = "The tool ran, but a guardrail withheld its result."
_NOTHING = object()


class Rejected(Exception):
    """A guardrail kept a tool from running."""


class Tools:
    """Those of one agent, in one session."""

    def __init__(
        self, session: Session, models: Models, agent: sdk.Agent[Any], config: sdk.RunConfig
    ) -> None:
        self.session, self.agent, self.config, self._models = session, agent, config, models
        self._not_in_schema: set[str] = set()

    def offer(self, tool: Tool) -> sdk.FunctionTool:
        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            call = self._models.calls[context.tool_call_id]
            return _for_the_model(await self.session.tool(call, lambda *_: None))

        schema = copy.deepcopy(dict(tool.parameters))
        return sdk.FunctionTool(tool.name, tool.description, schema, invoke, False)

    def guard(self, tool: sdk.FunctionTool) -> sdk.FunctionTool:
        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            call = self._models.calls[context.tool_call_id]
            body = _Body(self, tool, call, context)
            result = await self.session.tool(
                call,
                body.run,
                parameters=tool.params_json_schema,
                validate=partial(_validated, tool) if hasattr(tool, "__wrapped__") else None,
                needs_approval=await _needs_approval(tool, context, call),
            )
            value = body.value_for(result)
            if value is _NOTHING:
                self._not_in_schema.add(call.id)
                return _for_the_model(result)
            return value

        stand_in = copy.copy(tool)
        stand_in.on_invoke_tool, stand_in.needs_approval = invoke, False
        stand_in.timeout_seconds = stand_in.tool_output_guardrails = None
        execution = self.config.tool_execution
        if execution is None or not execution.pre_approval_tool_input_guardrails:
            stand_in.tool_input_guardrails = None
        if tool.output_json_schema is not None:
            stand_in.tool_output_guardrails = [sdk.ToolOutputGuardrail(self._skip_the_schema)]
        return stand_in

    def _skip_the_schema(
        self, data: sdk.ToolOutputGuardrailData
    ) -> sdk.ToolGuardrailFunctionOutput:
        """The runner ends at a result that breaks a tool's schema, unless a guardrail gave it."""
        if data.context.tool_call_id in self._not_in_schema:
            return sdk.ToolGuardrailFunctionOutput.reject_content(data.output)
        return sdk.ToolGuardrailFunctionOutput.allow()


class _Body:
    def __init__(
        self, tools: Tools, tool: sdk.FunctionTool, call: ToolCall, context: ToolContext[Any]
    ) -> None:
        self._tools, self._tool, self._call, self._context = tools, tool, call, context
        self._native: dict[str, Any] = {}
        self._value: Any = _NOTHING
        self._text: str | None = None
        self._ends_the_run: Exception | None = None

    async def run(self, arguments: dict[str, Any], ctx: object) -> str:
        tool, agent = self._tool, self._tools.agent
        assert self._context.tool_call is not None
        call = self._context.tool_call.model_copy()
        if arguments != json.loads(call.arguments):
            call.arguments = json.dumps(arguments, ensure_ascii=False)
        # With the user's own config, which an agent that the tool runs inherits.
        context = ToolContext.from_agent_context(
            self._context, call.call_id, call, agent, run_config=self._tools.config
        )
        for before in tool.tool_input_guardrails or ():
            verdict = await before.run(sdk.ToolInputGuardrailData(context, agent))
            if verdict.behavior["type"] == "reject_content":
                self._keep(failure=verdict.behavior["message"])
                raise Rejected(verdict.behavior["message"])
            if verdict.behavior["type"] == "raise_exception":
                self._trip(sdk.ToolInputGuardrailTripwireTriggered(before, verdict))
                raise Rejected("a guardrail refused this call, so it had no effect")
        try:
            value = await self._invoke(context, call)
        except OutcomeUnknown:
            raise
        except Exception as error:
            await self._word_the_failure(context, error)
            raise
        if (instead := await self._screen(context, value)) is not None:
            return instead
        return self._save(call, value)

    async def _invoke(self, context: ToolContext[Any], call: ResponseFunctionToolCall) -> Any:
        tool = sdk_tools.set_function_tool_failure_error_function(copy.copy(self._tool), None)
        with anyio.move_on_after(tool.timeout_seconds):
            try:
                value = await tool.on_invoke_tool(context, call.arguments)
            except Exception as error:
                # An MCP tool's own failure comes as a result, so this is the connection's.
                is_mcp = has_origin(tool, sdk.ToolOriginType.MCP)
                if is_mcp and not isinstance(error, sdk.ModelBehaviorError):
                    raise OutcomeUnknown("The MCP server gave no result.") from error
                raise
            scope = agent_tool_state.get_agent_tool_state_scope(context)
            nested = agent_tool_state.consume_agent_tool_run_result(call, scope_id=scope)
            if nested is not None and nested.interruptions:
                raise Refused(
                    "the sub-agent stopped at a call that needs an approval, and can ask for one "
                    "only if it is protected too. Its earlier calls may have taken effect"
                )
            return value
        timeout = sdk.ToolTimeoutError(tool.name, tool.timeout_seconds or 0)
        if tool.timeout_behavior == "raise_exception":
            self._ends_the_run = timeout
        elif tool.timeout_error_function is not None:
            raise OutcomeUnknown(await settled(tool.timeout_error_function(context, timeout)))
        raise OutcomeUnknown(str(timeout))

    async def _word_the_failure(self, context: ToolContext[Any], error: Exception) -> None:
        """Without words of the user's, the model reads safepoint's."""
        function = sdk_tools.resolve_function_tool_failure_error_function(self._tool)
        text: str | None = None
        if (
            function is not sdk.default_tool_error_function
            or self._tools.config.tool_error_formatter
        ):
            text = await sdk_tools.maybe_invoke_function_tool_failure_error_function(
                function_tool=self._tool, context=context, error=error
            )
        instead = await self._screen(context, describe(error) if text is None else text)
        if (told := text if instead is None else instead) is not None:
            self._keep(failure=str(told))

    def _keep(self, **facts: Any) -> None:
        self._native |= facts
        self._tools.session.keep(self._native, self._call)

    async def _screen(self, context: ToolContext[Any], value: Any) -> str | None:
        """What the output guardrails put in its place. The tool has acted, whatever they do."""
        for after in self._tool.tool_output_guardrails or ():
            try:
                data = sdk.ToolOutputGuardrailData(context, self._tools.agent, value)
                verdict = await after.run(data)
            except Exception as error:
                self._ends_the_run = error
                return _WITHHELD
            if verdict.behavior["type"] == "reject_content":
                return verdict.behavior["message"]
            if verdict.behavior["type"] == "raise_exception":
                self._trip(sdk.ToolOutputGuardrailTripwireTriggered(after, verdict))
                return _WITHHELD
        return None

    def _trip(
        self,
        error: sdk.ToolInputGuardrailTripwireTriggered | sdk.ToolOutputGuardrailTripwireTriggered,
    ) -> None:
        self._ends_the_run = error
        self._keep(tripped=error.guardrail.get_name())

    def _save(self, call: ResponseFunctionToolCall, value: Any) -> str:
        schema = self._tool.output_json_schema
        try:
            item = sdk.ItemHelpers.tool_call_output_item(call, value, output_json_schema=schema)
        except Exception as error:  # the tool has acted, so this is no failure (H12)
            return f"The tool ran, but its result cannot be shown: {error}"
        output: Any = item["output"]
        if not isinstance(output, str):
            if any(part["type"] != "input_text" for part in output):
                self._keep(parts=output)
            output = _items.text_of(output)
        elif schema is not None:
            self._keep(json=output)
        elif self._tools.agent.tool_use_behavior != "run_llm_again" and value is not output:
            self._keep(value=value, text=output)
        self._value, self._text = value, output
        return str(output)

    def value_for(self, result: SessionResult) -> Any:
        """What the tool returned, if that is all that there is to tell the model."""
        native = result.native or {}
        if self._ends_the_run is not None:
            raise self._ends_the_run
        if "tripped" in native:
            raise self._tripped_again(native["tripped"])
        if result.outcome is not Outcome.OK:
            return _NOTHING
        if result.text == self._text:
            return self._value
        if result.text == native.get("json"):
            return result.text
        if result.text == native.get("text"):
            with suppress(AttributeError, KeyError, NameError, TypeError):  # it has no such hint
                return typed(native["value"], get_type_hints(self._tool.__wrapped__)["return"])
            return native["value"]
        return _NOTHING

    def _tripped_again(self, name: str) -> Exception:
        verdict = sdk.ToolGuardrailFunctionOutput.raise_exception()
        for before in self._tool.tool_input_guardrails or ():
            if before.get_name() == name:
                return sdk.ToolInputGuardrailTripwireTriggered(before, verdict)
        for after in self._tool.tool_output_guardrails or ():
            if after.get_name() == name:
                return sdk.ToolOutputGuardrailTripwireTriggered(after, verdict)
        return Refused(f"this turn tripped the guardrail {name}; resume with a prompt to close it")


def _for_the_model(result: SessionResult) -> Any:
    output = _items.result_output(result, result.native)
    if isinstance(output, str):
        return output
    return [part | {"type": _items.kind_of(part)} for part in output]


def _validated(tool: sdk.FunctionTool, arguments: dict[str, Any]) -> dict[str, Any]:
    schema = function_schema(tool.__wrapped__, use_docstring_info=False, strict_json_schema=False)
    return dict(schema.params_pydantic_model.model_validate(arguments))


async def _needs_approval(
    tool: sdk.FunctionTool, context: ToolContext[Any], call: ToolCall
) -> bool:
    if isinstance(tool.needs_approval, bool):
        return tool.needs_approval
    # As in the SDK, a rule is not trusted with arguments that validation would change.
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    prepared = None if prepare is None else prepare(call.arguments, tool.name)
    if prepared is not None and not prepared.unchanged:
        return True
    return bool(await settled(tool.needs_approval(context, json.loads(call.arguments), call.id)))


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
