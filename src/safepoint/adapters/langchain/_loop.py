"""Runs a graph for one turn, from the state that the journal gives."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import anyio
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, EphemeralValue, UntrackedValue
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Interrupt

from safepoint._api.session import Session
from safepoint._errors import Refused
from safepoint.adapters.langchain._codec import Codec
from safepoint.adapters.langchain._guards import MARK
from safepoint.adapters.langchain._history import History
from safepoint.adapters.langchain._interrupts import put_off
from safepoint.adapters.langchain._turn import Refusal, Turn, current

Graph = CompiledStateGraph[Any, Any, Any, Any]


class _Copying:
    """A serializer for checkpoints that never leave the turn. It shares their messages."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "object", _copied(obj)

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return _copied(data[1])


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()}
    return list(value) if type(value) is list else value


@dataclass(eq=False)
class GraphLoop:
    graph: Graph
    config: RunnableConfig
    first_state: Mapping[str, Any]
    output: Callable[[dict[str, Any]], Any] | None

    def __post_init__(self) -> None:
        graph = self.graph
        self._codec = Codec(getattr(graph.checkpointer, "serde", None) or JsonPlusSerializer())
        self.channels: dict[str, BaseChannel[Any, Any, Any]] = {
            key: channel
            for key, channel in graph.builder.channels.items()
            if not isinstance(channel, EphemeralValue | UntrackedValue)
        }

    async def __call__(self, session: Session) -> Any:
        try:
            return await _cancelled_once(self._take_turn(session))
        except Refusal as refusal:
            raise refusal.args[0] from None

    async def _take_turn(self, session: Session) -> Any:
        configurable = {"thread_id": session.run_id, **self.config.get("configurable", {})}
        config: RunnableConfig = {**self.config, "configurable": configurable}
        is_agent = MARK in self.graph.channels and "model" in self.graph.nodes
        history, thread_id = History(session, self._codec), configurable["thread_id"]
        turn = Turn(session, self._codec, thread_id, not is_agent, history.kept, self.channels)
        current.set(turn)
        state = history.state(self.channels, self.first_state)
        graph = copy(self.graph)  # its own `copy` would validate it anew
        graph.checkpointer = _holding(state, turn.thread_id)
        given: Any = {"messages": [history.prompt]}
        while given is not None:
            interrupts: list[Interrupt] = []
            update: Any
            async for mode, update in graph.astream(
                given,
                config,
                context=session.deps,
                stream_mode=["values", "updates"],
                output_keys=list(self.channels),
                durability="exit",
            ):
                if mode == "updates":
                    interrupts += update.get("__interrupt__", ())
                    _check_guarded(update.get("tools") if is_agent else None, turn)
                elif "__interrupt__" not in update:
                    state = turn.state = update
                    turn.is_state_new = True
            answers = {each.id: put_off(each, turn) for each in interrupts}
            given = Command(resume=answers) if answers else None
        output = self._output_of(state)
        state.pop("structured_response", None)  # it is this turn's, and is saved as the output
        history.keep(state)
        return output

    def _output_of(self, state: dict[str, Any]) -> Any:
        if self.output is not None:
            return self.output(state)
        if (structured := state.get("structured_response")) is not None:
            return structured
        last = state["messages"][-1] if state["messages"] else None
        return str(last.text) if isinstance(last, AIMessage | ToolMessage) else None


def _check_guarded(written: Any, turn: Turn) -> None:
    """A middleware that answers a call by itself may act, and would do so again on each replay."""
    for update in written if isinstance(written, list) else [written]:
        for message in update.get("messages", ()) if isinstance(update, dict) else ():
            is_done = isinstance(message, ToolMessage) and message.status != "error"
            if is_done and message.tool_call_id in turn.calls.keys() - turn.asked:
                raise Refused(
                    f"a middleware answered the call to {turn.calls[message.tool_call_id].name!r} "
                    "before it reached SafepointMiddleware, so it was not guarded. "
                    "List SafepointMiddleware first"
                )


def _holding(state: dict[str, Any], thread_id: str) -> InMemorySaver:
    """Only a checkpoint can set a graph's private keys, and set any key past its reducer."""
    saver, checkpoint = InMemorySaver(serde=_Copying()), empty_checkpoint()
    versions = checkpoint["channel_versions"]
    versions.update(dict.fromkeys(state, saver.get_next_version(None, None)))
    checkpoint["channel_values"] = state
    place: RunnableConfig = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    saver.put(place, checkpoint, {"source": "update", "step": -1, "parents": {}}, versions)
    return saver


async def _cancelled_once(work: Coroutine[Any, Any, Any]) -> Any:
    """anyio cancels every await, and so would cut LangGraph's wait for its own tasks short."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.gather(task, return_exceptions=True)
