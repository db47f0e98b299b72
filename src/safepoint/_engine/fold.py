"""Applies one record to a run's state (K1).

A live run applies each record here as it makes it, so a resumed run stands exactly where the last
one stood. A record that moves a machine goes through it, and is refused if it cannot.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from safepoint._engine import guards, resumables
from safepoint._engine.state import (
    ROOT,
    Call,
    ChildEnd,
    ChildWait,
    Conversation,
    Question,
    State,
)
from safepoint._errors import DamagedData
from safepoint._journal.history import child_address
from safepoint._journal.models import ModelRef
from safepoint._journal.records import AGAIN, FORMAT, Record
from safepoint._messages import ToolCall
from safepoint.machines import IllegalEvent, call, lifecycle, loop_manager, plan, turn, wait
from safepoint.machines.call import Outcome, QuestionKind
from safepoint.machines.lifecycle import Status

_ENDINGS = {
    "suspended": lifecycle.Suspend(),
    "cancelled": lifecycle.Cancel(),
    "failed": lifecycle.Fail(),
    "completed": lifecycle.Complete(),
}
_PLAN_EVENTS = {"enter": plan.Enter(), "approve": plan.Approve(), "reject": plan.Reject()}
_IS_A_PERSONS = {
    "prompt": True,
    "steer": True,
    "follow_up": True,
    "task": True,
    "nudge": False,
    "objective": False,
    AGAIN: False,
}
_HAS_COMPLETED = {
    "completed": True,
    "failed": False,
    "cancelled": False,
    "timed_out": False,
    "stopped": False,
}
_IS_BY_A_PERSON = {"person": True, "runner": False}
_WAITING, _MARKED = call.Phase.WAITING, call.Phase.MARKED
_FROM_A_BODY = (call.Finish, call.Ask)
_CALL_BEGINS, _BODY_BEGINS, _CALL_IS_SETTLED = call.Begin(), turn.Begin(), turn.Settle()


class UnknownKind(ValueError):
    """A record, or a part of one, that only a later release can have written (K8)."""


def apply(state: State, record: Record) -> None:
    APPLY.get(record["k"], _unknown)(state, record)
    if state.crashes and is_progress(record):
        state.crashes = 0


def is_progress(record: Record) -> bool:
    """A whole reply, a result, a finished step or a person's message, after which failed attempts
    are counted afresh.
    """
    kind = record["k"]
    return bool(
        kind == "result"
        or (kind == "reply" and "cut" not in record)
        or (kind == "step" and ("value" in record or "error" in record))
        or (kind in ("user", "custom") and _IS_A_PERSONS.get(record["via"]))
    )


def _unknown(state: State, record: Record) -> None:
    raise UnknownKind(f"a record of the unknown kind {record['k']!r:.40}")


def _known(table: dict[str, Any], kind: str, what: str) -> Any:
    try:
        return table[kind]
    except KeyError:
        raise UnknownKind(f"{what} of the unknown kind {kind!r:.40}") from None


def move(state: State, event: Any) -> None:
    state.lifecycle = lifecycle.step(state.lifecycle, event)[0]


def step_turn(conversation: Conversation, event: Any) -> None:
    conversation.turn = turn.cached_step(conversation.turn, event)[0]


def step_call(conversation: Conversation, stepped: Call, event: Any) -> None:
    """The indexes by phase spare a reply with many calls from being scanned at each act."""
    before, stepped.state = stepped.state.phase, call.cached_step(stepped.state, event)[0]
    if before is _WAITING or before is _MARKED:
        left = conversation.waiting if before is _WAITING else conversation.marked
        del left[bisect_left(left, stepped.index)]
    if (after := stepped.state.phase) is _WAITING or after is _MARKED:
        insort(conversation.waiting if after is _WAITING else conversation.marked, stepped.index)


def begin_call(conversation: Conversation, marked: Call) -> None:
    """The beginning of a body, which leaves no record."""
    step_call(conversation, marked, _CALL_BEGINS)
    step_turn(conversation, _BODY_BEGINS)


def recover(state: State) -> None:
    """No activation is under way, so whatever was marked may have begun."""
    for conversation in state.conversations.values():
        for each in conversation.calls:
            if each.state.phase in (call.Phase.MARKED, call.Phase.RUNNING):
                step_call(conversation, each, call.Abort())
                resumables.recover(state, each.key)
        step_turn(conversation, turn.Activate())


# The run


def _run(state: State, record: Record) -> None:
    _format(state, record)
    state.salt = record["salt"]


def _format(state: State, record: Record) -> None:
    if record["format"] not in range(1, FORMAT + 1):
        raise DamagedData(
            f"this run was stored in format {record['format']}, and this safepoint reads "
            f"formats up to {FORMAT}; upgrade safepoint"
        )
    state.format = record["format"]


def _begin(state: State, record: Record) -> None:
    move(state, lifecycle.Open())
    move(state, lifecycle.Run())
    state.is_waiting = False


def _end(state: State, record: Record) -> None:
    if record["status"] == Status.COMPLETED and state.status is Status.RUNNING:
        move(state, lifecycle.Finalize())
    move(state, _known(_ENDINGS, record["status"], "an end"))
    state.is_waiting = record.get("reason") in ("question", "wait")
    state.crashes = state.crashes + 1 if record.get("reason") == "owner_lost" else 0
    recover(state)


def _restore(state: State, record: Record) -> None:
    empty = State()
    for each in fields(State):
        setattr(state, each.name, getattr(empty, each.name))


def _restored(state: State, record: Record) -> None:
    if state.status is Status.FAILED:
        move(state, lifecycle.Open())
    if state.status in lifecycle.ACTIVE:
        move(state, lifecycle.Suspend())
        recover(state)
    state.salt = record["salt"]
    state.root.replies += len(record.get("spent", ()))
    state.root.subtree_replies += len(record.get("spent", ()))
    by_call: dict[tuple[str, str], list[str]] = {}
    for name, arguments, key in record.get("unknown", ()):
        by_call.setdefault((name, key), []).append(arguments)
    for (name, key), sets in by_call.items():
        others = sets if (key, None) in state.guards else sets[1:]
        guards.guard_run(state, None, name, sets[0], key, tuple(others) if state.format > 1 else ())
    if "kept" in record:
        resumables.merge(state, record["kept"])
    state.void -= {key for _, key in by_call}
    state.void.update(record.get("void", ()))
    guards.on_restore(state, {name for name, _ in by_call})


def _media(state: State, record: Record) -> None:
    state.media.add(record["digest"])


def plan_event(record: Record) -> Any:
    if record["event"] == "move":
        return plan.Move(plan.Phase(record["to"]))
    if record["event"] == "submit":
        return plan.Submit(blank=not record["plan"].strip())
    return _known(_PLAN_EVENTS, record["event"], "a plan's event")


def _plan(state: State, record: Record) -> None:
    state.plan, effects = plan.step(state.plan, plan_event(record))
    if plan.Effect.REFUSE in effects:
        raise IllegalEvent(f"plan: {record['event']} cannot happen while {state.plan.phase}")


def _loop(state: State, record: Record) -> None:
    state.loop = loop_manager.replay(state.loop or loop_manager.initial, record["event"])
    if "admitted" in record:
        step_turn(state.root, turn.Round(record["admitted"]))
        state.root.unanswered = record["admitted"]


def _text_only(state: State, record: Record) -> None:
    """No decision depends on it."""


# A conversation


def _conversation(state: State, record: Record) -> Conversation:
    return state.conversations[record.get("n", ROOT)]


def _model(state: State, record: Record) -> None:
    _conversation(state, record).model = ModelRef(record["provider"], record["name"])


def _instructions(state: State, record: Record) -> None:
    _conversation(state, record).instructions = record["text"]


def _clip(state: State, record: Record) -> None:
    _conversation(state, record).max_result = record.get("limit")


def _summary(state: State, record: Record) -> None:
    for member in state.lineage(_conversation(state, record)):
        member.subtree_replies += 1


def _history(state: State, record: Record) -> None:
    """An imported call whose outcome is unknown is guarded like one of the run's own."""
    calls: dict[str, Any] = {}
    for position, message in enumerate(record["messages"]):
        for part in message["parts"]:
            if part[:1] == ["call"]:
                calls[part[1]] = part
            elif part[:1] == ["result"] and part[4] == Outcome.UNKNOWN:
                name, arguments = calls[part[1]][2:]
                key = f"{state.salt}-imported-{position}"
                guards.guard_run(state, ROOT, name, arguments, key, ())
    state.root.call_ids.update(calls)


def _message(state: State, record: Record) -> None:
    conversation = _conversation(state, record)
    is_a_persons = _known(_IS_A_PERSONS, record["via"], "a message")
    if "id" in record:
        state.delivered.add(record["id"])
    if record["k"] == "user" or record.get("text"):  # the model reads only a custom one's text
        step_turn(conversation, turn.Receive())
        conversation.prompted |= is_a_persons
        if conversation.session is not None and record["via"] != AGAIN:
            conversation.in_turn, conversation.rounds, conversation.begun = True, [], set()


def _session(state: State, record: Record) -> None:
    conversation = _conversation(state, record)
    if conversation.session is not None or conversation.calls:
        raise IllegalEvent("turn: a conversation has one kind of loop")
    conversation.session = record["kind"]
    conversation.in_turn = conversation.turn.phase is not turn.Phase.ANSWERED


def _finish(state: State, record: Record) -> None:
    conversation = _conversation(state, record)
    if not conversation.in_turn:
        raise IllegalEvent("turn: only a turn that is under way can finish")
    step_turn(conversation, turn.Round(admitted=False))
    conversation.in_turn, conversation.rounds, conversation.begun = False, [], set()
    conversation.last_text = record.get("text", conversation.last_text)


def _reply(state: State, record: Record) -> None:
    conversation = _conversation(state, record)
    calls: list[Call] = []
    text = ""
    for part in record["parts"]:
        if isinstance(part, str):
            text += part
        elif part[0] == "call":
            key = f"{state.salt}-{conversation.number}-{conversation.replies}-{len(calls)}"
            problem = part[4] if len(part) > 4 else None
            request = ToolCall(part[1], part[2], part[3])
            calls.append(Call(len(calls), request, problem, key, key))
            conversation.call_ids.add(part[1])
        elif part[0] != "opaque":
            raise UnknownKind(f"a reply's part of the unknown kind {part[0]!r:.40}")
    if conversation.turn.phase is not turn.Phase.STREAMING:  # a call's beginning leaves no record
        step_turn(conversation, turn.Stream())
    if "cut" not in record:
        step_turn(conversation, turn.Reply(len(calls)))
        conversation.prompted = conversation.unanswered = False
        if conversation.in_turn:
            conversation.rounds.append(tuple(each.request for each in calls))
    elif calls:
        raise IllegalEvent("turn: a reply that was cut off has no calls")
    else:
        step_turn(conversation, turn.CutOff(kept_text=bool(record["parts"])))
    if record["parts"] or "cut" not in record:
        conversation.last_text = text
    conversation.calls, conversation.waiting = calls, list(range(len(calls)))
    conversation.replies += 1
    for member in state.lineage(conversation):
        member.subtree_replies += 1


def _child(state: State, record: Record) -> None:
    parent, starter = _call(state, record)
    number, name = len(state.conversations), starter.request.name
    background = "background" in record
    state.conversations[number] = Conversation(
        number,
        parent.number,
        name,
        child_address(parent.address, name, number),
        background,
        (*parent.scopes, number) if background else parent.scopes,
    )
    parent.children.append(number)
    starter.child = number


def _child_end(state: State, record: Record) -> None:
    child = _conversation(state, record)
    completed = _known(_HAS_COMPLETED, record["status"], "a child's end")
    if child.parent is None:
        raise IllegalEvent("child: the root is nobody's child")
    child.end = ChildEnd(record["status"], record["text"])
    guards.on_child_end(state, child, state.conversations[child.parent], completed)


# A call


def _call(state: State, record: Record) -> tuple[Conversation, Call]:
    conversation = _conversation(state, record)
    if record["i"] < 0:
        raise IndexError(record["i"])
    return conversation, conversation.calls[record["i"]]


def _step(state: State, record: Record, event: Any) -> tuple[Conversation, Call]:
    conversation, stepped = _call(state, record)
    if type(event) in _FROM_A_BODY and stepped.state.phase is _MARKED:
        begin_call(conversation, stepped)
    step_call(conversation, stepped, event)
    return conversation, stepped


def _policy(state: State, record: Record) -> None:
    vetted = _call(state, record)[1]
    if vetted.state.phase is not call.Phase.WAITING:
        raise IllegalEvent("call: only a waiting call comes before the policies")
    vetted.is_vetted, vetted.policy_asks = True, record.get("ask")
    if "arguments" in record:
        vetted.before_policies = vetted.request.arguments
        _edit(vetted, record["arguments"])


def _edit(edited: Call, arguments: str) -> None:
    edited.earlier += (edited.request.arguments,)
    edited.guards_when_asked = ()
    edited.request = replace(edited.request, arguments=arguments)


def _start(state: State, record: Record) -> None:
    conversation, marked = _step(state, record, call.Mark("repeatable" in record))
    marked.key = record.get("key", marked.key)
    marked.is_resumable = "resumable" in record and (marked.is_resumable or not marked.attempts)
    marked.attempts += 1
    state.void.discard(marked.key)
    if marked.redoes_steps:
        marked.redoes_steps = False
        resumables.allow_again(state, marked.key)
    if "read_only" not in record:
        guards.on_mark(state, conversation, marked)


def _withdraw(state: State, record: Record) -> None:
    conversation, withdrawn = _step(state, record, call.Withdraw())
    withdrawn.attempts -= 1
    guards.on_withdrawal(state, conversation, withdrawn)


def _abort(state: State, record: Record) -> None:
    _step(state, record, call.Abort())


def _wait(state: State, record: Record) -> None:
    until = wait.Until(record["until"]).value
    _call(state, record)[1].wait = ChildWait(
        record["t"], tuple(record["children"]), until, record["lease"]
    )


def _ask(state: State, record: Record) -> None:
    kind = QuestionKind(record["kind"])
    conversation, asking = _step(state, record, call.Ask(kind))
    asking.question = Question(
        record["id"], kind, record["text"], record.get("position"), record.get("expires")
    )
    # A body that asks has started within its approval's time.
    asking.expires = None if kind is QuestionKind.ASK else record.get("expires", asking.expires)
    asking.questions_asked += 1
    if kind is QuestionKind.REPEAT:
        asking.guards_when_asked = guards.holding(state, conversation, asking.request.name)
    state.questions[record["id"]] = (conversation.number, asking.index)
    for member in state.lineage(conversation):
        member.open_questions += 1


def _defer(state: State, record: Record) -> None:
    """To its machine, the body has asked a question that needs no answer."""
    _step(state, record, call.Ask(QuestionKind.ASK))
    _step(state, record, call.Answer(QuestionKind.ASK))[1].policy_asks = record["text"]


def _answer(state: State, record: Record) -> None:
    question = _call(state, record)[1].question
    if question is None:
        raise IllegalEvent("call: an answer needs an open question")
    conversation, answered = _step(state, record, call.Answer(question.kind))
    if "text" in record:
        answered.answers += ((question.position, question.text, record["text"]),)
    elif question.kind is not QuestionKind.APPROVAL:
        answered.redoes_steps, answered.may_repeat_unasked = (
            bool(state.steps or state.tool_waits),
            False,
        )
    if "arguments" in record:
        answered.warned_of = answered.spellings if question.kind is QuestionKind.REPEAT else ()
        _edit(answered, record["arguments"])
        answered.is_vetted, answered.before_policies = False, None
        answered.may_repeat_unasked = True
    _drop_question(state, conversation, answered, question)


def _drop_question(
    state: State, conversation: Conversation, asker: Call, question: Question
) -> None:
    del state.questions[question.id]
    asker.question = None
    for member in state.lineage(conversation):
        member.open_questions -= 1


def _result(state: State, record: Record) -> None:
    outcome = Outcome(record["outcome"]) if "outcome" in record else Outcome.OK
    event: call.Finish | call.Settle
    if "settled" in record:
        event = call.Settle(outcome, _known(_IS_BY_A_PERSON, record["settled"], "a result"))
    else:
        event = call.Finish(outcome)
    conversation, done = _step(state, record, event)
    if conversation.in_turn and done.attempts:
        conversation.begun.add(done.request.id)
    if done.question is not None:
        _drop_question(state, conversation, done, done.question)
    if done.awaits:
        _set_parked(state, conversation, done, ())
    guards.on_result(state, conversation, done, outcome)
    for number in record.get("reports", ()):
        child = state.conversations[number]
        child.reported = True
        guards.on_report(state, child, conversation)
    step_turn(conversation, _CALL_IS_SETTLED)
    if not conversation.turn.open:
        conversation.calls, conversation.first_open = [], 0
        return
    while conversation.calls[conversation.first_open].state.phase is call.Phase.DONE:
        conversation.first_open += 1


# Within a resumable call


def _in_body(state: State, record: Record) -> Call:
    conversation, owner = _call(state, record)
    if owner.state.phase is call.Phase.MARKED:
        begin_call(conversation, owner)
    if owner.state.phase is not call.Phase.RUNNING:
        raise IllegalEvent(f"call: a {record['k']} needs a body that runs")
    return owner


def _tool_step(state: State, record: Record) -> None:
    resumables.on_step(state, _in_body(state, record), record)


def _await(state: State, record: Record) -> None:
    resumables.on_await(state, _in_body(state, record), record)


def _wake(state: State, record: Record) -> None:
    resumables.on_wake(state, _in_body(state, record), record)


def _park(state: State, record: Record) -> None:
    """To its machine, a wait is a question that no person answers."""
    conversation, parked = _step(state, record, call.Ask(QuestionKind.ASK))
    names = tuple(record["names"])
    if not names or any((parked.key, name) not in state.tool_waits for name in names):
        raise IllegalEvent("call: it can be parked only on its own waits")
    parked.expires = None
    _set_parked(state, conversation, parked, names)


def _unpark(state: State, record: Record) -> None:
    _set_parked(state, *_step(state, record, call.Answer(QuestionKind.ASK)), ())


def _set_parked(state: State, conversation: Conversation, of: Call, names: tuple[str, ...]) -> None:
    of.awaits = names
    if names:
        state.parked[conversation.number, of.index] = None
    else:
        del state.parked[conversation.number, of.index]
    for member in state.lineage(conversation):
        member.parked += 1 if names else -1


APPLY: dict[str, Callable[[State, Record], None]] = {
    "run": _run,
    "begin": _begin,
    "end": _end,
    "restore": _restore,
    "restored": _restored,
    "data": _text_only,
    "host": _text_only,
    "plan": _plan,
    "loop": _loop,
    "verdict": _text_only,
    "model": _model,
    "instructions": _instructions,
    "user": _message,
    "custom": _message,
    "reply": _reply,
    "child": _child,
    "child_end": _child_end,
    "start": _start,
    "withdraw": _withdraw,
    "abort": _abort,
    "wait": _wait,
    "ask": _ask,
    "answer": _answer,
    "result": _result,
    "format": _format,
    "media": _media,
    "signal": resumables.on_signal,
    "receipt": _text_only,
    "history": _history,
    "clip": _clip,
    "overflow": _text_only,
    "summary": _summary,
    "view": _text_only,
    "policy": _policy,
    "step": _tool_step,
    "await": _await,
    "wake": _wake,
    "park": _park,
    "unpark": _unpark,
    "session": _session,
    "finish": _finish,
    "defer": _defer,
}
