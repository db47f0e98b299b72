"""The control-plane record."""

import json
from datetime import UTC, datetime

import anyio
import pytest
from pydantic import ValidationError

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.durable.support import agent_of
from tests.support.runs import Effects, Gate, resume, rule

pytestmark = rule("R2")

NOON = "2026-01-02T12:00:00Z"
DEFAULTS = {
    "version": 1,
    "run_id": "old",
    "status": "idle",
    "round": {
        "current_round": 0,
        "max_rounds": 0,
        "total_tool_calls": 0,
        "total_prompt_tokens": 0,
        "total_completion_tokens": 0,
    },
    "prompt": {},
    "tools": {"schemas_resolved": False, "disabled_tool_count": 0, "active_tool_calls": 0},
    "memory": {
        "external_memory_injected": False,
        "compression_events_count": 0,
        "overflow_recovery_total": 0,
        "overflow_recovery_consecutive": 0,
    },
    "llm": {},
    "children": {"active_children": 0, "completed_children": 0},
}
FULL = DEFAULTS | {
    "status": "suspended",
    "round": DEFAULTS["round"] | {"current_round": 3, "last_round_id": "r3"},
    "suspension": {"reason": "why", "suspended_at": NOON, "resumable": False, "hook_point": "h"},
    "prompt": dict.fromkeys(
        ["composer_version", "section_flags", "section_lengths", "section_layout"], ""
    ),
    "memory": DEFAULTS["memory"] | {"last_compression_at": NOON},
    "llm": {
        "model_name": "a",
        "provider_name": "b",
        "background_model_name": "c",
        "fast_model_name": "d",
        "responses_previous_id": "e",
    },
    "children": DEFAULTS["children"] | {"active_ids": ["x"], "completed_ids": ["y"]},
    "waiting_for_children": {
        "child_session_ids": ["x"],
        "wait_for": "first_error",
        "registered_at": NOON,
        "timeout_at": NOON,
        "registered_by_tool_call_id": "t",
    },
    "checkpoints": [{"hook_point": "h", "timestamp": NOON, "result": "r", "duration_ms": 4}],
    "plan_mode": {
        "entered_at": NOON,
        "pre_permission_mode": "default",
        "plan_file_path": "plan.md",
        "status": "awaiting_approval",
    },
}


@pytest.mark.parametrize(
    ("document", "written"),
    [
        ({"version": 1, "run_id": "old"}, DEFAULTS),
        ({"version": 1, "run_id": "old", "checkpoints": [], "plan_mode": None, "x": 1}, DEFAULTS),
        (FULL, FULL),
    ],
)
def test_a_document_loads_and_is_written_without_its_blanks(document, written):
    state = sp.RunState.model_validate_json(json.dumps(document))
    assert json.loads(state.model_dump_json()) == written
    assert sp.RunState.model_validate(state.model_dump()) == state


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"version": 2}, "upgrade"), ({"status": "asleep"}, "status"), ({"run_id": None}, "run_id")],
)
def test_a_bad_document_is_refused(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        sp.RunState.model_validate(DEFAULTS | fields)


@pytest.mark.anyio
async def test_the_state_is_the_same_live_and_from_the_store(store, runs):
    gate, child_gate = Gate(), Gate()
    quick = sp.Agent(ScriptedModel([["Done.", sp.Usage(1, 1)]])).as_tool("quick", "Quick.")
    slow = sp.Agent(ScriptedModel([[child_gate, "Done."]])).as_tool("slow", "S.", background=True)
    script = [
        [call("quick", task="Go."), call("slow", task="Go."), sp.Usage(10, 2)],
        [call("look"), call("wait_for_children", until="any"), sp.Usage(20, 3)],
        call("submit_plan", plan="Act."),
    ]
    look, plan = Effects().tool("look", gate, read_only=True), sp.PlanMode(start=True)
    agent = agent_of(store, script, quick, slow, look, plan=plan, max_rounds=9, wait_lease=1e9)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        while run.state.waiting_for_children is None:
            await anyio.wait_all_tasks_blocked()
        await run.set_state(prompt={"section_flags": "a"})
        await run.set_state(memory={"last_compression_at": NOON})
        live, read = run.state, await runs.state("r")
        gate.open()
        child_gate.open()
    assert live == read
    assert (live.status, live.suspension, live.llm.model_name) == ("running", None, "scripted")
    assert list(live.round.model_dump().values()) == [2, 9, 4, 31, 6]
    assert (live.children.completed_ids, live.children.active_ids) == (["quick-2"], ["slow-1"])
    wait = live.waiting_for_children
    assert (wait.child_session_ids, wait.wait_for) == (["slow-1"], "any")
    assert (live.tools.active_tool_calls, live.plan_mode.status) == (2, "exploring")
    assert live.prompt.section_flags == "a"
    assert live.memory.last_compression_at == datetime(2026, 1, 2, 12, tzinfo=UTC)
    ended = await runs.state("r")
    assert ended == run.state == sp.RunState.model_validate_json(ended.model_dump_json())
    assert (ended.suspension.reason, ended.plan_mode.status) == ("question", "awaiting_approval")
    assert (ended.tools.active_tool_calls, ended.waiting_for_children) == (0, None)


@pytest.mark.anyio
async def test_hook_checkpoints_are_bounded_and_end_with_the_stop(store, runs):
    script = [*[call("look")] * 20, "Done."]
    look = Effects().tool("look")
    await agent_of(store, script, look, stop_hooks=[sp.MaxCalls(20)]).run("Go.", run_id="r")
    state = await runs.state("r")
    assert [poll.result for poll in state.checkpoints] == ["continue"] * 31 + ["stop"]
    assert (state.suspension.reason, state.suspension.hook_point) == ("hook", "MaxCalls")
    await resume(agent_of(store, script, look))
    assert (await runs.state("r")).suspension is None


@pytest.mark.anyio
async def test_the_host_cannot_save_a_bad_section(store, runs):
    gate = Gate()
    async with agent_of(store, [[gate, "Done."]]).start("Go.", run_id="r") as run:
        with pytest.raises(ValueError, match="no field 'colour'"):
            await run.set_state(prompt={"colour": "red"})
        with pytest.raises(ValueError, match=r"memory\.overflow_recovery_total"):
            await run.set_state(
                prompt={"section_flags": "a"}, memory={"overflow_recovery_total": -1}
            )
        await run.set_state(prompt={"section_layout": "\ud83d\ude00"})
        gate.open()
    assert (await runs.state("r")).prompt.model_dump() == {"section_layout": "\ud83d\ude00"}
