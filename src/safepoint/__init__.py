"""Stop, steer and resume LLM agents without losing or repeating work."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from safepoint import stores as _stores
from safepoint._api.agent import Agent, LoopControl, PlanMode
from safepoint._api.checkpoint import Checkpoint
from safepoint._api.controller import Controller
from safepoint._api.host import Host
from safepoint._api.protecting import protect
from safepoint._api.results import Question, Result
from safepoint._api.run import Run
from safepoint._api.runs import Runs
from safepoint._api.session import Session
from safepoint._api.state import RunState
from safepoint._engine.requests import Mode
from safepoint._errors import (
    DamagedData,
    MissingExtra,
    ModelError,
    OutcomeUnknown,
    OwnershipLost,
    Refused,
    RunBusy,
    RunExists,
    SafepointError,
    StoreError,
    StreamCancelled,
    UnknownRun,
)
from safepoint._events import (
    IterationStarted,
    MessageDelivered,
    QuestionAsked,
    ReplyDiscarded,
    RunEnded,
    ToolFinished,
    ToolOutput,
    ToolStarted,
)
from safepoint._hooks import Budget, MaxCalls, MaxRepeats, Progress
from safepoint._messages import (
    Custom,
    Finish,
    Media,
    Message,
    Model,
    Opaque,
    Request,
    Text,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    Usage,
)
from safepoint._options import Retry, Summarize
from safepoint._prices import Price
from safepoint._tools.context import ToolContext
from safepoint._tools.functions import tool
from safepoint._tools.policies import Ask, Deny, Edit, PendingCall
from safepoint._tools.tool import Tool
from safepoint._waiting import CancelHandle
from safepoint.machines.call import Outcome
from safepoint.machines.cancel import CancelOutcome
from safepoint.machines.lifecycle import Status
from safepoint.stores import MemoryStore

__all__ = [
    "Agent",
    "Ask",
    "Budget",
    "CancelHandle",
    "CancelOutcome",
    "Checkpoint",
    "Controller",
    "Custom",
    "DamagedData",
    "Deny",
    "Edit",
    "Finish",
    "Host",
    "IterationStarted",
    "LoopControl",
    "MaxCalls",
    "MaxRepeats",
    "Media",
    "MemoryStore",
    "Message",
    "MessageDelivered",
    "MissingExtra",
    "Mode",
    "Model",
    "ModelError",
    "Opaque",
    "Outcome",
    "OutcomeUnknown",
    "OwnershipLost",
    "PendingCall",
    "PlanMode",
    "PostgresStore",
    "Price",
    "Progress",
    "Question",
    "QuestionAsked",
    "Refused",
    "ReplyDiscarded",
    "Request",
    "Result",
    "Retry",
    "Run",
    "RunBusy",
    "RunEnded",
    "RunExists",
    "RunState",
    "Runs",
    "SafepointError",
    "Session",
    "SqliteStore",
    "Status",
    "StoreError",
    "StreamCancelled",
    "Summarize",
    "Text",
    "TextDelta",
    "ThinkingDelta",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolFinished",
    "ToolOutput",
    "ToolResult",
    "ToolStarted",
    "UnknownRun",
    "Usage",
    "protect",
    "tool",
]

if _TYPE_CHECKING:
    from safepoint.stores import PostgresStore, SqliteStore
else:

    def __getattr__(name: str) -> object:
        """The durable stores are imported on first use, for one of them is an extra."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_stores, name)
