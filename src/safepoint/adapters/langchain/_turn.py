"""What the hooks share while a graph takes one turn."""

from collections.abc import Container, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage
from langgraph.config import get_config

from safepoint._api.session import Session
from safepoint._errors import Refused
from safepoint._messages import ToolCall
from safepoint.adapters._kept import Kept
from safepoint.adapters.langchain._codec import Codec

_NOT_VALUES = ("messages", "structured_response")


@dataclass(frozen=True)
class Review:
    """What `HumanInTheLoopMiddleware` wants a person to decide about one call."""

    reason: str = ""
    may_edit: bool = True


@dataclass
class Turn:
    session: Session
    codec: Codec
    thread_id: str
    has_subgraphs: bool
    kept: Kept[BaseMessage]
    keys: Container[str]  # of the state, those that are saved
    state: Mapping[str, Any] = field(default_factory=dict)  # before the graph's present step
    is_state_new: bool = False  # no model call has been made since; in a subgraph, many are
    written: dict[str, Any] | None = None  # to the state, between the last reply and its calls
    ids: dict[Any, Any] = field(default_factory=dict)  # of messages: as saved, and in this replay
    calls: dict[str, ToolCall] = field(default_factory=dict)  # of the last reply, as saved
    asked: set[str] = field(default_factory=set)  # those of them that have reached the guard
    reviews: dict[str, Review] = field(default_factory=dict)

    def values(self, seen: object) -> dict[str, Any]:
        """`seen` is the state as a node has it."""
        state = {**self.state, **(seen if isinstance(seen, Mapping) else {})}
        return {k: each for k, each in state.items() if k in self.keys and k not in _NOT_VALUES}

    def refuse(self, why: str) -> NoReturn:
        raise Refusal(Refused(why))


class Refusal(BaseException):
    """Carries an error past the middleware and the `ToolNode`, which would tell it to the model."""


current: ContextVar[Turn | None] = ContextVar("safepoint.langchain", default=None)
"""Is None within a model call or a tool, so that an agent nested there runs unprotected."""


def own_turn() -> Turn | None:
    """None also for an agent that one of the protected agent's other hooks has called."""
    if (turn := current.get()) is None:
        return None
    place = get_config()["configurable"]
    is_nested = "|" in place.get("checkpoint_ns", "")
    is_own = place.get("thread_id") == turn.thread_id and (turn.has_subgraphs or not is_nested)
    return turn if is_own else None
