"""Changes a request that its server refused, so that no history is refused on every resume.

Thinking may be bound to the instructions, the tools, the endpoint or the account under which it
was made, and only the server can tell whether it still holds. So the history is first sent as it
is, and after each refusal with one more repair. The saved history never changes.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Flag, StrEnum, auto

from safepoint._errors import will_recur
from safepoint._failures import classify
from safepoint._messages import Message, Opaque

_MARK = "safepoint"
_REFUSALS = (400, 404, 422)  # a stored item that has expired gives 404


class Quirk(Flag):
    """What one server demands of every request. A model object remembers those that it met."""

    SHORT_IDS = auto()
    NO_USER_AFTER_TOOL = auto()
    REASONING_ON_EVERY_REPLY = auto()
    SIGNATURE_ON_EVERY_CALL = auto()
    NO_STREAM_OPTIONS = auto()
    NO_CACHE_CONTROL = auto()


class LeaveOut(StrEnum):
    """Which opaque parts of the messages so far are not sent."""

    THINKING = "thinking"
    ALL = "all"


@dataclass(frozen=True, slots=True)
class Repairs:
    quirks: Quirk
    leave_out: LeaveOut | None = None


_SIGNS = {
    Quirk.SHORT_IDS: "tool call id was|length of 9",
    Quirk.NO_USER_AFTER_TOOL: r"role \W*user\W* after role \W*tool|roles must alternate",
    Quirk.REASONING_ON_EVERY_REPLY: "reasoning_content",
    Quirk.SIGNATURE_ON_EVERY_CALL: "thought.signature",
    Quirk.NO_STREAM_OPTIONS: "stream_options",
    Quirk.NO_CACHE_CONTROL: "cache_control",
}
_UNKNOWN_FIELD = re.compile("unsupported|not permitted|not allowed|unknown|unrecognized")
_ABOUT_THINKING = re.compile("thinking|signature|reasoning|encrypted")


def marked(message: Message, provider: str) -> Iterator[LeaveOut]:
    """What had to be left out of the earlier messages for this reply to be made."""
    for part in message.content:
        if isinstance(part, Opaque) and part.provider == _MARK and provider in part.data:
            yield LeaveOut(part.data[provider])


class Attempts:
    """The bodies of one request, each more repaired than the last."""

    def __init__(self, quirks: Quirk, build: Callable[[Repairs], bytes]) -> None:
        self.repairs = Repairs(quirks)
        self.body = build(self.repairs)
        self._build = build
        self._refused: list[tuple[bytes, Exception]] = []

    def repair(self, error: Exception) -> bool:
        """Make the next body after this error. False if no other body could fare better."""
        text = str(error).lower()
        status = getattr(error, "status_code", 200)
        # A gateway may have answered 200 before its own provider refused.
        refused = status in _REFUSALS or (status == 200 and _ABOUT_THINKING.search(text))
        if not refused or will_recur(error) or classify(error).too_long:
            self._refused.clear()
            return False
        self._refused.append((self.body, error))
        repairs = replace(self.repairs, quirks=_learn(self.repairs.quirks, text))
        steps = [None, *LeaveOut]
        for leave_out in steps[steps.index(repairs.leave_out) :]:
            repairs = replace(repairs, leave_out=leave_out)
            body = self._build(repairs)
            if all(body != refused_body for refused_body, _ in self._refused):
                self.repairs, self.body = repairs, body
                return True
        return False

    def cause(self, last: Exception) -> Exception:
        """The error to raise: the first of the refusals that no repair was meant for."""
        for _, error in self._refused:
            text = str(error).lower()
            if not (_ABOUT_THINKING.search(text) or _learn(Quirk(0), text)):
                return error
        return last

    def marks(self, provider: str) -> tuple[Opaque, ...]:
        """Parts for the reply, by which later requests leave out the same and keep one prefix."""
        leave_out = self.repairs.leave_out
        return (Opaque(_MARK, {provider: leave_out.value}),) if leave_out else ()


def _learn(quirks: Quirk, refusal: str) -> Quirk:
    for quirk, sign in _SIGNS.items():
        if re.search(sign, refusal):
            quirks |= quirk
    if _UNKNOWN_FIELD.search(refusal):
        if "reasoning_content" in refusal:
            quirks &= ~Quirk.REASONING_ON_EVERY_REPLY
        if "extra_content" in refusal:
            quirks &= ~Quirk.SIGNATURE_ON_EVERY_CALL
    return quirks
