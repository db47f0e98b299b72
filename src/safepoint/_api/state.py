"""`RunState`: a run's control-plane record, read off the ledger and never stored (R2)."""

from collections.abc import Iterable
from typing import Any, Literal, cast

from pydantic import (
    AwareDatetime,
    ConfigDict,
    Field,
    field_validator,
)

from safepoint._api.results import moment
from safepoint._engine.ledger import Ledger
from safepoint._engine.state import Conversation, State
from safepoint._journal.records import Record
from safepoint._journal.sections import LAST_MOMENT, Count, MemoryState, PromptState, Section
from safepoint._journal.transcript import Transcript
from safepoint.machines import call, lifecycle, plan
from safepoint.machines.lifecycle import Status

VERSION = 1


class RoundState(Section):
    current_round: Count = 0
    max_rounds: Count = 0
    last_round_id: str | None = None
    total_tool_calls: Count = 0
    total_prompt_tokens: Count = 0
    total_completion_tokens: Count = 0


class SuspensionState(Section):
    reason: str
    suspended_at: AwareDatetime
    resumable: bool
    hook_point: str | None = None


class ToolState(Section):
    schemas_resolved: bool = False
    disabled_tool_count: Count = 0
    active_tool_calls: Count = 0


class LlmState(Section):
    model_config = ConfigDict(protected_namespaces=())

    model_name: str | None = None
    provider_name: str | None = None
    background_model_name: str | None = None
    fast_model_name: str | None = None
    responses_previous_id: str | None = None


class ChildrenState(Section):
    active_children: Count = 0
    completed_children: Count = 0
    active_ids: list[str] = Field(default=[])
    completed_ids: list[str] = Field(default=[])


class WaitState(Section):
    child_session_ids: list[str] = Field(default=[])
    wait_for: Literal["all", "any", "first_error"] = "all"
    registered_at: AwareDatetime
    timeout_at: AwareDatetime | None = None
    registered_by_tool_call_id: str | None = None


class HookCheckpoint(Section):
    hook_point: str
    timestamp: AwareDatetime
    result: str
    duration_ms: Count


class PlanModeState(Section):
    entered_at: AwareDatetime
    pre_permission_mode: str
    plan_file_path: str | None = None
    status: Literal["exploring", "designing", "reviewing", "finalizing", "awaiting_approval"] = (
        "exploring"
    )


class RunState(Section):
    """Where a run stands, without its messages. Only `version` and `run_id` are required."""

    version: Count
    run_id: str
    status: Status = Status.IDLE
    round: RoundState = Field(default_factory=RoundState)
    suspension: SuspensionState | None = None
    prompt: PromptState = Field(default_factory=PromptState)
    tools: ToolState = Field(default_factory=ToolState)
    memory: MemoryState = Field(default_factory=MemoryState)
    llm: LlmState = Field(default_factory=LlmState)
    children: ChildrenState = Field(default_factory=ChildrenState)
    waiting_for_children: WaitState | None = None
    checkpoints: list[HookCheckpoint] = Field(default=[])
    plan_mode: PlanModeState | None = None

    @field_validator("version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version > VERSION:
            raise ValueError(f"this safepoint reads version {VERSION}; upgrade safepoint")
        return version


def state_of(
    ledger: Ledger, run_id: str, *, has_owner: bool, polls: Iterable[Record] = ()
) -> RunState:
    return RunState.model_validate(fields_of(ledger, run_id, has_owner=has_owner, polls=polls))


def fields_of(
    ledger: Ledger, run_id: str, *, has_owner: bool, polls: Iterable[Record] = ()
) -> dict[str, Any]:
    """Those of its `RunState`, which are cheap to keep for a host that may never look."""
    state, transcript = ledger
    root, conversations = state.root, state.conversations.values()
    status = lifecycle.as_seen(state.status, has_owner)
    usage = transcript.root.usage()
    under_way = [
        each
        for conversation in conversations
        for each in conversation.calls
        if each.state.phase in (call.Phase.MARKED, call.Phase.RUNNING)
    ]
    return {
        "version": VERSION,
        "run_id": run_id,
        "status": status,
        "round": {
            "current_round": root.replies,
            "max_rounds": transcript.begin.get("max_rounds", 0),
            "total_tool_calls": sum(len(each.call_ids) for each in conversations),
            "total_prompt_tokens": max(usage.input_tokens, 0),
            "total_completion_tokens": max(usage.output_tokens, 0),
        },
        "suspension": _suspension(transcript, status),
        "prompt": transcript.host_state.get("prompt", {}),
        "tools": {
            "schemas_resolved": bool(transcript.begin),
            "active_tool_calls": len(under_way) if status in lifecycle.ACTIVE else 0,
        },
        "memory": _memory(transcript),
        "llm": {
            "model_name": root.model.name or None,
            "provider_name": root.model.provider or None,
        },
        "children": _children(state),
        "waiting_for_children": _wait(root),
        "checkpoints": [
            HookCheckpoint(
                hook_point=poll["hook"],
                timestamp=moment(poll["t"]),
                result="stop" if poll["stop"] else "continue",
                duration_ms=poll["ms"],
            )
            for poll in list(polls) or (transcript.end or {}).get("polls", ())
        ],
        "plan_mode": _plan_mode(ledger),
    }


def _memory(transcript: Transcript) -> dict[str, Any]:
    """The runtime's own counts, on top of what the host has set (M2)."""
    own = transcript.shortenings
    hosts = MemoryState(**transcript.host_state.get("memory", {}))
    times = [hosts.last_compression_at, None if own.last_at is None else moment(own.last_at)]
    return {
        "external_memory_injected": hosts.external_memory_injected,
        "compression_events_count": hosts.compression_events_count + own.count,
        "last_compression_at": max(filter(None, times), default=None),
        "overflow_recovery_total": hosts.overflow_recovery_total + own.overflows,
        "overflow_recovery_consecutive": hosts.overflow_recovery_consecutive
        + own.overflows_in_a_row,
    }


def _suspension(transcript: Transcript, status: Status) -> SuspensionState | None:
    if status not in (Status.SUSPENDED, Status.FAILED):
        return None
    end = transcript.end or {"reason": "owner_lost", "t": transcript.begin["t"]}
    return SuspensionState(
        reason=end["reason"],
        suspended_at=moment(end["t"]),
        resumable=True,
        hook_point=end.get("hook"),
    )


def _children(state: State) -> dict[str, Any]:
    children = state.children(state.root)
    active = [child.address[-1] for child in children if child.end is None]
    ended = [child.address[-1] for child in children if child.end is not None]
    return {
        "active_children": len(active),
        "completed_children": len(ended),
        "active_ids": active,
        "completed_ids": ended,
    }


def _wait(root: Conversation) -> WaitState | None:
    for waiter in root.open_calls():
        if waiter.wait is not None:
            return WaitState(
                child_session_ids=list(waiter.wait.children),
                wait_for=cast(Any, waiter.wait.until),
                registered_at=moment(waiter.wait.since),
                timeout_at=moment(min(waiter.wait.lease, LAST_MOMENT)),
                registered_by_tool_call_id=waiter.request.id,
            )
    return None


def _plan_mode(ledger: Ledger) -> PlanModeState | None:
    if ledger.state.plan.phase is plan.Phase.OFF:
        return None
    facts = ledger.transcript.plan
    return PlanModeState.model_validate(
        {
            "entered_at": moment(facts["t"]),
            "pre_permission_mode": facts["pre_permission_mode"],
            "plan_file_path": facts["plan_file_path"],
            "status": ledger.state.plan.phase.value,
        }
    )
