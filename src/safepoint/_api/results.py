"""What an activation came to, read off the ledger."""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, cast

from safepoint._driver.definition import Definition
from safepoint._engine import alarms
from safepoint._engine.ledger import Ledger
from safepoint._engine.questions import moment as moment
from safepoint._engine.questions import question_of
from safepoint._engine.requests import Mode, mode_named
from safepoint._engine.state import State
from safepoint._events import Question as Question
from safepoint._journal.data import copy_stored
from safepoint._messages import Address, Message, ToolCall, Usage
from safepoint.machines.lifecycle import Status
from safepoint.machines.loop_state import snapshot


@dataclass(frozen=True, slots=True)
class CancelInfo:
    """How a run was cancelled."""

    mode: Mode
    escalated: bool
    timed_out: bool
    addresses: tuple[Address, ...]
    """Every agent that stopped."""


@dataclass(frozen=True, slots=True)
class Wait:
    """What a resumable call waits for: a signal, a time, or whichever comes first."""

    address: Address
    call: ToolCall
    signal: str | None
    until: datetime | None


@dataclass(frozen=True, slots=True)
class Suspension:
    """Why a run is suspended: "pause", "question", "wait", "hook", "max_rounds" or "restored"."""

    reason: str
    hook: str | None
    detail: str | None


@dataclass(frozen=True, slots=True)
class ApprovedPlan:
    """The last plan that a person approved, with the host's strings from `PlanMode`."""

    text: str
    pre_permission_mode: str
    plan_file_path: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """Where a run stands at the end of an activation."""

    run_id: str
    status: Status
    text: str
    """The last reply alone."""
    messages: list[Message]
    usage: Usage
    """Over all children and resumes."""
    data: dict[str, Any]
    """The host's own JSON, as saved."""
    cancel: CancelInfo | None
    suspension: Suspension | None
    questions: list[Question]
    plan: ApprovedPlan | None
    loop: dict[str, Any] | None
    """The managed loop's snapshot, if one has started."""
    waits: list[Wait] = field(default_factory=list)
    wake_at: datetime | None = None
    """From when a resume has work to do, if a wait or an approval ends by itself."""
    truncated: bool = False
    """The token limit cut the last reply."""
    error: str | None = None
    """Why the run has failed: its error's type, or "owner_lost"."""
    output: Any = None
    """What the loop of a protected agent returned, if its turn is over. `Runs` gives it as JSON."""


# After compaction, the old messages of a long run may not have been decoded. Until they are first
# read, the slot holds the function that gives them.
_MESSAGES = vars(Result)["messages"]


def _messages_of(result: Result) -> Any:
    if callable(found := _MESSAGES.__get__(result)):
        _MESSAGES.__set__(result, found := found())
    return found


Result.messages = property(_messages_of, _MESSAGES.__set__)  # type: ignore[misc, assignment]


def replace_result(result: Result, **changes: Any) -> Result:
    """`dataclasses.replace`, without reading the messages."""
    return replace(result, messages=_MESSAGES.__get__(result), **changes)


def open_questions(state: State) -> list[Question]:
    in_order = sorted(state.questions, key=state.questions.__getitem__)
    return [
        question_of(question, call.request, conversation.address)
        for conversation, call, question in map(state.open_question, in_order)
    ]


def open_waits(state: State) -> list[Wait]:
    return [
        Wait(
            of.address,
            call.request,
            wait.signal,
            None if wait.until is None else moment(wait.until),
        )
        for of, call in alarms.parked_calls(state)
        for wait in (state.tool_waits[call.key, name] for name in call.awaits)
    ]


def loop_snapshot(state: State) -> dict[str, Any] | None:
    return None if state.loop is None or state.loop.generation is None else snapshot(state.loop)


def result_of(ledger: Ledger, run_id: str) -> Result:
    state, transcript = ledger
    end, facts = transcript.end or {}, transcript.plan
    cancel = suspension = plan = None
    if info := end.get("cancel"):
        addresses = tuple(map(tuple, info["addresses"]))
        cancel = CancelInfo(
            mode_named(info["mode"]), info["escalated"], info["timed_out"], addresses
        )
    if state.status is Status.SUSPENDED:
        suspension = Suspension(end["reason"], end.get("hook"), end.get("detail"))
    if facts.get("event") == "approve":
        plan = ApprovedPlan(facts["plan"], facts["pre_permission_mode"], facts["plan_file_path"])
    wake_time = alarms.wake_time(state)
    return Result(
        run_id=run_id,
        status=state.status,
        text=state.root.last_text,
        messages=cast(list[Message], transcript.root.messages_so_far()),
        usage=transcript.root.usage(),
        data=copy_stored(transcript.data),  # the ledger may serve the next activation
        cancel=cancel,
        suspension=suspension,
        questions=open_questions(state),
        plan=plan,
        loop=loop_snapshot(state),
        waits=open_waits(state),
        wake_at=None if wake_time is None else moment(max(wake_time, end["t"])),
        truncated=transcript.root.is_truncated,
        error=end.get("detail", end.get("reason")) if state.status is Status.FAILED else None,
        output=_output(ledger),
    )


def _output(ledger: Ledger) -> Any:
    turns = ledger.transcript.root.turns
    if turns is None or turns.finish is None:
        return None
    has_json = "output" in turns.finish
    return json.loads(turns.finish["output"]) if has_json else ledger.state.root.last_text


def with_own_output(result: Result, definition: Definition, returned: Any = None) -> Result:
    """The very object that the loop has just `returned`, or else one made from its JSON."""
    if definition.session is None or result.output is None:
        return result
    output = definition.session.read_output(result.output) if returned is None else returned
    return replace_result(result, output=output)
