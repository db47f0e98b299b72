"""The little that the checks need to remember of a run. Any record applies, legal or not."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from safepoint._verify.auditor.findings import Findings
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.tables import Step, Tables

Signature = tuple[str, str]


def signature(name: str, arguments: str) -> Signature:
    """The same for two calls of one tool whose JSON is equal, however it is written."""
    try:
        return name, json.dumps(json.loads(arguments, parse_float=_number), sort_keys=True)
    except (ValueError, RecursionError):  # past Python's limits on depth or digits
        return name, arguments


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


@dataclass(eq=False)
class Call:
    conversation: "Conversation"
    reply: Record
    name: str
    arguments: str
    is_malformed: bool
    own_key: str
    key: str  # its own, or the last that a `start` gave it
    mark: Record | None = None  # the `start` of the attempt under way
    attempt: Record | None = None  # the first `start` that may have led to a body
    doubt: Record | None = None  # what cut an attempt off, or its first step
    question: Record | None = None  # the open one
    approval: Record | None = None  # the last question, not the tool's own, that got a yes
    is_cleared: bool = False  # a person allows one more attempt
    child: "Conversation | None" = None
    wait: Record | None = None
    result: Record | None = None
    verdict: Record | None = None  # the policies', of the arguments that it has now
    demand: Record | None = None  # a verdict or a `defer` that asks for approval
    earlier: list[Signature] = field(default_factory=list)  # before each edit
    is_unwarned: bool = False  # a person has edited it, and has not been asked about a repeat
    clears_steps: bool = False  # at its next `start`
    steps: dict[str, Step] = field(default_factory=dict)  # those that it has under way
    park: Record | None = None

    @cached_property
    def signature(self) -> Signature:
        return signature(self.name, self.arguments)

    @property
    def guarded_as(self) -> list[Signature]:
        return [self.signature, *self.earlier]

    @property
    def compared_as(self) -> list[Signature]:
        """A policy's edit does not make a repeat into a new call (E3)."""
        was_edited = self.verdict and "arguments" in self.verdict.fields
        return [self.signature, *(self.earlier[-1:] if was_edited else ())]

    def edit(self, record: Record) -> None:
        self.earlier.append(self.signature)
        self.arguments = record["arguments"]
        del self.signature


@dataclass(eq=False)
class Conversation:
    number: int = 0
    opening: Record | None = None  # its `child` record; the root has none
    call: Call | None = None  # the parent's
    background: "Conversation | None" = None  # the nearest background child at or above it
    tail: Literal["answer", "input", "calls", "partial"] = "answer"
    last: Record | None = None  # what made the tail so
    has_model: bool = False
    model_calls: int = 0  # with those that a restore has taken out of its history
    has_replied: bool = False
    calls: list[Call] = field(default_factory=list)  # those of the last reply
    open_calls: int = 0
    end: Record | None = None
    is_reported: bool = False
    session: Record | None = None  # if its loop is not ours
    turn: Record | None = None  # what began the turn that this loop has yet to finish

    @property
    def parent(self) -> "Conversation | None":
        return self.call.conversation if self.call else None


class Run:
    def __init__(self, findings: Findings) -> None:
        self.report = findings.add
        self.root = Conversation()
        self.conversations = [self.root]
        self.first: Record | None = None
        self.salt = ""
        self.begin: Record | None = None  # of the activation under way
        self.end: Record | None = None  # of the last one
        self.prompt: Record | None = None  # of this activation
        self.rounds = 0  # the root's, in this activation
        self.delivered: dict[str, Record] = {}
        self.asked: dict[str, tuple[Call, Record]] = {}
        # Dicts serve as sets that keep their order, so that an audit always reads the same.
        self.marked: dict[Call, None] = {}
        self.asking: dict[Call, None] = {}
        self.parked: dict[Call, None] = {}
        self.tables = Tables()
        self.effects: dict[str, Call] = {}  # by key, the calls that began and are not read-only
        self.unreviewed: list[Call] = []  # calls that have begun, for the repeat guard to take

    def conversation(self, record: Record) -> Conversation:
        number: int = record.get("n", 0)
        return self.conversations[number]

    def call(self, record: Record) -> Call:
        position: int = record["i"]
        return self.conversation(record).calls[position]

    def open_question(self) -> Record | None:
        return next(iter(self.asking)).question if self.asking else None

    def first_park(self) -> Record | None:
        return next(iter(self.parked)).park if self.parked else None

    def apply(self, record: Record) -> None:
        self.first = self.first or record
        if "i" in record.fields:
            self._apply_to_call(self.call(record), record)
            return
        conversation = self.conversation(record)
        match record.kind:
            case "run":
                self.salt = record["salt"]
            case "begin":
                self.begin, self.prompt, self.rounds = record, None, 0
            case "end" | "restored":
                self.salt = record.get("salt", self.salt)
                self.root.model_calls += len(record.get("spent", ()))
                self.begin, self.end = None, record
                self.abort_all(record)
                self.tables.merge(record)
            case "signal":
                self.tables.add_signal(record.fields, record)
            case "model":
                conversation.has_model = True
            case "session":
                conversation.session = conversation.session or record
                conversation.turn = None if conversation.tail == "answer" else record
            case "finish":
                conversation.tail, conversation.last, conversation.turn = "answer", record, None
            case "user" | "custom":
                if "text" in record.fields:  # the model does not see a message without
                    conversation.tail, conversation.last = "input", record
                    conversation.turn = conversation.session and record
                if record["via"] == "prompt":
                    self.prompt = record
                if "id" in record.fields:
                    self.delivered.setdefault(record["id"], record)
            case "verdict" | "receipt":
                self.delivered.setdefault(record["id"], record)
            case "reply":
                self._apply_reply(conversation, record)
            case "child_end":
                conversation.end = conversation.end or record
            case "loop" if record.get("admitted") is False:
                conversation.tail, conversation.last = "answer", record

    def abort_all(self, cause: Record) -> None:
        marked, self.marked = self.marked, {}
        for call in marked:
            self._end_attempt(call, cause)
            call.doubt = cause

    def _apply_reply(self, conversation: Conversation, record: Record) -> None:
        calls: list[Call] = []
        for part in record["parts"]:
            if isinstance(part, list) and part[0] == "call":
                key = f"{self.salt}-{conversation.number}-{conversation.model_calls}-{len(calls)}"
                calls.append(Call(conversation, record, part[2], part[3], len(part) > 4, key, key))
        conversation.calls, conversation.open_calls = calls, len(calls)
        conversation.model_calls += 1
        conversation.has_replied = True
        conversation.last = record
        self.rounds += conversation is self.root
        if calls:
            conversation.tail = "calls"
        elif not record.get("cut"):
            conversation.tail = "answer"
        elif record["parts"]:
            conversation.tail = "partial"

    def _apply_to_call(self, call: Call, record: Record) -> None:
        match record.kind:
            case "start":
                call.mark, call.key = record, record.get("key", call.key)
                self.marked[call] = None
                if call.clears_steps:
                    call.clears_steps = False
                    self.tables.clear(call.key)
            case "withdraw":
                call.mark = None
                self.marked.pop(call, None)
            case "abort":
                self._end_attempt(call, record)
                call.doubt = record
            case "ask":
                self._end_attempt(call, record)
                call.question = record
                self.asking[call] = None
                self.asked[record["id"]] = call, record
            case "defer":
                self._end_attempt(call, record)
                call.demand, call.is_cleared = record, True
            case "answer":
                self._apply_answer(call, record)
            case "policy":
                call.verdict = record
                call.demand = record if "ask" in record.fields else call.demand
                if "arguments" in record.fields:
                    call.edit(record)
            case "child":
                self._add_child(call, record)
            case "wait":
                call.wait = record
            case "result" if call.result is None:
                self._apply_result(call, record)
            case _:
                self._apply_within(call, record)

    def _apply_answer(self, call: Call, answer: Record) -> None:
        kind = call.question["kind"] if call.question else "ask"
        if kind != "ask":
            call.approval = call.question
        if kind in ("repeat", "unknown"):
            call.clears_steps, call.is_unwarned = True, False
        if "arguments" in answer.fields:
            call.edit(answer)
            call.verdict, call.is_unwarned = None, kind == "approval"
        call.is_cleared = True
        self._close_question(call)

    def _apply_within(self, call: Call, record: Record) -> None:
        match record.kind:
            case "step":
                step = self.tables.apply_step(call.key, record)
                if record["event"] == "start":
                    call.steps[record["name"]], call.doubt = step, call.doubt or record
                else:
                    call.steps.pop(record["name"], None)
            case "await" | "wake":
                self.tables.apply_wait(call.key, record)
            case "park":
                self._end_attempt(call, record)
                call.park, self.parked[call] = record, None
            case "unpark":
                call.is_cleared = True
                self._unpark(call)

    def _unpark(self, call: Call) -> None:
        call.park = None
        self.parked.pop(call, None)

    def _end_attempt(self, call: Call, cause: Record) -> None:
        if (mark := call.mark) is None:
            return
        while call.steps:
            _, step = call.steps.popitem()
            self.tables.cut(call.key, step, cause)
        self.marked.pop(call, None)
        call.mark, call.is_cleared = None, False
        if not mark.get("read_only"):
            self.effects.setdefault(call.key, call)
            self.unreviewed.append(call)
        call.attempt = call.attempt or mark

    def _close_question(self, call: Call) -> None:
        call.question = None
        self.asking.pop(call, None)

    def _add_child(self, call: Call, record: Record) -> None:
        child = call.child = Conversation(len(self.conversations), record, call)
        child.background = child if record.get("background") else call.conversation.background
        self.conversations.append(child)

    def _apply_result(self, call: Call, record: Record) -> None:
        self._end_attempt(call, record)
        self._close_question(call)
        self._unpark(call)
        call.result = record
        conversation = call.conversation
        conversation.open_calls -= 1
        if not conversation.open_calls:
            conversation.tail, conversation.last = "input", record
        for number in record.get("reports", ()):
            if number < len(self.conversations):
                self.conversations[number].is_reported = True
