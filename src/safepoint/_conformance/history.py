"""The conversation in a model request, whatever its API, and the markers in it.

A marker is a token such as `[steer-1]` or `[result-1a]` that the harness puts in a text. Checks
look for markers, so a runtime may word everything around them as it likes.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

from safepoint._conformance.script import HELPER, ROOT, agent_of

Kind = Literal["prompt", "steer", "follow", "task", "text", "end", "result", "error"]
FROM_USER: tuple[Kind, ...] = ("prompt", "steer", "follow")

_MARKER = re.compile(r"\[(?:prompt|steer|follow|task|text|end|result|error)-[0-9a-z.]+\]")
_CALL_MARK = re.compile(r"(?:[1-9][a-z])+")


def marker(kind: Kind, mark: str | int) -> str:
    return f"[{kind}-{mark}]"


def markers(text: str, *kinds: Kind) -> list[str]:
    """The text's markers of these kinds, in order."""
    return [found for found in _MARKER.findall(text) if found[1:].partition("-")[0] in kinds]


def mark_in(found: str) -> str:
    return found[:-1].partition("-")[2]


def without_markers(text: str) -> str:
    return _MARKER.sub("", text)


def any_attempt(found: str) -> str:
    """The marker without the number that tells one sending of a reply from another."""
    return re.sub(r"\.\d+", "", found)


class PastCall(NamedTuple):
    id: str
    name: str
    mark: str | None
    is_json: bool
    """Whether its arguments parse. A server that renders them into a prompt demands that."""


def past_call(id: Any, name: Any, arguments: Any) -> PastCall:
    """A call whose arguments parse. Its mark is found by value, since a driver picks the name."""
    values = arguments.values() if isinstance(arguments, dict) else ()
    texts = [value for value in values if isinstance(value, str)]
    marks = [mark_in(task) for text in texts for task in markers(text, "task")]
    marks += filter(_CALL_MARK.fullmatch, texts)
    return PastCall(str(id), str(name), marks[0] if marks else None, is_json=True)


class Message(NamedTuple):
    role: str
    text: str
    calls: tuple[PastCall, ...] = ()
    result_of: str | None = None


class Told(IntEnum):
    """What a history tells the model of a call. Of several tellings, the highest counts."""

    NOTHING = 0  # a blank result
    FAILED = 1  # other words, from a runtime that has its own for an unknown outcome
    NOT_RUN = 2
    UNCLEAR = 3  # words that the driver has not declared
    UNKNOWN = 4
    RESULT = 5


@dataclass(frozen=True)
class History:
    messages: tuple[Message, ...]
    """Instructions are left out."""
    instructions: str = ""
    told: Mapping[str, Told] = field(default_factory=dict)
    """Each call that has a result, or a note in its place, by mark."""

    def __str__(self) -> str:
        marks = {call.id: call.mark for message in self.messages for call in message.calls}
        asides = {Told.NOT_RUN: "not run", Told.UNKNOWN: "outcome unknown"}

        def brief(message: Message) -> str:
            if message.role == "tool":
                mark = marks.get(message.result_of or "") or "?"
                if marker("result", mark) in message.text:
                    return f"result {mark}"
                words = asides.get(self.told.get(mark, Told.UNCLEAR), "the runtime's words")
                return f"result {mark} ({words if message.text.strip() else 'blank'})"
            if message.calls:
                return "calls " + "+".join(call.mark or "?" for call in message.calls)
            return " ".join(markers(message.text, *FROM_USER, "task")) or message.role

        notes = [f"a note on {mark}" for mark in self.told if mark not in self.calls]
        return ", ".join([*map(brief, self.messages), *notes]) or "no messages"

    @cached_property
    def agent(self) -> str:
        """Whose history this is. After a prompt, a task beside the tool's name is only quoted."""
        prompted = False
        for text in (message.text for message in self.messages if message.role == "user"):
            prompted |= bool(markers(text, "prompt"))
            if (tasks := markers(text, "task")) and not (prompted and HELPER in text.lower()):
                return mark_in(tasks[0])
        # A sub-agent that has lost its task is still known by its calls.
        return agent_of(self.calls[0]) if self.calls and not prompted else ROOT

    @cached_property
    def calls(self) -> list[str]:
        return [call.mark for message in self.messages for call in message.calls if call.mark]

    @cached_property
    def known_calls(self) -> set[str]:
        """The calls that the model can tell it has made."""
        return {*self.calls, *self.told}

    @cached_property
    def words(self) -> set[str]:
        """The markers of the model's texts and the tools' answers, wherever they stand."""
        texts = [self.instructions, *(message.text for message in self.messages)]
        return set(map(any_attempt, markers("\n".join(texts), "text", "end", "result", "error")))

    def said(self, role: str, *kinds: Kind) -> list[str]:
        """The markers of these kinds in this role's messages."""
        return [x for m in self.messages if m.role == role for x in markers(m.text, *kinds)]
