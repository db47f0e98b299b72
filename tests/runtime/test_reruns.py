"""What a second attempt or a repeat may conclude from the first, and which key it gets."""

from functools import partial

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.runtime.test_repeats import answer, kinds, unanswered_charge
from tests.support.runs import outcomes, resume, rule

pytestmark = pytest.mark.anyio

PAY = call("pay", order=7)


async def cut_and_then_down(keys, on_unknown="tell", **options):
    """A run whose call was cut off. Its second attempt will raise, and its third succeed."""
    has_begun = anyio.Event()

    async def pay(order: int, ctx: sp.ToolContext):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            has_begun.set()
            await anyio.sleep_forever()
        if len(keys) == 2:
            raise ConnectionRefusedError("nothing was sent")

    model = ScriptedModel([PAY, PAY, "Done."])
    agent = sp.Agent(model, tools=[sp.tool(pay, **options)], on_unknown=on_unknown)
    async with agent.start("Pay.", run_id="r") as run:
        await has_begun.wait()
        run.cancel()
    return agent


@rule("H12")
async def test_a_rerun_that_raises_does_not_prove_that_the_first_attempt_failed():
    keys = []
    result = await resume(await cut_and_then_down(keys, idempotent=True))
    assert outcomes(result.messages) == ["unknown", "ok"]
    assert "nothing was sent" in next(m.text for m in result.messages if m.role == "tool")
    assert len(keys) == 3 and len(set(keys)) == 1


@rule("H12")
async def test_a_person_is_asked_again_when_the_rerun_that_they_allowed_raises():
    keys = []
    agent = await cut_and_then_down(keys, "ask")
    result = await answer(agent, await resume(agent), True)
    assert (kinds(result), len(keys)) == (["unknown"], 2)
    assert "nothing was sent" in result.questions[0].question
    result = await answer(agent, result, False)
    assert (kinds(result), len(keys)) == (["repeat"], 2)


@rule("H12")
@pytest.mark.parametrize("option", ["read_only", "resumable"])
async def test_a_rerun_has_failed_if_the_first_attempt_cannot_have_acted(option):
    result = await resume(await cut_and_then_down([], **{option: True}))
    assert outcomes(result.messages) == ["failed", "ok"]


@rule("D2")
@pytest.mark.parametrize("error", [ConnectionRefusedError, sp.OutcomeUnknown])
@pytest.mark.parametrize("option", ["idempotent", "read_only"])
async def test_a_safe_tool_that_broke_off_at_a_step_gets_past_it_once_approved(option, error):
    keys = []

    async def charge(ctx: sp.ToolContext):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise error("the bank is down")

    async def pay(order: int, ctx: sp.ToolContext):
        await ctx.step("charge", charge)

    tool = sp.tool(pay, resumable=True, **{option: True})
    agent = sp.Agent(ScriptedModel([PAY, PAY, "Done."]), tools=[tool])
    result = await agent.run("Pay.", run_id="r")
    assert (kinds(result), len(keys)) == (["repeat"], 1)
    result = await answer(agent, result, True)
    assert outcomes(result.messages) == ["unknown", "ok"]
    assert keys == [keys[0]] * 2


@rule("H10")
@pytest.mark.parametrize("at_a_time", [1, 2])
async def test_a_repeat_has_the_key_that_its_question_offered_whenever_it_is_answered(at_a_time):
    keys, charge = [], call("charge", order=7)
    model = ScriptedModel([charge, [charge, charge], "Done."])
    agent = sp.Agent(model, tools=[unanswered_charge(keys)])
    result = await agent.run("Pay.", run_id="r")
    while result.questions:
        result = await resume(agent, answers={q.id: True for q in result.questions[:at_a_time]})
    assert keys == [keys[0]] * 3


class Bank:
    def __init__(self, keys):
        self.keys = keys

    async def pay(self, order: int, ctx: sp.ToolContext, tenant: str = ""):
        self.keys.append(ctx.idempotency_key)
        if len(self.keys) == 1:
            raise sp.OutcomeUnknown("the bank is silent")


def two_desks(first, second):
    desks = [
        sp.Agent(
            ScriptedModel([PAY, "Tried."]), tools=[sp.tool(function, name="pay", idempotent=True)]
        ).as_tool(name, "Pays.")
        for name, function in (("eu", first), ("us", second))
    ]
    script = [call("eu", task="Pay."), call("us", task="Pay."), "Done."]
    return sp.Agent(ScriptedModel(script), tools=desks)


@rule("H10")
@pytest.mark.parametrize("differs_in", ["argument", "instance"])
async def test_another_tool_of_the_same_name_is_asked_about_and_has_its_own_key(differs_in):
    bank = Bank(keys := [])
    if differs_in == "argument":
        agent = two_desks(partial(bank.pay, tenant="eu"), partial(bank.pay, tenant="us"))
    else:
        agent = two_desks(bank.pay, Bank(keys).pay)
    result = await agent.run("Pay.", run_id="r")
    assert (kinds(result), len(keys)) == (["repeat"], 1)
    assert "another agent's tool of that name" in result.questions[0].question
    await answer(agent, result, True)
    assert len(set(keys)) == 2


@rule("H10")
async def test_two_tools_that_are_made_of_one_function_are_the_same():
    bank = Bank(keys := [])
    agent = two_desks(*(partial(bank.pay, tenant="".join("eu")) for _ in range(2)))
    result = await agent.run("Pay.")
    assert (kinds(result), keys) == ([], [keys[0]] * 2)


@rule("H10")
async def test_a_rewind_does_not_lend_a_forgotten_call_s_key_to_a_tool_of_the_same_name():
    bank = Bank(keys := [])
    agent = two_desks(bank.pay, Bank(keys).pay)
    await agent.run("Pay.", run_id="r")
    checkpoint = await agent.runs.checkpoint("r", before=1)
    await agent.runs.restore(checkpoint, rewind=True)
    result = await resume(agent, model=ScriptedModel([call("us", task="Pay."), "Done."]))
    assert (kinds(result), len(keys)) == (["repeat"], 1)


@rule("H10")
async def test_a_call_whose_tool_the_agent_no_longer_has_lends_its_key_to_no_other():
    bank, store = Bank(keys := []), sp.MemoryStore()
    for name, start in (("eu", "run"), ("us", "resume")):
        tool = sp.tool(partial(bank.pay, tenant=name), name="pay", idempotent=True)
        desk = sp.Agent(ScriptedModel([PAY, "Tried."]), tools=[tool]).as_tool(name, "Pays.")
        model = ScriptedModel([call(name, task="Pay."), "Done."] * 2)
        agent = sp.Agent(model, tools=[desk], store=store)
        result = await (agent.run("Pay.", run_id="r") if start == "run" else resume(agent, "Go."))
    assert (kinds(result), len(keys)) == (["repeat"], 1)


@rule("H11")
@pytest.mark.parametrize("background", [False, True])
async def test_a_sub_agent_s_failed_call_does_not_hide_the_key_of_its_retry(background):
    keys = []

    async def pay(order: int, ctx: sp.ToolContext):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ConnectionRefusedError

    tool = sp.tool(pay, idempotent=True)
    clerk = sp.Agent(ScriptedModel([PAY, PAY]), tools=[tool], max_rounds=2)
    wait = [call("wait_for_children")] * background
    model = ScriptedModel([call("clerk", task="Pay."), *wait, PAY, "Done."])
    tools = [tool, clerk.as_tool("clerk", "Pays.", background=background)]
    await sp.Agent(model, tools=tools).run("Pay.")
    assert keys[0] != keys[1] == keys[2]
