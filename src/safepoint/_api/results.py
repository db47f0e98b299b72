"""What an activation came to, read off the ledger."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from safepoint._engine.ledger import Ledger
from safepoint._engine.requests import CancelInfo, mode_named
from safepoint._messages import Address, Message, ToolCall, Usage
from safepoint._runtime.conversation import total_usage
from safepoint.machines.call import QuestionKind
from safepoint.machines.lifecycle import Status


@dataclass(frozen=True, slots=True)
class Question:
    """Something that a run waits to be told.

    An "ask" takes text. An "approval", a "repeat" and a "plan" take True or False. An "unknown"
    takes True to run the call again, False to leave it unknown, or its result as text.
    """

    id: str
    address: Address
    question: str
    kind: QuestionKind
    call: ToolCall
    expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class Suspension:
    """Why a run is suspended: "pause", "question", "hook", "max_rounds" or "restored"."""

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


def moment(milliseconds: float) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def open_questions(ledger: Ledger) -> list[Question]:
    places = sorted(ledger.questions.values(), key=lambda pair: (pair[0].number, pair[1].index))
    return [
        Question(
            asked["id"],
            talk.address,
            asked["text"],
            QuestionKind(asked["kind"]),
            one.request,
            moment(asked["expires"]) if "expires" in asked else None,
        )
        for talk, one in places
        if (asked := one.question) is not None
    ]


def loop_snapshot(ledger: Ledger) -> dict[str, Any] | None:
    if ledger.loop is None or ledger.loop.generation is None:
        return None
    from safepoint.machines.loop_state import snapshot

    return snapshot(ledger.loop)


def result_of(ledger: Ledger, run_id: str) -> Result:
    end, facts = ledger.end or {}, ledger.plan_facts
    cancel = suspension = plan = None
    if asked := end.get("cancel"):
        addresses = tuple(map(tuple, asked["addresses"]))
        cancel = CancelInfo(
            mode_named(asked["mode"]), asked["escalated"], asked["timed_out"], addresses
        )
    if ledger.status is Status.SUSPENDED:
        suspension = Suspension(end["reason"], end.get("hook"), end.get("detail"))
    if facts.get("event") == "approve":
        plan = ApprovedPlan(facts["plan"], facts["pre_permission_mode"], facts["plan_file_path"])
    return Result(
        run_id=run_id,
        status=ledger.status,
        text=ledger.root.last_text,
        messages=ledger.root.history(),
        usage=total_usage(ledger.root.subtree_spent()),
        data=ledger.data,
        cancel=cancel,
        suspension=suspension,
        questions=open_questions(ledger),
        plan=plan,
        loop=loop_snapshot(ledger),
    )
