"""A question as a host is shown it."""

from datetime import UTC, datetime

from safepoint._engine import state
from safepoint._events import Question
from safepoint._messages import Address, ToolCall


def moment(milliseconds: float) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def question_of(asked: state.Question, call: ToolCall, address: Address) -> Question:
    expires_at = None if asked.expires is None else moment(asked.expires)
    return Question(asked.id, address, asked.text, asked.kind, call, expires_at)
