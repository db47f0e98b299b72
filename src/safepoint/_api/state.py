"""`RunState`: a run's control-plane record, read off the ledger and never stored (R2)."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
)

from safepoint._api.results import moment
from safepoint._engine.ledger import Ledger
from safepoint._runtime.conversation import Conversation, Record, total_usage
from safepoint.machines import call, lifecycle, plan
from safepoint.machines.lifecycle import Status

VERSION = 1
LAST_MOMENT = 253_402_300_799_000  # the end of the year 9999, past which no datetime exists

Count = Annotated[int, Field(ge=0, strict=True)]


class _Section(BaseModel):
    """Its JSON leaves out every null and every empty list."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_serializer(mode="wrap")
    def _without_blanks(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if value not in (None, [])}


class RoundState(_Section):
    current_round: Count = 0
    max_rounds: Count = 0
    last_round_id: str | None = None
    total_tool_calls: Count = 0
    total_prompt_tokens: Count = 0
    total_completion_tokens: Count = 0


class SuspensionState(_Section):
    reason: str
    suspended_at: AwareDatetime
    resumable: bool
    hook_point: str | None = None


class PromptState(_Section):
    composer_version: str | None = None
    section_flags: str | None = None
    section_lengths: str | None = None
    section_layout: str | None = None


class ToolState(_Section):
    schemas_resolved: bool = False
    disabled_tool_count: Count = 0
    active_tool_calls: Count = 0


class MemoryState(_Section):
    external_memory_injected: bool = False
    compression_events_count: Count = 0
    last_compression_at: AwareDatetime | None = None
    overflow_recovery_total: Count = 0
    overflow_recovery_consecutive: Count = 0


class LlmState(_Section):
    model_config = ConfigDict(protected_namespaces=())

    model_name: str | None = None
    provider_name: str | None = None
    background_model_name: str | None = None
    fast_model_name: str | None = None
    responses_previous_id: str | None = None


class ChildrenState(_Section):
    active_children: Count = 0
    completed_children: Count = 0
    active_ids: list[str] = []
    completed_ids: list[str] = []


class WaitState(_Section):
    child_session_ids: list[str] = []
    wait_for: Literal["all", "any", "first_error"] = "all"
    registered_at: AwareDatetime
    timeout_at: AwareDatetime | None = None
    registered_by_tool_call_id: str | None = None


class HookCheckpoint(_Section):
    hook_point: str
    timestamp: AwareDatetime
    result: str
    duration_ms: Count


class PlanModeState(_Section):
    entered_at: AwareDatetime
    pre_permission_mode: str
    plan_file_path: str | None = None
    status: Literal["exploring", "designing", "reviewing", "finalizing", "awaiting_approval"] = (
        "exploring"
    )


class RunState(_Section):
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
    checkpoints: list[HookCheckpoint] = []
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
    root = ledger.root
    status = lifecycle.as_seen(ledger.status, has_owner)
    usage = total_usage(root.subtree_spent())
    under_way = [
        one
        for talk in ledger.conversations
        for one in talk.calls
        if one.state.phase in (call.Phase.MARKED, call.Phase.RUNNING)
    ]
    return RunState(
        version=VERSION,
        run_id=run_id,
        status=status,
        round=RoundState(
            current_round=len(root.spent),
            max_rounds=ledger.begin.get("max_rounds", 0),
            total_tool_calls=sum(len(talk.call_ids) for talk in ledger.conversations),
            total_prompt_tokens=max(usage.input_tokens, 0),
            total_completion_tokens=max(usage.output_tokens, 0),
        ),
        suspension=_suspension(ledger, status),
        prompt=ledger.host_state.get("prompt", {}),
        tools=ToolState(
            schemas_resolved=bool(ledger.begin),
            active_tool_calls=len(under_way) if status in lifecycle.ACTIVE else 0,
        ),
        memory=ledger.host_state.get("memory", {}),
        llm=LlmState(model_name=root.model.name or None, provider_name=root.model.provider or None),
        children=_children(root),
        waiting_for_children=_wait(root),
        checkpoints=[
            HookCheckpoint(
                hook_point=poll["hook"],
                timestamp=moment(poll["t"]),
                result="stop" if poll["stop"] else "continue",
                duration_ms=poll["ms"],
            )
            for poll in list(polls) or (ledger.end or {}).get("polls", ())
        ],
        plan_mode=_plan_mode(ledger),
    )


def _suspension(ledger: Ledger, status: Status) -> SuspensionState | None:
    if status not in (Status.SUSPENDED, Status.FAILED):
        return None
    end = ledger.end or {"reason": "owner_lost", "t": ledger.begin["t"]}
    return SuspensionState(
        reason=end["reason"],
        suspended_at=moment(end["t"]),
        resumable=True,
        hook_point=end.get("hook"),
    )


def _children(root: Conversation) -> ChildrenState:
    active = [child.address[-1] for child in root.children if child.end is None]
    ended = [child.address[-1] for child in root.children if child.end is not None]
    return ChildrenState(
        active_children=len(active),
        completed_children=len(ended),
        active_ids=active,
        completed_ids=ended,
    )


def _wait(root: Conversation) -> WaitState | None:
    for one in root.open_calls():
        if one.wait is not None:
            return WaitState(
                child_session_ids=one.wait["children"],
                wait_for=one.wait["until"],
                registered_at=moment(one.wait["t"]),
                timeout_at=moment(min(one.wait["lease"], LAST_MOMENT)),
                registered_by_tool_call_id=one.request.id,
            )
    return None


def _plan_mode(ledger: Ledger) -> PlanModeState | None:
    if ledger.plan.phase is plan.Phase.OFF:
        return None
    facts = ledger.plan_facts
    return PlanModeState.model_validate(
        {
            "entered_at": moment(facts["t"]),
            "pre_permission_mode": facts["pre_permission_mode"],
            "plan_file_path": facts["plan_file_path"],
            "status": ledger.plan.phase.value,
        }
    )


def host_record(
    *, prompt: Mapping[str, Any] | None = None, memory: Mapping[str, Any] | None = None
) -> Record:
    """The record that replaces each section that is given."""
    record: Record = {"k": "host"}
    if prompt is not None:
        record["prompt"] = _checked("prompt", PromptState, prompt)
    if memory is not None:
        record["memory"] = _checked("memory", MemoryState, memory)
    return record


def _checked(name: str, section: type[_Section], given: Mapping[str, Any]) -> Record:
    if not isinstance(given, Mapping):
        raise TypeError(f"{name} must be a mapping, not {type(given).__name__}")
    for field in given:
        if field not in section.model_fields:
            known = ", ".join(section.model_fields)
            raise ValueError(f"{name} has no field {field!r}; its fields are {known}")
    try:
        checked = section.model_validate(dict(given))
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{name}.{fault['loc'][0]}: {fault['msg']}") from None
    return {
        field: value.isoformat() if isinstance(value, datetime) else value
        for field, value in checked
        if value is not None
    }
