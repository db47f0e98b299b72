"""Protects an agent from LangChain's `create_agent`, or a LangGraph graph of your own."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

from pydantic import TypeAdapter

from safepoint._api import protecting
from safepoint._api.agent import Agent
from safepoint._api.protecting import ProtectOptions
from safepoint._api.seam import definition_of
from safepoint._errors import needs_extra
from safepoint._hooks import caps_money
from safepoint.adapters._frameworks import check_version

check_version("langchain", "1.7.1", "2")
check_version("langgraph", "1.3.6", "2")

with needs_extra("langchain"):
    from langchain_core.runnables import RunnableConfig
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.prebuilt import ToolNode

    from safepoint.adapters.langchain._guards import (
        MARK,
        SafepointMiddleware,
        SafepointToolNode,
        call_model,
    )
    from safepoint.adapters.langchain._loop import Graph, GraphLoop

__all__ = ["SafepointMiddleware", "SafepointToolNode", "call_model", "protect"]

_HOW = (
    "Give create_agent middleware=[SafepointMiddleware(), ...], "
    "or in a graph of your own use SafepointToolNode"
)


def protect(
    agent: CompiledStateGraph[Any, Any, Any, Any],
    *,
    model: str | None = None,
    config: RunnableConfig | None = None,
    state: Mapping[str, Any] | None = None,
    output: Callable[[dict[str, Any]], Any] | None = None,
    output_type: Any = None,
    dynamic_tools: Iterable[str] = (),
    **options: Unpack[ProtectOptions],
) -> Agent:
    """An `sp.Agent` that takes its turns with this graph. `deps` is the graph's context.

    Args:
        model: The name of its usual model, which a budget of money needs before the first call.
        config: Is given to each invocation. Its `thread_id` is by default the run's id.
        state: The values with which the graph's own keys begin in a new run.
        output: Makes `Result.output` from the final state. By default that is the structured
            response, or else the text of the last message.
        output_type: Gives its type back to an output that is read from the store.
        dynamic_tools: The names of tools that a middleware adds while the agent runs.
    """
    if not isinstance(agent, CompiledStateGraph):
        raise TypeError(f"protect takes an agent or a compiled graph, not {type(agent).__name__}")
    if not isinstance(state, Mapping | None):
        raise TypeError(f"state takes a mapping of the graph's keys, not {state!r:.60}")
    if not (output is None or callable(output)):
        raise TypeError(f"output takes a function of the final state, not {output!r:.60}")
    if not (nodes := list(_tool_nodes(agent))):
        raise ValueError(f"this graph has nothing that safepoint can guard. {_HOW}")
    names = {name for node in nodes for name in node.tools_by_name}
    loop = GraphLoop(agent, config or {}, state or {}, output)
    if "messages" not in loop.channels:
        raise ValueError("a protected graph needs the key 'messages' in its state")
    if unknown := loop.first_state.keys() - (loop.channels.keys() - {"messages"}):
        raise ValueError(f"state= cannot set {min(unknown)!r}: it takes the graph's own saved keys")
    read = None if output_type is None else TypeAdapter(output_type).validate_python
    protected = protecting.protect(
        loop, model=model or "unknown", kind="langchain", read_output=read, **options
    )
    if model is None and caps_money(definition_of(protected).hooks):
        raise ValueError('a budget of money needs the name of the model, such as model="gpt-5"')
    ours = definition_of(protected).as_root.tools.keys()
    if ours and MARK not in agent.channels:
        raise ValueError("tools= needs an agent from create_agent: a graph binds its own tools")
    if both := ours & names:
        raise ValueError(f"the agent has a tool {min(both)!r} already, so tools= cannot add one")
    protecting.check_tool_names(protected, {*names, *dynamic_tools})
    return protected


def _tool_nodes(graph: Graph) -> Iterator[ToolNode]:
    """Those of its subgraphs too. Raises if one cannot be guarded."""
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise ValueError(
            "a protected agent takes no interrupt_before or interrupt_after; "
            "use needs_approval= or a cancel at a safe point"
        )
    for name, each in graph.nodes.items():
        node = each.bound
        if isinstance(node, CompiledStateGraph):
            yield from _tool_nodes(node)
        elif isinstance(node, ToolNode):
            if MARK not in graph.channels and not isinstance(node, SafepointToolNode):
                raise ValueError(f"the node {name!r} cannot be guarded. {_HOW}")
            yield node
