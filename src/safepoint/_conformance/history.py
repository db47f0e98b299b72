"""Reads the messages of a Chat Completions request, and the markers in them.

A marker is a token such as `[steer-1]` or `[result-1a]` that the harness puts in a text. Checks
look for markers alone, so a runtime may word everything around them as it likes.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from safepoint._conformance.script import ROOT

Kind = Literal["prompt", "steer", "task", "text", "end", "result"]

_MARKER = re.compile(r"\[(?:prompt|steer|task|text|end|result)-[0-9a-z.]+\]")


def marker(kind: Kind, mark: str | int) -> str:
    return f"[{kind}-{mark}]"


def markers(text: str, *kinds: Kind) -> list[str]:
    """The text's markers of these kinds, in order."""
    return [found for found in _MARKER.findall(text) if found[1:].partition("-")[0] in kinds]


def mark_in(found: str) -> str:
    return found[:-1].partition("-")[2]


class PastCall(NamedTuple):
    id: str
    mark: str | None
    is_json: bool
    """Whether its arguments parse. A server that renders them into a prompt demands that."""


class Message(NamedTuple):
    role: str
    text: str
    calls: tuple[PastCall, ...] = ()
    result_of: str | None = None


@dataclass(frozen=True)
class History:
    messages: tuple[Message, ...]

    def __str__(self) -> str:
        marks = {call.id: call.mark for message in self.messages for call in message.calls}

        def brief(message: Message) -> str:
            if message.role == "tool":
                given = markers(message.text, "result")
                mark = marks.get(message.result_of or "") or "?"
                return f"result {mark}" + ("" if given else " (the runtime's words)")
            if message.calls:
                return "calls " + "+".join(call.mark or "?" for call in message.calls)
            return " ".join(markers(message.text, "prompt", "steer", "task")) or message.role

        return ", ".join(map(brief, self.messages)) or "no messages"

    @property
    def agent(self) -> str:
        """Whose history this is."""
        return next(map(mark_in, self.said("user", "task")), ROOT)

    @property
    def calls(self) -> list[str]:
        return [call.mark for message in self.messages for call in message.calls if call.mark]

    def said(self, role: str, *kinds: Kind) -> list[str]:
        """The markers of these kinds in this role's messages."""
        return [x for m in self.messages if m.role == role for x in markers(m.text, *kinds)]


def read_history(messages: Any) -> History:
    """Raises ValueError if these are not Chat Completions messages. Instructions are left out."""
    try:
        read = [_read_message(message) for message in messages]
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"`messages` is malformed ({error!r})") from None
    return History(tuple(m for m in read if m.role not in ("system", "developer")))


def _read_message(message: Any) -> Message:
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
    calls = tuple(_read_call(call) for call in message.get("tool_calls") or ())
    result_of = message.get("tool_call_id")
    return Message(str(message["role"]), text, calls, None if result_of is None else str(result_of))


def _read_call(call: Any) -> PastCall:
    try:
        arguments = json.loads(call["function"]["arguments"])
    except (ValueError, TypeError):
        return PastCall(str(call["id"]), None, is_json=False)
    if not isinstance(arguments, dict):
        arguments = {}
    tasks = markers(str(arguments.get("task")), "task")
    mark = mark_in(tasks[0]) if tasks else arguments.get("mark")
    return PastCall(str(call["id"]), mark if isinstance(mark, str) else None, is_json=True)
