"""What the stored records say, read without the engine's fold."""

from collections.abc import Iterator
from typing import NamedTuple

from safepoint._journal.records import Record
from safepoint._verify.engine import turns, views


class Call(NamedTuple):
    id: str
    name: str
    arguments: str
    malformed: bool
    key: str  # its own
    phase: str = "waiting"  # or "marked", "asking", "parked" or "done"
    question: tuple[str, str] | None = None  # its id and its kind
    expires: int | None = None
    child: int | None = None
    wait: tuple[str, tuple[int, ...], int] | None = None  # until, the children, and the lease
    earlier: tuple[str, ...] = ()  # its arguments before each edit
    before_policies: str | None = None  # those that the policies have replaced
    is_vetted: bool = False  # by the policies, with its present arguments
    policy_asks: bool = False
    is_edited: bool = False  # by a person
    warned: tuple[str, ...] = ()  # its arguments when a person was asked about a repeat
    may_redo: bool = False  # a person has allowed a repeat that has yet to be marked
    awaits: tuple[str, ...] = ()  # the waits on which it is parked


class Conversation(NamedTuple):
    parent: int | None = None
    tool: str = ""
    background: bool = False
    tail: str = "answer"  # or "input", "calls" or "partial"
    replies: int = 0  # whole ones
    model_calls: int = 0
    model: str = ""
    calls: tuple[Call, ...] = ()
    end: str | None = None
    reported: bool = False
    summaries: int = 0  # model calls for them
    view: views.View = views.View()
    turn: turns.Turn | None = None  # if its loop is not ours


class Stored(NamedTuple):
    conversations: tuple[Conversation, ...] = (Conversation(),)
    end: tuple[str, str, str] | None = None  # the status, reason and outcome of the last activation
    salt: str = ""
    forgotten: int = 0  # the model calls that a rewind has taken out of the history
    planning: bool = False
    charges: int = 0  # rounds admitted by a loop since the last reply
    delivered: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    format: int = 1

    def lineage(self, number: int | None) -> Iterator[int]:
        while number is not None:
            yield number
            number = self.conversations[number].parent

    def subtree(self, top: int) -> list[int]:
        return [n for n in range(len(self.conversations)) if top in self.lineage(n)]

    def open_calls(self) -> Iterator[tuple[int, Call]]:
        for number, conversation in enumerate(self.conversations):
            yield from ((number, call) for call in conversation.calls if call.phase != "done")

    def questions(self) -> list[tuple[int, Call]]:
        return [(number, call) for number, call in self.open_calls() if call.phase == "asking"]

    def parked(self) -> list[tuple[int, Call]]:
        return [(number, call) for number, call in self.open_calls() if call.phase == "parked"]

    def call_of(self, record: Record) -> Call:
        call: Call = self.conversations[record.get("n", 0)].calls[record["i"]]
        return call

    def put(self, number: int, conversation: Conversation) -> "Stored":
        rows = self.conversations
        return self._replace(conversations=(*rows[:number], conversation, *rows[number + 1 :]))


def after(stored: Stored, record: Record) -> Stored:
    kind, number = record["k"], record.get("n", 0)
    if kind in ("step", "await", "wake"):  # see `resumables`
        return stored
    stored = _of_a_turn(_of_contents(stored, number, record), number, record)
    if "i" in record:
        return _of_a_call(stored, number, record)
    conversation = stored.conversations[number]
    if kind in ("user", "custom"):
        stored = (
            stored._replace(delivered=stored.delivered | {record["id"]})
            if "id" in record
            else stored
        )
        return (
            stored.put(number, conversation._replace(tail="input")) if "text" in record else stored
        )
    if kind == "reply":
        stored = stored._replace(charges=0) if number == 0 else stored
        return stored.put(number, _replied(stored, number, record))
    if kind == "finish":
        return stored.put(number, conversation._replace(tail="answer"))
    if kind == "model":
        return stored.put(number, conversation._replace(model=record["name"]))
    if kind == "child_end":
        return stored.put(number, conversation._replace(end=record["status"]))
    if kind == "plan" and record["event"] in ("enter", "approve"):
        return stored._replace(planning=record["event"] == "enter")
    if kind == "loop" and record.get("admitted"):
        return stored._replace(charges=stored.charges + 1)
    if kind == "loop" and "admitted" in record:
        return stored.put(0, conversation._replace(tail="answer"))
    if kind == "begin":
        return stored._replace(end=None, charges=0)
    if kind == "end":
        end = (record["status"], record.get("reason", ""), record.get("outcome", "already_ended"))
        return _unmarked(stored._replace(end=end))
    if "salt" in record:
        forgotten = stored.forgotten + len(record.get("spent", ()))
        stored = stored._replace(salt=record["salt"], forgotten=forgotten)
    if kind == "restored" and (stored.end is None or stored.end[0] == "failed"):
        return _unmarked(stored._replace(end=("suspended", "restored", "already_ended")))
    return stored


def _of_a_turn(stored: Stored, number: int, record: Record) -> Stored:
    conversation = stored.conversations[number]
    turn = turns.after(conversation.turn, record)
    return stored if turn is None else stored.put(number, conversation._replace(turn=turn))


def _of_contents(stored: Stored, number: int, record: Record) -> Stored:
    kind, conversation = record["k"], stored.conversations[number]
    if kind == "media":
        return stored._replace(files=stored.files | {record["digest"]})
    if kind == "format":
        return stored._replace(format=record["format"])
    if kind == "summary":
        return stored.put(number, conversation._replace(summaries=conversation.summaries + 1))
    view = views.after(conversation.view, record)
    if view == conversation.view:
        return stored
    return stored.put(number, conversation._replace(view=view))


def _unmarked(stored: Stored) -> Stored:
    def unmark(calls: tuple[Call, ...]) -> tuple[Call, ...]:
        return tuple(c._replace(phase="waiting") if c.phase == "marked" else c for c in calls)

    rows = tuple(each._replace(calls=unmark(each.calls)) for each in stored.conversations)
    return stored._replace(conversations=rows)


def _replied(stored: Stored, number: int, record: Record) -> Conversation:
    conversation = stored.conversations[number]
    stem = f"{stored.salt}-{number}-{conversation.model_calls + stored.forgotten * (number == 0)}"
    conversation = conversation._replace(model_calls=conversation.model_calls + 1)
    if "cut" in record:
        return conversation._replace(tail="partial" if record["parts"] else "input")
    parts = [part for part in record["parts"] if not isinstance(part, str) and part[0] == "call"]
    calls = tuple(Call(p[1], p[2], p[3], len(p) > 4, f"{stem}-{i}") for i, p in enumerate(parts))
    tail = "calls" if calls else "answer"
    return conversation._replace(tail=tail, replies=conversation.replies + 1, calls=calls)


_PHASE_AFTER = {"start": "marked", "ask": "asking", "park": "parked", "result": "done"}


def _revised(call: Call, record: Record) -> Call:
    """What policies, people and waits make of a call, but for its phase."""
    kind, arguments = record["k"], record.get("arguments")
    if kind == "policy":
        replaced = None if arguments is None else call.arguments
        call = call._replace(is_vetted=True, policy_asks="ask" in record, before_policies=replaced)
    elif kind == "answer" and arguments is not None:
        call = call._replace(is_vetted=False, is_edited=True, before_policies=None)
    elif kind == "defer":
        call = call._replace(policy_asks=True)
    elif record.get("kind") == "repeat":
        call = call._replace(warned=(*call.warned, *spellings(call)))
    if arguments is not None:
        call = call._replace(arguments=arguments, earlier=(*call.earlier, call.arguments))
    if kind == "answer" and call.question and call.question[1] in ("repeat", "unknown"):
        call = call._replace(may_redo=True)
    return call._replace(
        may_redo=call.may_redo and kind not in ("start", "result"),
        awaits=tuple(record.get("names", ())),
    )


def spellings(call: Call) -> tuple[str, ...]:
    """The arguments by which a call may be a repeat."""
    return (call.arguments, *filter(None, [call.before_policies]))


def _of_a_call(stored: Stored, number: int, record: Record) -> Stored:
    kind, call = record["k"], stored.call_of(record)
    if kind == "child":
        child = Conversation(number, call.name, "background" in record)
        call = call._replace(child=len(stored.conversations))
        stored = stored._replace(conversations=(*stored.conversations, child))
    elif kind == "wait":
        children = tuple(int(name.rpartition("-")[2]) for name in record["children"])
        call = call._replace(wait=(record["until"], children, record["lease"]))
    else:
        call = _revised(call, record)
        question = (record["id"], record["kind"]) if kind == "ask" else None
        call = call._replace(phase=_PHASE_AFTER.get(kind, "waiting"), question=question)
        is_in_doubt = record.get("kind") == "unknown"  # that question never expires
        call = call._replace(expires=None if is_in_doubt else record.get("expires", call.expires))
    for child_number in record.get("reports", ()):
        stored = stored.put(
            child_number, stored.conversations[child_number]._replace(reported=True)
        )
    conversation = stored.conversations[number]
    calls = (*conversation.calls[: record["i"]], call, *conversation.calls[record["i"] + 1 :])
    if all(each.phase == "done" for each in calls):
        return stored.put(number, conversation._replace(tail="input", calls=()))
    return stored.put(number, conversation._replace(calls=calls))
