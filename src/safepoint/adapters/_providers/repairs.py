"""Changes a request that its server refused, so that no history is refused on every resume.

Thinking may be bound to the instructions, the tools, the endpoint or the account under which it
was made, and only the server can tell whether it still holds, or whether it can read a file. So
the history is first sent as it is, and after each refusal with another repair. The saved history
never changes.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from safepoint._failures import words_of
from safepoint._messages import Media, Message, Opaque
from safepoint.adapters._providers.files import Files, digest_of
from safepoint.adapters._providers.refusals import Fault, Quirk, diagnose, learn

_MARK = "safepoint"


class LeaveOut(StrEnum):
    """Which opaque parts of the messages so far are not sent."""

    THINKING = "thinking"
    ALL = "all"


@dataclass(frozen=True, slots=True)
class Repairs:
    quirks: Quirk
    leave_out: LeaveOut | None = None
    files: frozenset[str] = frozenset()
    """The digests of the files that are not sent."""
    may_think: bool = True

    def without(self, files: Sequence[Media]) -> "Repairs":
        return replace(self, files=self.files.union(map(digest_of, files)))


class Body(NamedTuple):
    data: bytes
    files: Files


def marked(message: Message, provider: str, model: str) -> Iterator[str]:
    """What was left out of the earlier messages for this reply: a `LeaveOut`, or files' digests."""
    for part in message.content:
        if isinstance(part, Opaque) and part.provider == _MARK:
            if provider in part.data:
                yield LeaveOut(part.data[provider])
            elif part.data.get("refused_by") == [provider, model]:
                yield from part.data["files"]


class Attempts:
    """The bodies of one request, from the least repaired to the most."""

    def __init__(self, quirks: Quirk, build: Callable[[Repairs], Body]) -> None:
        self.repairs = Repairs(quirks)
        self.body = build(self.repairs)
        self._build = build
        self._refused: set[bytes] = set()
        """The digest of each body, as one may have many megabytes."""
        self._fault: Fault | None = None
        self._plan: Iterator[Repairs] = iter(())
        self._unexplained: Exception | None = None

    def repair(self, error: Exception) -> bool:
        """Make the next body after this error. False if no other body could fare better."""
        fault = diagnose(error, self.body.files, len(self.body.data))
        if fault is None:
            self._unexplained = None
            return False
        words = words_of(error)
        if fault is Fault.UNKNOWN and not learn(words):
            self._unexplained = self._unexplained or error
        self._refused.add(hashlib.sha256(self.body.data).digest())
        quirks = learn(words, self.repairs.quirks)
        if (fault, quirks) != (self._fault, self.repairs.quirks):  # the repairs so far have helped
            self._fault = fault
            self._plan = _plan(fault, replace(self.repairs, quirks=quirks), self.body.files)
        for repairs in self._plan:
            body = self._build(repairs)
            if hashlib.sha256(body.data).digest() not in self._refused:
                self.repairs, self.body = repairs, body
                return True
        return False

    def cause(self, last: Exception) -> Exception:
        """The error to raise: the first of the refusals that no repair was meant for."""
        return self._unexplained or last

    def marks(self, provider: str, model: str) -> tuple[Opaque, ...]:
        """Parts for the reply, by which later requests leave out the same and keep one prefix."""
        marks = []
        if leave_out := self.repairs.leave_out:
            marks.append(Opaque(_MARK, {provider: leave_out.value}))
        if files := sorted(self.repairs.files):
            marks.append(Opaque(_MARK, {"refused_by": [provider, model], "files": files}))
        return tuple(marks)


def _plan(fault: Fault, base: Repairs, files: Files) -> Iterator[Repairs]:
    """The repairs to try for a fault. The first to be accepted stays, so the least is first."""
    yield base
    if fault in (Fault.BAD_FILE, Fault.TOO_MANY_FILES):
        yield from map(
            base.without, files.suspects() if fault is Fault.BAD_FILE else files.surplus()
        )
        return
    if fault is Fault.TURN_WITHOUT_THINKING:
        yield (base := replace(base, may_think=False))
    elif fault is Fault.UNKNOWN:
        yield base.without(files.new)
    if base.leave_out is None:
        yield replace(base, leave_out=LeaveOut.THINKING)
    yield replace(base, leave_out=LeaveOut.ALL)
    if fault is Fault.UNKNOWN:
        yield (base := base.without(files.all))
        yield replace(base, leave_out=LeaveOut.ALL)
