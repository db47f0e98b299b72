"""What the hooks share while a graph takes one turn."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NoReturn

from langgraph.config import get_config

from safepoint._api.session import Session
from safepoint._errors import Refused
from safepoint._messages import ToolCall
from safepoint.adapters.langchain._codec import Codec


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
    calls: dict[str, ToolCall] = field(default_factory=dict)  # of the last reply, as saved
    asked: set[str] = field(default_factory=set)  # those of them that have reached the guard
    reviews: dict[str, Review] = field(default_factory=dict)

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
