"""What can be read off an agent of pydantic-ai before it runs: its tools and its output."""

import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Union, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from pydantic_ai import DeferredToolRequests, NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai import toolsets as ts
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability


def tool_names(agent: AbstractAgent[Any, Any], given: Mapping[str, Any]) -> tuple[set[str], bool]:
    """The tools' names as the model sees them, and whether a run can have no others."""
    names = [*_names(ts.CombinedToolset([*agent.toolsets, *(given.get("toolsets") or ())]))]
    capabilities: list[AbstractCapability[Any]] = []
    agent.root_capability.apply(capabilities.append)
    is_plain = all(
        type(each).__module__.startswith("pydantic_ai.capabilities._") for each in capabilities
    )
    is_all = is_plain and None not in names and not given.keys() & {"capabilities", "spec"}
    return {name for name in names if name is not None}, is_all


def _names(toolset: ts.AbstractToolset[Any]) -> Iterator[str | None]:
    """None stands for tools that are known only in a run."""
    if isinstance(toolset, ts.FunctionToolset):
        for name, tool in toolset.tools.items():
            yield from (name, None) if tool.prepare else (name,)
    elif isinstance(toolset, ts.CombinedToolset):
        for each in toolset.toolsets:
            yield from _names(each)
    elif isinstance(toolset, ts.PrefixedToolset):
        yield from (name and f"{toolset.prefix}_{name}" for name in _names(toolset.wrapped))
    elif isinstance(toolset, ts.RenamedToolset):
        renamed = {old: new for new, old in toolset.name_map.items()}
        yield from (name and renamed.get(name, name) for name in _names(toolset.wrapped))
    elif isinstance(toolset, ts.FilteredToolset | ts.ApprovalRequiredToolset | ts.PreparedToolset):
        yield from _names(toolset.wrapped)
    else:
        yield None


def unguarded(
    agent: AbstractAgent[Any, Any], given: Mapping[str, Any], output_type: Any
) -> Iterator[str]:
    for capability in (agent.root_capability, *(given.get("capabilities") or ())):
        if isinstance(capability, AbstractCapability):
            for tool in capability.get_native_tools():
                name = getattr(tool, "kind", None) or getattr(tool, "__name__", "a native tool")
                if name != "tool_search":  # every agent has it, and it has no effect
                    yield f"{name}, which the provider runs"
    for each in _outputs(output_type):
        if inspect.isroutine(each):
            yield f"the output function {each.__name__}"


def _outputs(spec: Any) -> Iterator[Any]:
    """The types and the functions."""
    if isinstance(spec, Sequence):
        for each in spec:
            yield from _outputs(each)
    elif isinstance(spec, NativeOutput | PromptedOutput):
        yield from _outputs(spec.outputs)
    elif isinstance(spec, ToolOutput):
        yield spec.output
    elif isinstance(spec, TextOutput):
        yield spec.output_function
    elif spec is not DeferredToolRequests:
        yield spec


def read_output(output_type: Any, saved: Any) -> Any:
    """It stays JSON if no type of the agent fits it, as after the agent has changed."""
    with suppress(ValueError, TypeError, NameError, PydanticUserError):
        types = tuple(
            get_type_hints(each).get("return", Any) if inspect.isroutine(each) else each
            for each in _outputs(output_type)
        )
        union: Any = Union[types]  # noqa: UP007
        return TypeAdapter(union).validate_json(json.dumps(saved))
    return saved
