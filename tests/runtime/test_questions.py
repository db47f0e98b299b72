import time

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import outcomes, results, resume, rule, said

pytestmark = pytest.mark.anyio


async def ask(about: str, ctx: sp.ToolContext):
    try:
        return await ctx.ask(f"Which {about}?")
    except Exception:
        return "swallowed"


@rule("A1", "A2", "H3")
async def test_each_answer_reaches_its_own_call_and_siblings_run_once(effects):
    calls = [call("ask", about=about) for about in ("size", "colour", "size")]
    agent = sp.Agent(
        ScriptedModel([[*calls, call("pay")], "Done."]), tools=[ask, effects.tool("pay")]
    )
    stopped = await agent.run("Go.", run_id="r")
    a, b, c = stopped.questions
    assert (stopped.status, stopped.suspension.reason) == ("suspended", "question")
    assert (len({a.id, b.id, c.id}), b.question, b.address) == (3, "Which colour?", ())
    assert (await resume(agent, answers={b.id: "red"})).questions == [a, c]
    done = await resume(agent, answers={c.id: "L", a.id: ""})
    assert (said(done.messages, "tool"), effects["pay"]) == (["", "red", "L", "pay done"], 1)


@rule("A2", "A3")
async def test_bad_answers_change_nothing(effects):
    store = sp.MemoryStore()
    tools = [ask, effects.tool("pay", needs_approval=True)]
    agent = sp.Agent(
        ScriptedModel([[call("ask", about="x"), call("pay")], "Done."]), tools=tools, store=store
    )
    text, approval = (await agent.run("Go.", run_id="r")).questions
    before = list((await store.read("r")).entries)
    for answers in [
        {"q0": "x"},
        {text.id: True},
        {approval.id: "yes"},
        {approval.id: 1},
        {approval.id: None},
    ]:
        with pytest.raises(sp.Refused):
            await resume(agent, answers={text.id: "fine"} | answers)
    with pytest.raises(sp.Refused, match="not both"):
        await resume(agent, "New.", answers={text.id: "fine"})
    assert list((await store.read("r")).entries) == before
    await resume(agent, answers={approval.id: True})
    with pytest.raises(sp.Refused, match="already answered"):
        await resume(agent, answers={approval.id: True})
    assert effects["pay"] == 1


@rule("A3", "H4")
async def test_an_approval_is_for_one_call_of_one_run(effects):
    same = sp.ToolCall("call_1", "pay", "{}")
    model = ScriptedModel([same, "Done.", same, "Denied, then."])
    agent = sp.Agent(model, tools=[effects.tool("pay", needs_approval=True)])
    (mine,) = (await agent.run("Go.", run_id="r")).questions
    (other,) = (await agent.run("Go.", run_id="other")).questions
    with pytest.raises(sp.Refused):
        await resume(agent, answers={other.id: True})
    await resume(agent, answers={mine.id: True})
    (again,) = (await resume(agent, "Once more.")).questions
    assert outcomes((await resume(agent, answers={again.id: False})).messages) == ["ok", "denied"]
    async with agent.resume("other") as run:
        assert (await run.wait()).questions == [other]
    assert effects["pay"] == 1


@rule("A3")
@pytest.mark.parametrize("approved_in_time", [True, False])
async def test_an_approval_expires(effects, monkeypatch, approved_in_time):
    pay = effects.tool("pay", needs_approval=True, approval_timeout=60)
    agent = sp.Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay])
    (question,) = (await agent.run("Go.", run_id="r")).questions
    if approved_in_time:
        async with agent.resume("r", answers={question.id: True}) as run:
            run.cancel()
    monkeypatch.setattr(time, "time_ns", lambda: int(question.expires_at.timestamp() + 1) * 10**9)
    if not approved_in_time:
        with pytest.raises(sp.Refused, match="expired"):
            await resume(agent, answers={question.id: True})
    (told,) = results((await resume(agent)).messages)
    assert (told.outcome, "expired" in told.text, effects["pay"]) == ("denied", True, 0)


@rule("A2")
async def test_an_answer_is_bound_to_its_position_and_question():
    order = ["Name?", "Town?"]

    def form(ctx: sp.ToolContext):
        return {question: ctx.ask_sync(question) for question in order}

    agent = sp.Agent(ScriptedModel([call("form"), "Done."]), tools=[form])
    result, asked = await agent.run("Go.", run_id="r"), []
    order.reverse()
    while result.questions:
        (question,) = result.questions
        asked.append(question.question)
        result = await resume(agent, answers={question.id: question.question.lower()})
    assert asked == ["Name?", "Town?", "Name?"]
    assert said(result.messages, "tool") == ['{"Town?":"town?","Name?":"name?"}']


@rule("A2")
async def test_asking_inside_a_task_group_suspends():
    async def nested(ctx: sp.ToolContext):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, "one", ctx)
            await anyio.sleep_forever()

    result = await sp.Agent(ScriptedModel([call("nested")]), tools=[nested]).run("Go.")
    assert [question.question for question in result.questions] == ["Which one?"]


@rule("C10", "C13")
async def test_a_cancel_absorbs_a_question_which_comes_again():
    agent = sp.Agent(ScriptedModel([call("ask", about="x")]), tools=[ask])
    async with agent.start("Go.", run_id="r") as run:
        handle = run.cancel(sp.Mode.AFTER_TOOLS)
    assert ((await run.wait()).status, await handle.wait()) == ("cancelled", "cancelled")
    assert [question.question for question in (await resume(agent)).questions] == ["Which x?"]


@rule("A1", "T3", "H4")
async def test_a_child_s_question_has_its_address():
    child = sp.Agent(ScriptedModel([call("ask", about="x"), "Told."]), tools=[ask])
    agent = sp.Agent(
        ScriptedModel([call("c", task="Ask."), "Done."]), tools=[child.as_tool("c", "")]
    )
    (question,) = (await agent.run("Go.", run_id="r")).questions
    assert question.address == ("c-1",)
    assert said((await resume(agent, answers={question.id: "y"})).messages, "tool") == ["Told."]
    await agent.run("Go.", run_id="other")
    async with agent.resume("other", "Never mind.") as run:
        assert ((await run.wait()).status, (await run.wait()).questions) == ("completed", [])


@rule("R3", "R4")
async def test_plan_mode_gates_tools_until_a_plan_is_approved(effects):
    child = sp.Agent(
        ScriptedModel([[call("write"), call("read")], "Looked."]),
        tools=[effects.tool("write"), effects.tool("read", read_only=True)],
    )
    script = [
        [call("write"), call("enter_plan_mode"), call("c", task="Look.")],
        [call("set_plan_phase", phase="finalizing"), call("submit_plan", plan=" ")],
        call("submit_plan", plan="First try."),
        [call("write"), call("submit_plan", plan="Second try.")],
        call("write"),
        "Done.",
    ]
    plan = sp.PlanMode(pre_permission_mode="accept_edits", plan_file_path="plan.md")
    agent = sp.Agent(
        ScriptedModel(script), tools=[effects.tool("write"), child.as_tool("c", "")], plan=plan
    )
    (first,) = (await agent.run("Go.", run_id="r")).questions
    async with agent.resume("r", answers={first.id: False}) as run:
        assert run.state.plan_mode.status == "designing"
    (second,) = (await run.wait()).questions
    assert (first.kind, "Second try." in second.question, dict(effects)) == (
        "plan",
        True,
        {"read": 1},
    )
    done = await resume(agent, answers={second.id: True})
    expected = ["denied", "ok", "ok", "ok", "failed", "denied", "denied", "ok", "ok"]
    assert (outcomes(done.messages), effects["write"]) == (expected, 1)
    assert (done.plan.text, done.plan.pre_permission_mode, done.plan.plan_file_path) == (
        "Second try.",
        "accept_edits",
        "plan.md",
    )


@rule("R3", "R4")
async def test_a_new_prompt_does_not_approve_a_plan(effects):
    model = ScriptedModel([call("submit_plan", plan="Do it."), call("write"), "Done."])
    agent = sp.Agent(model, tools=[effects.tool("write")], plan=sp.PlanMode(start=True))
    await agent.run("Go.", run_id="r")
    assert outcomes((await resume(agent, "Hmm.")).messages) == ["not_run", "denied"]


@rule("C10", "A2")
async def test_a_question_survives_an_interrupt_during_the_tool_s_cleanup(gate):
    async def tidy(ctx: sp.ToolContext):
        try:
            return await ctx.ask("Which?")
        finally:
            await gate()

    agent = sp.Agent(ScriptedModel([call("tidy")]), tools=[tidy])
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    assert [question.question for question in (await resume(agent)).questions] == ["Which?"]


@rule("A3")
async def test_an_approval_that_was_used_in_time_does_not_expire(monkeypatch):
    tool = sp.tool(ask, needs_approval=True, approval_timeout=60)
    agent = sp.Agent(ScriptedModel([call("ask", about="x"), "Done."]), tools=[tool])
    (approval,) = (await agent.run("Go.", run_id="r")).questions
    (question,) = (await resume(agent, answers={approval.id: True})).questions
    later = int(approval.expires_at.timestamp() + 1) * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert said((await resume(agent, answers={question.id: "y"})).messages, "tool") == ["y"]


@rule("H3")
async def test_a_tool_that_cannot_tell_asks_a_person_if_the_agent_says_so():
    async def pay():
        raise sp.OutcomeUnknown

    agent = sp.Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay], on_unknown="ask")
    (question,) = (await agent.run("Go.", run_id="r")).questions
    assert said((await resume(agent, answers={question.id: "Paid."})).messages, "tool") == ["Paid."]
