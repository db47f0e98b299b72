"""An agent and those to which it can hand off, as far as they are known before a run (X3)."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Union

import agents as sdk
from agents.sandbox import SandboxAgent
from agents.tool import get_function_tool_origin
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from safepoint._api.agent import Agent
from safepoint._api.protecting import check_tool_names
from safepoint._errors import Refused

Place = list[Any]
"""The way to an agent: a known one's name, and then `[tool, arguments]` for each hand-off."""

_HOSTED = (
    *(sdk.WebSearchTool, sdk.FileSearchTool, sdk.CodeInterpreterTool),
    *(sdk.ImageGenerationTool, sdk.HostedMCPTool, sdk.ToolSearchTool),
)
_SERVER_STATE = ("conversation", "previous_response_id")


class Team:
    def __init__(
        self, root: sdk.Agent[Any], others: Iterable[sdk.Agent[Any]], config: sdk.RunConfig
    ) -> None:
        if not isinstance(config, sdk.RunConfig):
            raise TypeError(f"run_config takes a RunConfig, not {type(config).__name__}")
        self.root, self.config = root, config
        self.known: dict[str, sdk.Agent[Any]] = {}
        self._unchecked: Agent | None = None
        check_settings(config.model_settings)
        waiting = [root, *others]
        for agent in waiting:
            check_agent(agent)
            if agent.name not in self.known:
                self.known[agent.name] = agent
                waiting += [each for each in agent.handoffs if isinstance(each, sdk.Agent)]
            elif self.known[agent.name] is not agent:
                raise ValueError(
                    f"two agents are called {agent.name!r}, and a run finds its agent by name"
                )

    def place_of(self, target: sdk.Agent[Any], source: Place, tool: str, arguments: str) -> Place:
        is_known = self.known.get(target.name) is target
        return [target.name] if is_known else [*source, [tool, arguments]]

    async def find(self, place: Place, context: sdk.RunContextWrapper[Any]) -> sdk.Agent[Any]:
        name, *steps = place
        if name not in self.known:
            raise Refused(
                f"this run was handed to the agent {name!r}, which protect() no longer knows; "
                "list it in agents=, and resume with no prompt, for the run has kept it"
            )
        agent = self.known[name]
        for tool, arguments in steps:
            if (handoff := handoff_named(agent, tool)) is None:
                raise Refused(
                    f"this run took the hand-off {tool!r}, which {agent.name!r} now lacks"
                )
            agent = await handoff.on_invoke_handoff(context, arguments)
        return agent

    def plain_handoffs(self) -> set[str]:
        """Those that have no callback, and so no effect."""
        listed = [each for agent in self.known.values() for each in agent.handoffs]
        plain = {sdk.Handoff.default_tool_name(e) for e in listed if isinstance(e, sdk.Agent)}
        others = {each.tool_name for each in listed if isinstance(each, sdk.Handoff)}
        return plain - others - {t.name for agent in self.known.values() for t in agent.tools}

    def unguarded(self) -> Iterator[str]:
        for agent in self.known.values():
            for tool in agent.tools:
                if not isinstance(tool, sdk.FunctionTool):
                    yield f"the hosted tool {tool.name}"
                elif has_origin(tool, sdk.ToolOriginType.AGENT_AS_TOOL):
                    yield f"the calls within {tool.name} (protect that agent; give it in tools=)"
            for each in agent.handoffs:
                if isinstance(each, sdk.Handoff) and each.agent_name not in self.known:
                    yield f"the callback of {each.tool_name} (list its target in agents=)"
            for server in agent.mcp_servers:
                if getattr(server, "max_retry_attempts", 0):
                    yield f"the retries of the MCP server {server.name}"

    def check_names_for(self, protected: Agent) -> None:
        """Tools that only a run can list are checked before its first model call."""
        try:
            check_tool_names(protected, self._names())
        except ValueError:
            if not any(map(_has_dynamic_tools, self.known.values())):
                raise
            self._unchecked = protected

    async def check_names(self, context: sdk.RunContextWrapper[Any]) -> None:
        if (protected := self._unchecked) is not None:
            names = self._names()
            for agent in self.known.values():
                names += _names_of(await agent.get_all_tools(context))
            check_tool_names(protected, names)
            self._unchecked = None

    def _names(self) -> list[str]:
        names = [name for agent in self.known.values() for name in _names_of(agent.tools)]
        return names + [e.tool_name for agent in self.known.values() for e in handoffs_of(agent)]

    def output_reader(self) -> Callable[[Any], Any]:
        """Any of the agents may have given the output, so it gets the type that fits it best."""
        given = (agent.output_type for agent in self.known.values())
        kinds = (e.output_type if isinstance(e, sdk.AgentOutputSchema) else e for e in given)
        types = tuple(e for e in kinds if e and not isinstance(e, sdk.AgentOutputSchemaBase))

        def read(saved: Any) -> Any:
            return typed(saved, Union[types]) if types else saved  # noqa: UP007

        return read


def typed(saved: Any, kind: Any) -> Any:
    """JSON that does not fit the type stays as it is."""
    try:
        return TypeAdapter(kind).validate_json(json.dumps(saved), by_name=True)
    except (ValidationError, PydanticUserError):
        return saved


def handoffs_of(agent: sdk.Agent[Any]) -> list[sdk.Handoff[Any, Any]]:
    return [each if isinstance(each, sdk.Handoff) else sdk.handoff(each) for each in agent.handoffs]


def handoff_named(agent: sdk.Agent[Any], tool: str) -> sdk.Handoff[Any, Any] | None:
    return next((each for each in handoffs_of(agent) if each.tool_name == tool), None)


def has_origin(tool: sdk.FunctionTool, kind: sdk.ToolOriginType) -> bool:
    origin = get_function_tool_origin(tool)
    return origin is not None and origin.type is kind


def check_agent(agent: object) -> None:
    if not isinstance(agent, sdk.Agent):
        raise TypeError(f"protect takes agents of the OpenAI Agents SDK, not {type(agent)}")
    if isinstance(agent, SandboxAgent):
        raise Refused(f"safepoint cannot guard the sandbox of the agent {agent.name!r}")
    check_settings(agent.model_settings)
    for tool in agent.tools:
        check_tool(tool)


def check_tool(tool: sdk.Tool) -> None:
    if not isinstance(tool, (sdk.FunctionTool, *_HOSTED)):
        raise Refused(
            f"safepoint cannot guard a {type(tool).__name__}: each resume would run its calls "
            "again. Give the agent a function tool in its place"
        )
    if isinstance(tool, sdk.HostedMCPTool) and tool.tool_config.get("require_approval") != "never":
        raise Refused(
            "safepoint cannot ask for the approvals of a HostedMCPTool. "
            "Give the server in mcp_servers=, where each call is guarded"
        )


def check_settings(settings: sdk.ModelSettings | None) -> None:
    if settings is None:
        return
    arguments = settings.extra_args or {}
    for extra in (arguments, arguments.get("extra_body"), settings.extra_body):
        for key in _SERVER_STATE:
            if isinstance(extra, Mapping) and extra.get(key):
                raise Refused(
                    f"a protected agent's history is in its journal, so it cannot also be "
                    f"on the server: take {key!r} out of its model settings"
                )


def _names_of(tools: Iterable[sdk.Tool]) -> list[str]:
    return [each.qualified_name for each in tools if isinstance(each, sdk.FunctionTool)]


def _has_dynamic_tools(agent: sdk.Agent[Any]) -> bool:
    return bool(agent.mcp_servers) or type(agent).get_all_tools is not sdk.Agent.get_all_tools
