"""The state of a run: the fold of its journal (K1). spec/journal.md describes the records.

A live run applies each record here as it makes it, so a resumed run stands exactly where the
last one stood. A record that moves a machine goes through it, and is refused if it cannot be.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from safepoint._errors import DamagedData
from safepoint._journal import codec, data
from safepoint._messages import Custom, Message, Opaque, Part, Text, ToolCall, ToolResult
from safepoint._runtime.conversation import Call, Conversation, ModelRef, Record, Spent, signature
from safepoint.machines import IllegalEvent, call, lifecycle, plan
from safepoint.machines import _old_turn as turn
from safepoint.machines.call import Outcome, QuestionKind
from safepoint.machines.lifecycle import Status

if TYPE_CHECKING:
    from pydantic import BaseModel

    from safepoint.machines.loop_state import State as LoopState

FORMAT = 1

MessageTypes = Mapping[str, "type[BaseModel]"]

_ENDINGS = {
    "suspended": lifecycle.Suspend(),
    "cancelled": lifecycle.Cancel(),
    "failed": lifecycle.Fail(),
    "completed": lifecycle.Complete(),
}
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_FINISHES = {outcome: call.Finish(outcome) for outcome in Outcome}
_MARKS = {False: call.Mark(False), True: call.Mark(True)}


class Ledger:
    def __init__(self, message_types: MessageTypes | None = None) -> None:
        self._message_types = message_types or {}
        self._clear({})

    def _clear(self, record: Record) -> None:
        self.salt = ""  # makes keys and question ids this run's own
        self.lifecycle = lifecycle.initial
        self.begin: Record = {}  # of the last activation
        self.end: Record | None = None  # None while that one is active
        self.root = Conversation()
        self.conversations = [self.root]
        self.questions: dict[str, tuple[Conversation, Call]] = {}  # the open ones
        self.unknown: dict[tuple[str, str], str] = {}  # the first key of each such call
        self.delivered: set[str] = set()  # the ids of queued messages that the history holds
        self.data: dict[str, Any] = {}
        self.host_state: Record = {}
        self.plan = plan.initial
        self.plan_facts: Record = {}  # what the plan records have said, the latest on top
        self.loop: LoopState | None = None

    @property
    def status(self) -> Status:
        return self.lifecycle.phase

    @property
    def has_open_work(self) -> bool:
        """A question, or a child and with it any wait."""
        return bool(self.questions) or any(child.end is None for child in self.root.children)

    def apply(self, record: Record) -> None:
        _APPLY[record["k"]](self, record)

    def move(self, event: Any) -> None:
        self.lifecycle = lifecycle.step(self.lifecycle, event)[0]

    def recover(self) -> None:
        """No activation is under way, so whatever was marked may have begun."""
        for talk in self.conversations:
            for one in talk.calls:
                talk.turn, one.state = turn.recovered(talk.turn, one.state)
            talk.turn = turn.activated(talk.turn)

    # The run

    def _run(self, record: Record) -> None:
        if record["format"] != FORMAT:
            raise DamagedData(
                f"this run was stored in format {record['format']}, and this safepoint reads "
                f"format {FORMAT}; upgrade safepoint"
            )
        self.salt = record["salt"]

    def _begin(self, record: Record) -> None:
        self.move(lifecycle.Open())
        self.begin, self.end = record, None
        self.move(lifecycle.Run())

    def _end(self, record: Record) -> None:
        if record["status"] == "completed" and self.status is Status.RUNNING:
            self.move(lifecycle.Finalize())
        self.move(_ENDINGS[record["status"]])
        self.end = record
        self.recover()

    def _restored(self, record: Record) -> None:
        if self.status is Status.FAILED:
            self.move(lifecycle.Open())
        if self.status in lifecycle.ACTIVE:
            self._end({"k": "end", "t": record["t"], "status": "suspended", "reason": "restored"})
        self.salt = record["salt"]
        for provider, name, counts, estimated, *billing in record.get("spent", ()):
            self.root.spent.append(Spent(ModelRef(provider, name), counts, estimated, *billing))
        for name, arguments, key in record.get("unknown", ()):
            self.unknown.setdefault((name, arguments), key)

    def _data(self, record: Record) -> None:
        data.apply(self.data, record["changes"])

    def _host(self, record: Record) -> None:
        self.host_state = {**self.host_state, **record}

    def _plan(self, record: Record) -> None:
        self.plan, effects = plan.step(self.plan, plan_event(record))
        if plan.Effect.REFUSE in effects:
            raise IllegalEvent(f"plan: {record['event']} cannot happen while {self.plan.phase}")
        self.plan_facts = record if record["event"] == "enter" else {**self.plan_facts, **record}

    def _loop(self, record: Record) -> None:
        from safepoint.machines import loop_manager  # most runs have no loop

        self.loop = loop_manager.replay(self.loop or loop_manager.initial, record["event"])
        if "admitted" in record:
            self.root.turn = turn.charged(self.root.turn, record["admitted"])
            self.root.unanswered = record["admitted"]

    def _verdict(self, record: Record) -> None:
        """The reply to a supervisor, which reads it from the journal. It changes nothing."""

    # A conversation

    def _talk(self, record: Record) -> Conversation:
        return self.conversations[record.get("n", 0)]

    def _model(self, record: Record) -> None:
        self._talk(record).model = ModelRef(record["provider"], record["name"])

    def _instructions(self, record: Record) -> None:
        self._talk(record).instructions = record["text"]

    def _user(self, record: Record) -> None:
        talk, text, via = self._talk(record), record["text"], record["via"]
        talk.turn = turn.received(talk.turn, steering=via == "steer")
        if "id" in record:
            self.delivered.add(record["id"])
        talk.prompted |= via not in ("nudge", "objective")
        talk.add(Message("user", (Text(text),), synthetic=via == "nudge"), len(text))

    def _custom(self, record: Record) -> None:
        talk = self._talk(record)
        self.delivered.add(record["id"])
        talk.messages.append(Message("custom", (custom_part(record, self._message_types),)))
        if text := record.get("text"):
            talk.turn = turn.received(talk.turn, steering=record["via"] == "steer")
            talk.prompted = True
            talk.visible.append(Message("user", (Text(text),)))
            talk.characters += len(text)

    def _reply(self, record: Record) -> None:
        talk = self._talk(record)
        parts: list[Part] = []
        calls: list[Call] = []
        text, characters = "", 0
        for part in record["parts"]:
            if isinstance(part, str):
                text += part
                parts.append(Text(part))
            elif part[0] == "call":
                request = ToolCall(part[1], part[2], part[3])
                key = f"{self.salt}-{talk.number}-{len(talk.spent)}-{len(calls)}"
                calls.append(Call(len(calls), request, part[4] if len(part) > 4 else None, key))
                talk.call_ids.add(request.id)
                parts.append(request)
                characters += len(request.arguments)
            else:
                parts.append(Opaque(part[1], part[2]))
                talk.opaque_at.append((len(talk.visible), talk.model))
        partial = "cut" in record
        if partial:
            talk.turn = turn.cut_off(talk.turn, kept_text=bool(parts))
        else:
            talk.turn = turn.replied(talk.turn, len(calls))
            talk.prompted = talk.unanswered = False
        if parts:
            talk.add(Message("assistant", tuple(parts), partial=partial), characters + len(text))
        if parts or not partial:
            talk.last_text = text
        talk.calls = calls
        estimated, billing = "estimated" in record, record.get("billing")
        talk.spent.append(Spent(talk.model, record["usage"], estimated, billing))

    def _child(self, record: Record) -> None:
        parent = self._talk(record)
        one = parent.calls[record["i"]]
        child = Conversation(
            len(self.conversations), parent, one.request.name, "background" in record
        )
        self.conversations.append(child)
        parent.children.append(child)
        one.child = child

    def _child_end(self, record: Record) -> None:
        self._talk(record).end = record

    # A call

    def _step(self, record: Record, event: Any) -> tuple[Conversation, Call]:
        talk = self.conversations[record.get("n", 0)]
        one = talk.calls[record["i"]]
        talk.turn, one.state = turn.replayed(talk.turn, one.state, event)
        return talk, one

    def _start(self, record: Record) -> None:
        _, one = self._step(record, _MARKS["repeatable" in record])
        one.key = record.get("key", one.key)

    def _withdraw(self, record: Record) -> None:
        self._step(record, call.Withdraw())

    def _abort(self, record: Record) -> None:
        self._step(record, call.Abort())

    def _wait(self, record: Record) -> None:
        self._talk(record).calls[record["i"]].wait = record

    def _ask(self, record: Record) -> None:
        talk, one = self._step(record, call.Ask(QuestionKind(record["kind"])))
        one.question, one.expires = record, record.get("expires", one.expires)
        if record["kind"] == QuestionKind.ASK:
            one.expires = None  # it has started in time
        one.asked += 1
        self.questions[record["id"]] = (talk, one)
        _count_questions(talk, 1)

    def _answer(self, record: Record) -> None:
        question = self._talk(record).calls[record["i"]].question
        if question is None:
            raise IllegalEvent("call: an answer needs an open question")
        talk, one = self._step(record, call.Answer(QuestionKind(question["kind"])))
        if "text" in record:
            place = (question["position"], question["text"])
            one.answers = {**(one.answers or {}), place: record["text"]}
        self._drop_question(talk, one, question)

    def _drop_question(self, talk: Conversation, one: Call, question: Record) -> None:
        del self.questions[question["id"]]
        one.question = None
        _count_questions(talk, -1)

    def _result(self, record: Record) -> None:
        outcome = _OUTCOMES[record.get("outcome", "ok")]
        settled = record.get("settled")
        event = call.Settle(outcome, settled == "person") if settled else _FINISHES[outcome]
        talk, one = self._step(record, event)
        request = one.request
        one.result = ToolResult(request.id, request.name, record["text"], outcome)
        if one.question is not None:
            self._drop_question(talk, one, one.question)
        for number in record.get("reports", ()):
            self.conversations[number].reported = True
        if "changes" in record:
            self._data(record)
        if outcome is Outcome.UNKNOWN:
            self.unknown.setdefault(signature(request), one.key)
        elif self.unknown and outcome is Outcome.OK:
            equal = signature(request)
            if self.unknown.get(equal) == one.key:
                del self.unknown[equal]
        if not talk.turn.open:
            for done in talk.calls:
                assert done.result is not None
                talk.add(Message("tool", (done.result,)), len(done.result.text))
            talk.calls = []


_APPLY: dict[str, Callable[[Ledger, Record], None]] = {
    "run": Ledger._run,
    "begin": Ledger._begin,
    "end": Ledger._end,
    "restore": Ledger._clear,
    "restored": Ledger._restored,
    "data": Ledger._data,
    "host": Ledger._host,
    "plan": Ledger._plan,
    "loop": Ledger._loop,
    "verdict": Ledger._verdict,
    "model": Ledger._model,
    "instructions": Ledger._instructions,
    "user": Ledger._user,
    "custom": Ledger._custom,
    "reply": Ledger._reply,
    "child": Ledger._child,
    "child_end": Ledger._child_end,
    "start": Ledger._start,
    "withdraw": Ledger._withdraw,
    "abort": Ledger._abort,
    "wait": Ledger._wait,
    "ask": Ledger._ask,
    "answer": Ledger._answer,
    "result": Ledger._result,
}


def _count_questions(talk: Conversation | None, change: int) -> None:
    while talk is not None:
        talk.open_questions += change
        talk = talk.parent


def plan_event(record: Record) -> Any:
    match record["event"]:
        case "move":
            return plan.Move(plan.Phase(record["to"]))
        case "submit":
            return plan.Submit(blank=not record["plan"].strip())
        case name:
            return {"enter": plan.Enter, "approve": plan.Approve, "reject": plan.Reject}[name]()


def custom_part(record: Record, types: MessageTypes) -> Custom:
    """A custom message, which keeps its data even if no registered type accepts it (K5)."""
    try:
        value = types[record["type"]].model_validate(record["data"], strict=False)
    except (KeyError, ValueError):
        value = None
    return Custom(record["type"], record["data"], value)


def records_in(entries: Iterable[bytes], run_id: str) -> Iterator[Record]:
    for position, entry in enumerate(entries):
        yield from codec.decode(entry, f"entry {position} of run {run_id!r}")


def fold(records: Iterable[Record], what: str, types: MessageTypes | None = None) -> Ledger:
    """The ledger of these records. `what` names them in an error."""
    ledger = Ledger(types)
    position = 0
    try:
        for position, record in enumerate(records):
            if record["k"] not in _APPLY:
                raise DamagedData(
                    f"{what} holds a record of the unknown kind {record['k']!r}; upgrade safepoint"
                )
            if position == 0 and record["k"] not in ("run", "restore"):
                raise ValueError("the header is missing")
            ledger.apply(record)
    except (IllegalEvent, LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedData(f"{what} is damaged at record {position}: {error!r}") from error
    return ledger


def load(entries: Iterable[bytes], run_id: str, types: MessageTypes | None = None) -> Ledger:
    return fold(records_in(entries, run_id), f"run {run_id!r}", types)
