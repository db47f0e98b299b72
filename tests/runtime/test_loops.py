import json

import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Hooked, crashed, outcomes, results, resume, rule, said

pytestmark = pytest.mark.anyio

CEILINGS = sp.LoopControl(max_iterations=5, max_total_rounds=60)


def operation(number):
    return f"00000000-0000-4000-8000-{number:012}"


START = call(
    "loop_control",
    action="start",
    operation_id=operation(1),
    expected_generation=None,
    expected_revision=0,
    objective="Improve.",
    max_iterations=3,
    max_total_rounds=20,
)


def managing(*later):
    """A model that starts a loop, sends each later command in a round of its own, then answers."""

    def reply(request):
        receipts = [json.loads(result.text) for result in results(request.messages)]
        if not receipts:
            return START
        if len(receipts) > len(later):
            return "Done."
        target = {"generation": receipts[0]["generation"], "expected_revision": len(receipts)}
        number = operation(len(receipts) + 1)
        return call("loop_control", operation_id=number, **target, **later[len(receipts) - 1])

    return ScriptedModel(reply)


@rule("L2", "L6")
async def test_the_host_starts_a_loop():
    model = ScriptedModel(["One.", "Two.", "Three.", "Plain."])
    agent = sp.Agent(model)
    async with agent.start("Improve.", run_id="r", iterations=3) as run:
        progress = [e.iteration async for e in run if isinstance(e, sp.IterationStarted)]
    result = await run.wait()
    assert (progress, said(result.messages), result.text) == ([1, 2, 3], ["Improve."] * 3, "Three.")
    assert (result.loop["status"], model.requests[0].tools) == ("completed", ())
    assert (await resume(agent, "Thanks.")).text == "Plain."
    with pytest.raises(sp.Refused, match="6 iterations"):
        await sp.Agent(model, loop=CEILINGS).run("Improve.", iterations=6)


@rule("L5", "L8", "L10", "L11")
async def test_a_crash_between_any_two_writes_applies_no_command_twice():
    def agent(store):
        return sp.Agent(
            managing({"action": "update", "objective": "Polish."}), loop=CEILINGS, store=store
        )

    store, remains = Hooked(), []

    async def keep(write):
        remains.append(await crashed(store, "r"))

    store.after = keep
    whole = await agent(store).run("Go.", run_id="r")
    assert said(whole.messages) == ["Go.", "Improve.", "Polish.", "Polish."]
    assert len(remains) > 6
    for left in remains:
        result = await resume(agent(left))
        assert (said(result.messages), outcomes(result.messages)) == (
            said(whole.messages),
            ["ok"] * 2,
        )
        for field in ("status", "control_revision", "iterations_completed", "rounds_started"):
            assert result.loop[field] == whole.loop[field]


@rule("L5", "L2")
async def test_the_model_s_stop_ends_the_loop_and_not_the_host():
    model = managing({"action": "stop"})
    result = await sp.Agent(model, loop=CEILINGS).run("Go.")
    assert (result.status, result.loop["status"], len(model.requests)) == (
        "completed",
        "stopped",
        2,
    )


@rule("L2", "L5", "C9")
async def test_the_host_s_stop_lets_the_round_finish_and_a_cancel_leaves_the_loop_running(gate):
    agent = sp.Agent(ScriptedModel(["One.", [gate, "Two."], "Three."]))
    async with agent.start("Improve.", run_id="r", iterations=3) as run:
        run.cancel(sp.Mode.AFTER_TOOLS)
    assert ((await run.wait()).status, run.loop["status"]) == ("cancelled", "running")
    async with agent.resume("r") as run:
        await gate.reached()
        await run.stop_loop()
        gate.open()
    assert ((await run.wait()).text, run.loop["status"]) == ("Two.", "stopped")


@rule("L11", "S4")
async def test_max_rounds_suspends_a_loop():
    agent = sp.Agent(ScriptedModel(lambda request: "Yes."), max_rounds=2)
    stopped = await agent.run("Improve.", run_id="r", iterations=3)
    assert (stopped.suspension.reason, stopped.loop["rounds_started"]) == ("max_rounds", 2)
    assert (await resume(agent)).loop["iterations_completed"] == 3


@rule("L1", "L3", "L8", "R4")
@pytest.mark.parametrize(
    ("command", "options", "code"),
    [
        (call("loop_control", action="dance"), {}, "invalid_command"),
        (START, {"plan": sp.PlanMode(start=True)}, "plan_read_only"),
        (
            START,
            {"loop": sp.LoopControl(max_iterations=5, max_total_rounds=60, output_limit=99)},
            "output_limit_exceeded",
        ),
    ],
)
async def test_a_refusal_is_readable_and_changes_nothing(command, options, code):
    agent = sp.Agent(ScriptedModel([command, "Fine."]), **{"loop": CEILINGS} | options)
    result = await agent.run("Go.")
    reply = json.loads(results(result.messages)[0].text)
    assert (reply["error"], reply["applied"], result.loop) == (code, False, None)


@rule("L2")
async def test_only_the_root_is_offered_the_tool():
    inner = ScriptedModel([START, "No loop."])
    child = sp.Agent(inner, loop=CEILINGS).as_tool("c", "")
    result = await sp.Agent(ScriptedModel([call("c", task="Go."), "Done."]), tools=[child]).run(
        "Go."
    )
    assert (result.loop, outcomes(inner.requests[-1].messages)) == (None, ["failed"])
