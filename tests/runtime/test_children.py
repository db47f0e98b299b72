import json

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import (
    SAFE_POINTS,
    Gate,
    Hooked,
    crashed,
    outcomes,
    results,
    resume,
    rule,
    until,
)

pytestmark = pytest.mark.anyio

MODEL, TOOLS = sp.Mode.AFTER_MODEL, sp.Mode.AFTER_TOOLS


def helper(name, script, *tools, background=False, **options):
    agent = sp.Agent(ScriptedModel(script), tools=tools, **options)
    return agent.as_tool(name, "Helps.", background=background)


def ask_for(name, task="Help."):
    return call(name, task=task)


class Tree:
    """root -> (middle -> leaf, which blocks in its second tool; sibling, which finishes)."""

    def __init__(self, effects, gate):
        steps = [call("first"), call("blocked"), call("last"), "Leaf."]
        self.models = {
            "leaf": ScriptedModel(steps),
            "middle": ScriptedModel([ask_for("leaf"), "Middle."]),
            "sibling": ScriptedModel([call("pay"), "Sibling."]),
            "root": ScriptedModel([[ask_for("middle"), ask_for("sibling")], call("ship"), "Root."]),
        }
        tools = [effects.tool("first"), effects.tool("blocked", gate), effects.tool("last")]
        leaf = sp.Agent(self.models["leaf"], tools=tools)
        middle = sp.Agent(self.models["middle"], tools=[leaf.as_tool("leaf", "")])
        sibling = sp.Agent(self.models["sibling"], tools=[effects.tool("pay")])
        self.tools = [
            middle.as_tool("middle", ""),
            sibling.as_tool("sibling", ""),
            effects.tool("ship"),
        ]

    def on(self, store):
        return sp.Agent(self.models["root"], tools=self.tools, store=store)

    def calls(self):
        return {name: len(model.requests) for name, model in self.models.items()}


@rule("T1", "T2", "T3", "T6")
@pytest.mark.parametrize("recursive", [True, False])
@pytest.mark.parametrize("mode", [MODEL, TOOLS, SAFE_POINTS, sp.Mode.IMMEDIATE, "crash"])
async def test_a_tree_resumes_in_place(effects, gate, mode, recursive):
    tree, store = Tree(effects, gate), sp.MemoryStore()
    async with tree.on(store).start("Go.", run_id="r") as run:
        await gate.reached()
        await anyio.wait_all_tasks_blocked()
        if mode == "crash":
            store = await crashed(store, "r")
        run.cancel(sp.Mode.IMMEDIATE if mode == "crash" else mode, recursive=recursive)
        await anyio.wait_all_tasks_blocked()
        gate.open()
    stopped = await run.wait()
    whole_tree = recursive or mode in (sp.Mode.IMMEDIATE, "crash")
    assert [len(a) for a in stopped.cancel.addresses] == ([0, 1, 2] if whole_tree else [0])
    assert effects["last"] == (not whole_tree)
    done = await resume(tree.on(store))
    assert [r.text for r in results(done.messages)] == ["Middle.", "Sibling.", "ship done"]
    assert set(effects.values()) == {1} and len(effects) == 5
    assert tree.calls() == {"leaf": 4, "middle": 2, "sibling": 2, "root": 3}


@rule("T6", "H6")
async def test_a_child_reading_a_stream_goes_on_and_its_events_have_addresses(effects, gate):
    @sp.tool(read_only=True)
    async def tail():
        yield "a"
        await gate()
        yield "b"

    used = sp.Usage(10, 1)
    reader = helper("reader", [[call("tail"), used], ["Read.", used]], tail)
    model = ScriptedModel([[ask_for("reader"), call("pay"), used], ["Done.", used]])
    agent = sp.Agent(model, tools=[reader, effects.tool("pay")])
    async with agent.start("Go.", run_id="r") as run:
        assert (await until(run, sp.ToolOutput)).address == ("reader-1",)
        await until(run, sp.ToolFinished)
        run.cancel(recursive=True)
    assert {event.address async for event in run} == {()}
    gate.open()
    done = await resume(agent)
    assert [r.text for r in results(done.messages)] == ["Read.", "pay done"]
    assert (effects["pay"], done.usage) == (1, sp.Usage(40, 4))


@rule("T5", "S4")
@pytest.mark.parametrize("by", ["cancel", "hook", "max_rounds"])
async def test_a_child_s_own_stop_is_a_result(effects, gate, by):
    options = {"hook": {"stop_hooks": [sp.MaxCalls(1)]}, "max_rounds": {"max_rounds": 1}}
    child = helper(
        "child", [["So far.", call("slow")]], effects.tool("slow", gate), **options.get(by, {})
    )
    async with sp.Agent(ScriptedModel([ask_for("child"), "On."]), tools=[child]).start(
        "Go."
    ) as run:
        await gate.reached()
        if by == "cancel":
            assert await run.cancel(address=("child-1",)).wait() == "cancelled"
            assert await run.cancel(address=("child-1",)).wait() == "already_ended"
            with pytest.raises(sp.Refused, match="no sub-agent"):
                run.cancel(address=("other-9",))
        gate.open()
    result = await run.wait()
    (told,) = results(result.messages)
    assert (result.status, len(result.messages), told.outcome) == ("completed", 4, "failed")
    assert "stopped" in told.text and "So far." in told.text


@rule("T5", "H9")
async def test_a_child_s_model_error_fails_the_root_and_loses_nothing(effects, gate):
    errors = [TimeoutError("rate limit")]

    def flaky(request):
        if len(request.messages) == 1:
            return call("pay")
        return [gate.open, errors.pop()] if errors else "Paid."

    tools = [helper("child", flaky, effects.tool("pay")), effects.tool("slow", gate)]
    agent = sp.Agent(ScriptedModel([[call("slow"), ask_for("child")], "Done."]), tools=tools)
    with pytest.raises(TimeoutError):
        await agent.run("Go.", run_id="r")
    assert outcomes((await resume(agent)).messages) == ["ok", "ok"]
    assert dict(effects) == {"pay": 1, "slow": 1}


@rule("H8", "T1")
async def test_a_shield_holds_at_any_depth(effects, gate):
    inner = helper("inner", [call("commit"), "Inner."], effects.tool("commit", gate, shield=True))
    outer = helper("outer", [ask_for("inner"), "Outer."], inner)
    agent = sp.Agent(ScriptedModel([ask_for("outer"), "Done."]), tools=[outer], grace=0)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel(recursive=True)
        await anyio.wait_all_tasks_blocked()
        gate.open()
    await resume(agent)
    assert outcomes(inner.definition.models[0].requests[-1].messages) == ["ok"]


@rule("H3", "H4", "Q2")
async def test_a_call_left_unknown_in_a_closed_child_is_not_repeated_by_the_next(effects, gate):
    child = helper("child", [call("pay"), "Paid."], effects.tool("pay", gate))
    agent = sp.Agent(ScriptedModel([ask_for("child"), ask_for("child")]), tools=[child])
    async with agent.start("Go.") as run:
        await gate.reached()
        await run.steer("Try again.", interrupt=True)
    (question,) = (await run.wait()).questions
    assert (question.kind, question.address, effects["pay"]) == ("repeat", ("child-2",), 1)


@rule("T1")
async def test_depth_and_missing_parts_are_refused_with_the_run_unchanged(effects, gate):
    deep = helper("h", ["Bottom."])
    for _ in range(16):
        deep = helper("h", [ask_for("h"), "Up."], deep)
    model = ScriptedModel([ask_for("h"), "Top."])
    with pytest.raises(sp.Refused, match="17 deep"):
        await sp.Agent(model, tools=[deep]).run("Go.")
    assert (await sp.Agent(model, tools=[deep], max_depth=17).run("Go.")).text == "Top."

    store = sp.MemoryStore()
    child = helper("h", [call("slow")], effects.tool("slow", gate))
    async with sp.Agent(model, tools=[child], store=store).start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    before = list((await store.read("r")).entries)
    for tools, words in [
        ([], "'h'"),
        ([helper("h", [])], "'slow'"),
        ([effects.tool("h")], "sub-agent 'h'"),
    ]:
        with pytest.raises(sp.Refused, match=words):
            await resume(sp.Agent(model, tools=tools, store=store))
    assert list((await store.read("r")).entries) == before


def statuses(result):
    return [child["status"] for child in json.loads(result.text)["children"]]


def sleeper(name, seconds, then="Slept."):
    return helper(name, [[lambda: anyio.sleep(seconds), then]], background=True)


@rule("T7", "T5")
@pytest.mark.parametrize(
    ("policy", "second", "woken_at", "expected"),
    [
        ("all", OSError(), 30, ["completed", "failed", "completed"]),
        ("any", "Fine.", 10, ["completed", "running", "running"]),
        ("first_error", OSError(), 20, ["completed", "failed", "running"]),
        ("first_error", "Fine.", 30, ["completed"] * 3),
    ],
)
def test_a_wait_wakes_by_its_policy(on_virtual_clock, policy, second, woken_at, expected):
    woken = []
    tools = [sleeper("a", 10), sleeper("b", 20, second), sleeper("c", 30)]
    script = [
        [ask_for("a"), ask_for("b"), ask_for("c")],
        call("wait_for_children", until=policy),
        [lambda: woken.append(anyio.current_time()), "Done."],
    ]
    result = on_virtual_clock(lambda: sp.Agent(ScriptedModel(script), tools=tools).run("Go."))
    assert (result.status, woken) == ("completed", [woken_at])
    assert statuses(results(result.messages)[-1]) == expected


@rule("T7")
def test_the_lease_wakes_with_a_notice_and_leaves_the_child_running(on_virtual_clock):
    wait = call("wait_for_children")
    script = [ask_for("a"), wait, wait, wait, call("wait_for_children", children=["x"]), "Done."]
    agent = sp.Agent(ScriptedModel(script), tools=[sleeper("a", 7 * 3600)])
    _, notice, finished, nothing_left, stranger = results(
        on_virtual_clock(lambda: agent.run("Go.")).messages
    )
    assert (statuses(notice), "notice" in notice.text) == (["running"], True)
    assert (statuses(finished), statuses(nothing_left)) == (["completed"], [])
    assert stranger.outcome == "failed"


@rule("T7", "T6")
@pytest.mark.parametrize("how", ["crash", "cancel", "recursive safe point"])
async def test_a_wait_is_durable(effects, gate, how):
    slow = effects.tool("slow", gate, idempotent=True)
    child = helper(
        "bg", [call("pay"), call("slow"), "Paid."], effects.tool("pay"), slow, background=True
    )
    model = ScriptedModel([[ask_for("bg"), call("wait_for_children")], "Done."])
    store = sp.MemoryStore()
    async with sp.Agent(model, tools=[child], store=store).start("Go.", run_id="r") as run:
        await gate.reached()
        await anyio.wait_all_tasks_blocked()
        store = await crashed(store, "r") if how == "crash" else store
        run.cancel(*[TOOLS] * ("safe" in how), recursive="safe" in how)
        await anyio.wait_all_tasks_blocked()
        gate.open()
    assert (await run.wait()).status == "cancelled"
    done = await resume(sp.Agent(model, tools=[child], store=store))
    assert statuses(results(done.messages)[-1]) == ["completed"]
    assert (effects["pay"], len(model.requests)) == (1, 2)


@rule("T7", "T4", "C12")
def test_children_are_stopped_with_the_root_and_go_on_at_resume(on_virtual_clock, effects):
    async def main():
        gate = Gate()
        slow = effects.tool("slow", gate, idempotent=True)
        child = helper(
            "bg", [call("slow"), call("pay"), "Paid."], slow, effects.tool("pay"), background=True
        )
        model = ScriptedModel([ask_for("bg"), [gate.reached, "Started it."]])
        agent = sp.Agent(model, tools=[child], grace=3)
        tasks = len(anyio.get_running_tasks())
        assert (await agent.run("Go.", run_id="r")).status == "completed"
        await anyio.wait_all_tasks_blocked()
        assert (anyio.current_time(), effects["pay"], len(anyio.get_running_tasks())) == (
            3,
            0,
            tasks,
        )
        gate.open()
        assert (await resume(agent)).status == "completed"
        return effects["pay"], len(model.requests)

    assert on_virtual_clock(main) == (1, 2)


@rule("A1", "T7")
async def test_a_background_child_s_question_suspends_the_root(effects):
    child = helper(
        "bg", [call("pay"), "Paid."], effects.tool("pay", needs_approval=True), background=True
    )
    agent = sp.Agent(
        ScriptedModel([ask_for("bg"), call("wait_for_children"), "Done."]), tools=[child]
    )
    (question,) = (await agent.run("Go.", run_id="r")).questions
    done = await resume(agent, answers={question.id: True})
    assert (question.address, done.text, effects["pay"]) == (("bg-1",), "Done.", 1)


@rule("H4", "T7")
@pytest.mark.parametrize("needs_approval", [True, False])
async def test_a_new_prompt_runs_no_old_call_of_a_background_child(effects, gate, needs_approval):
    pay = effects.tool("pay", needs_approval=needs_approval)
    child = helper("bg", [[gate, call("pay")], "Left it."], pay, background=True)
    wait = call("wait_for_children")
    agent = sp.Agent(ScriptedModel([[ask_for("bg"), wait], wait, "Done."]), tools=[child])
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        if not needs_approval:
            run.cancel(MODEL, recursive=True)
        gate.open()
    done = await resume(agent, "Do not pay.")
    assert (done.status, effects["pay"]) == ("completed", 0)
    assert "Left it." in results(done.messages)[-1].text


@rule("T5")
@pytest.mark.parametrize("background", [True, False])
async def test_a_child_that_waits_for_an_answer_can_be_cancelled(effects, gate, background):
    inner = helper("inner", [call("pay")], effects.tool("pay", needs_approval=True))
    outer = helper("outer", [ask_for("inner"), "Without it."], inner, background=background)
    script = [[ask_for("outer"), call("slow")], *[call("wait_for_children")] * background, "Done."]
    agent = sp.Agent(ScriptedModel(script), tools=[outer, effects.tool("slow", gate)])
    async with agent.start("Go.") as run:
        await gate.reached()
        await anyio.wait_all_tasks_blocked()
        assert await run.cancel(address=("outer-1", "inner-2")).wait() == "cancelled"
        gate.open()
    result = await run.wait()
    assert (result.status, result.questions, effects["pay"]) == ("completed", [], 0)
    assert any("Without it." in one.text for one in results(result.messages))


@rule("T1")
def test_a_plain_cancel_hurries_children_that_a_question_was_waiting_for(on_virtual_clock, effects):
    async def main():
        gate = Gate()
        child = helper("bg", [call("slow")], effects.tool("slow", gate), background=True)
        model = ScriptedModel([ask_for("bg"), [gate.reached, call("pay")]])
        agent = sp.Agent(model, tools=[child, effects.tool("pay", needs_approval=True)])
        async with agent.start("Go.") as run:
            await anyio.sleep(10)
            run.cancel(TOOLS)
        return (await run.wait()).status, anyio.current_time()

    assert on_virtual_clock(main) == ("cancelled", 11)


@rule("T3", "S4")
async def test_the_root_s_hook_leaves_open_a_child_that_is_at_its_round_limit(effects):
    inner = helper("inner", [call("pay"), "Paid."], effects.tool("pay"))
    outer = helper("outer", [ask_for("inner"), "Outer."], inner, max_rounds=1)
    store, model = sp.MemoryStore(), ScriptedModel([ask_for("outer"), "Done."])
    await sp.Agent(model, tools=[outer], store=store, stop_hooks=[sp.MaxCalls(2)]).run(
        "Go.", run_id="r"
    )
    done = await resume(sp.Agent(model, tools=[outer], store=store))
    assert (results(done.messages)[0].text, effects["pay"]) == ("Outer.", 1)


@rule("T5")
async def test_a_cancel_reaches_a_child_while_its_stop_is_being_saved(effects):
    store, handles = Hooked(), []

    async def cancel(write):
        if b'"ask"' in write.entry and not handles:
            handles.append(run.cancel(address=("child-1",)))
            await anyio.wait_all_tasks_blocked()

    store.before = cancel
    child = helper("child", [call("pay")], effects.tool("pay", needs_approval=True))
    agent = sp.Agent(ScriptedModel([ask_for("child"), "Done."]), tools=[child], store=store)
    async with agent.start("Go.") as run:
        result = await run.wait()
    assert (await handles[0].wait(), result.status, result.questions) == (
        "cancelled",
        "completed",
        [],
    )


@rule("T5", "Q4")
async def test_a_cancel_of_a_child_outlasts_a_completion_that_is_declined(effects, gate):
    store, handles = Hooked(), []

    async def interfere(write):
        if write.must_drain and not handles:
            handles.append(run.cancel(address=("bg-1",)))
            await run.steer("Wait for it.")
            await anyio.wait_all_tasks_blocked()

    store.before = interfere
    child = helper("bg", [call("slow"), [Gate()]], effects.tool("slow", gate), background=True)
    script = [
        ask_for("bg"),
        [gate.reached, "Started."],
        call("wait_for_children", children=["bg-1"]),
        "Done.",
    ]
    async with sp.Agent(ScriptedModel(script), tools=[child], store=store, grace=0).start(
        "Go."
    ) as run:
        result = await run.wait()
    assert await handles[0].wait() == "cancelled"
    assert statuses(results(result.messages)[-1]) == ["cancelled"]
