"""Puts what happens in one conversation into records, and holds the words that the model reads."""

import hashlib
import time
from typing import Any

from safepoint._driver.events import ToolFinished
from safepoint._runtime.conversation import Call, Conversation, Record
from safepoint._runtime.journal import Journal
from safepoint.machines import call
from safepoint.machines.call import Outcome, QuestionKind

NUDGE = "Your last reply was cut off. Go on from where it stopped."
UNKNOWN = (
    "Outcome unknown: this call started but did not finish, so it may or may not have taken "
    "effect. Check before you call it again."
)
NOT_RUN = "Not run: the run was stopped before this call started, so it had no effect."
DENIED = "Denied: a person refused this call, so it had no effect."
EXPIRED = "Denied: the approval for this call expired, so it had no effect."
GATED = "Denied: in plan mode only read-only tools run. Submit a plan for approval first."
_QUESTIONS = {
    QuestionKind.APPROVAL: "Run {}?",
    QuestionKind.REPEAT: "An earlier {} may already have taken effect. Run it again?",
    QuestionKind.UNKNOWN: "{} started, and its outcome is unknown. Run it again?",
}


def question_about(one: Call, kind: QuestionKind) -> str:
    return _QUESTIONS[kind].format(f"{one.request.name}({one.request.arguments})")


def now() -> int:
    """Milliseconds since the epoch, the unit of every time in a record."""
    return time.time_ns() // 1_000_000


class Scribe:
    __slots__ = ("journal", "last", "talk")

    def __init__(self, journal: Journal, talk: Conversation) -> None:
        self.journal = journal
        self.talk = talk
        self.last = journal.added  # the number of the last record that this agent relies on

    def add(self, record: Record) -> None:
        if self.talk.number:
            record["n"] = self.talk.number
        self.last = self.journal.add(record)

    def user(self, text: str, via: str) -> None:
        self.add({"k": "user", "text": text, "via": via})

    def abort(self, one: Call) -> None:
        self.add({"k": "abort", "i": one.index})

    def ask(self, one: Call, kind: QuestionKind, text: str, **more: Any) -> None:
        # Derived, so that a question which a crash lost comes again under the same id.
        source = f"{self.journal.ledger.salt} {self.talk.number} {len(self.talk.spent)}"
        digest = hashlib.sha256(f"{source} {one.index} {one.asked}".encode()).hexdigest()
        self.add(
            {"k": "ask", "i": one.index, "id": f"q{digest[:11]}", "kind": kind.value, "text": text}
            | more
        )

    def finish(self, one: Call, text: str, outcome: Outcome, more: Record | None = None) -> None:
        """The result of a body that ran."""
        record: Record = {"k": "result", "i": one.index, "text": text}
        self._result(one, record | more if more else record, outcome)

    def settle(self, one: Call, verdict: call.Settle, text: str) -> None:
        """The result of a call that does not run now. `text` gives way if it is in doubt."""
        settled = "person" if verdict.by_person else "runner"
        text = UNKNOWN if verdict.outcome is Outcome.UNKNOWN else text
        record = {"k": "result", "i": one.index, "text": text, "settled": settled}
        self._result(one, record, verdict.outcome)

    def _result(self, one: Call, record: Record, outcome: Outcome) -> None:
        if outcome is not Outcome.OK:
            record["outcome"] = outcome.value
        self.add(record)
        assert one.result is not None
        self.journal.announce(ToolFinished(one.result, self.talk.address))

    def close_calls(self) -> None:
        """Close each open call truthfully, and all that is open beneath it (H4)."""
        for one in self.talk.open_calls():
            if one.child is not None and one.child.end is None:
                Scribe(self.journal, one.child).end_child("cancelled", NOT_RUN)
            if one.question is not None and one.question["kind"] == QuestionKind.PLAN:
                self.add({"k": "plan", "event": "reject"})
            self.settle(one, call.close(one.state), NOT_RUN)

    def end_child(self, status: str, text: str) -> None:
        """This conversation is a child's, and is over for good."""
        self.close_calls()
        for child in self.talk.children:
            if child.end is None:
                Scribe(self.journal, child).end_child("cancelled", "Its parent ended first.")
        self.add({"k": "child_end", "status": status, "text": text})
