"""The ways in which a model comes to make a call again, and the guard that holds each."""

from typing import Annotated

import pytest
from pydantic import AfterValidator

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Hooked, crashed, outcomes, results, resume, rule

pytestmark = pytest.mark.anyio

CHARGE = call("charge", what="7")
DELEGATE = call("clerk", task="Charge order 7.")
WAIT = call("wait_for_children")
TOOK_EFFECT = 'took effect: charge({"what": "7"})'


def kinds(result):
    return [question.kind for question in result.questions]


async def answer(agent, result, verdict):
    return await resume(agent, answers={result.questions[0].id: verdict})


def unanswered_charge(keys, **options):
    """A tool whose first call cannot tell whether it acted."""

    async def charge(
        ctx: sp.ToolContext, order: int, currency: str = "EUR", note: str | None = None
    ):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise sp.OutcomeUnknown("the bank is silent")

    return sp.tool(charge, **options)


def clerk(tool, *after_the_charge, background=False, **options):
    model = ScriptedModel([CHARGE, *after_the_charge])
    return sp.Agent(model, tools=[tool], **options).as_tool("clerk", "Pays.", background=background)


@rule("H10")
@pytest.mark.parametrize(
    "respelled", [{"order": "7"}, {"order": 7, "currency": "EUR"}, {"note": None, "order": 7.0}]
)
async def test_a_respelled_repeat_waits_for_a_person_and_keeps_the_key(respelled):
    keys = []
    script = [call("charge", order=7), call("charge", order=8), call("charge", **respelled), "Ok."]
    agent = sp.Agent(ScriptedModel(script), tools=[unanswered_charge(keys)])
    result = await agent.run("Pay.", run_id="r")
    assert (kinds(result), outcomes(result.messages)) == (["repeat"], ["unknown", "ok"])
    await answer(agent, result, True)
    assert keys[2] == keys[0] != keys[1]


@rule("H10")
@pytest.mark.parametrize(
    ("identity", "order", "is_held"), [(("order",), 7, True), (("order",), 8, False), ((), 8, True)]
)
async def test_only_the_identity_says_what_a_repeat_is(identity, order, is_held):
    keys = []
    script = [call("charge", order=7, note="a"), call("charge", order=order, note="b"), "Done."]
    agent = sp.Agent(ScriptedModel(script), tools=[unanswered_charge(keys, identity=identity)])
    result = await agent.run("Pay.")
    assert (kinds(result), len(keys)) == ((["repeat"], 1) if is_held else ([], 2))


@rule("H10")
async def test_a_denied_repeat_stays_guarded_and_an_approval_is_for_one_call():
    keys = []
    twice = [call("charge", order="7"), call("charge", order="7")]
    script = [call("charge", order=7), call("charge", order=7), twice]
    agent = sp.Agent(ScriptedModel(script), tools=[unanswered_charge(keys)])
    result = await answer(agent, await agent.run("Pay.", run_id="r"), False)
    assert (kinds(result), len(keys)) == (["repeat", "repeat"], 1)
    result = await answer(agent, result, True)
    assert (kinds(result), len(keys)) == (["repeat"], 2)


def not_among(paid):
    """A type of order that stops being valid once it is paid, and then cannot be compared."""

    def check(order):
        if order in paid:
            raise ValueError("it is paid")
        return order

    return Annotated[int, AfterValidator(check)]


@rule("H10")
@pytest.mark.parametrize("options", [{}, {"idempotent": True}, {"resumable": True}], ids=str)
async def test_a_call_that_only_may_be_a_repeat_is_asked_about_and_has_its_own_key(options):
    paid, keys = [], []

    async def pay(order):
        paid.append(order)
        return f"paid {order}"

    async def charge(ctx: sp.ToolContext, order: not_among(paid)):
        keys.append(ctx.idempotency_key)
        receipt = await (ctx.step("pay", pay, order) if "resumable" in options else pay(order))
        if order == 7:
            raise sp.OutcomeUnknown("the bank is silent")
        return receipt

    script = [call("charge", order=order) for order in (7, 8, 9)]
    agent = sp.Agent(ScriptedModel(script), tools=[sp.tool(charge, **options)])
    result = await agent.run("Pay.", run_id="r")
    assert (kinds(result), paid) == (["repeat"], [7])
    assert result.questions[0].question == (
        'An earlier charge({"order": 7}) may already have taken effect, and charge({"order": 8}) '
        "may be the same. Run that as a new call?"
    )
    result = await answer(agent, result, True)
    assert (paid, len(set(keys)), results(result.messages)[1].text) == ([7, 8], 2, "paid 8")
    assert kinds(result) == ["repeat"]  # the first call's outcome is still unknown


@rule("H10")
async def test_equal_json_keeps_the_key_though_the_earlier_call_is_no_longer_valid():
    keys, store = [], sp.MemoryStore()

    async def charge(ctx: sp.ToolContext, order: int, currency: str):
        keys.append(ctx.idempotency_key)

    script = [call("charge", order=7), "Unsure.", call("charge", order=7, currency="EUR"), "Ok."]
    model, before = ScriptedModel(script), unanswered_charge(keys, idempotent=True)
    await sp.Agent(model, tools=[before], store=store).run("Pay.", run_id="r")
    after = sp.tool(charge, idempotent=True, identity=("order",))
    result = await resume(sp.Agent(model, tools=[after], store=store), "Again.")
    assert (result.status, keys) == ("completed", [keys[0]] * 2)


@rule("H10")
async def test_a_read_only_call_that_only_may_be_a_repeat_runs_unasked():
    seen, keys = [], []

    async def look(ctx: sp.ToolContext, order: not_among(seen)):
        seen.append(order)
        keys.append(ctx.idempotency_key)
        raise sp.OutcomeUnknown("no answer")

    model = ScriptedModel([call("look", order=7), call("look", order=8), "Done."])
    result = await sp.Agent(model, tools=[sp.tool(look, read_only=True)]).run("Look.")
    assert (result.status, len(set(keys))) == ("completed", 2)


@rule("H10")
@pytest.mark.parametrize(("order", "keeps_the_key"), [(8, False), (7.0, True)])
async def test_a_repeat_that_is_withdrawn_and_edited_has_the_key_of_what_it_has_become(
    order, keeps_the_key
):
    async def cancel_at_the_repeats_mark(write):
        if b'"key"' in write.entry:
            run.cancel()

    keys, store = [], Hooked()
    charge, store.after = unanswered_charge(keys, idempotent=True), cancel_at_the_repeats_mark
    model = ScriptedModel([call("charge", order=7), call("charge", order=7), "Done."])
    async with sp.Agent(model, tools=[charge], store=store).start("Pay.", run_id="r") as run:
        assert ((await run.wait()).status, len(keys)) == ("cancelled", 1)
    agent = sp.Agent(model, tools=[charge.with_options(needs_approval=True)], store=store)
    await answer(agent, await resume(agent), sp.Edit({"order": order}))
    assert (keys[0] == keys[1]) == keeps_the_key


@rule("H10")
async def test_the_question_names_the_earlier_call_if_its_arguments_were_other():
    script = [call("charge", order=7, note="a"), call("charge", order=7, note="b")]
    agent = sp.Agent(ScriptedModel(script), tools=[unanswered_charge([], identity=("order",))])
    assert (await agent.run("Pay.")).questions[0].question == (
        'An earlier charge({"order": 7, "note": "a"}) may already have taken effect. '
        'Run it again, as charge({"order": 7, "note": "b"})?'
    )


@rule("H11")
@pytest.mark.parametrize("how", ["steer", "address", "prompt", "fork"])
async def test_a_sub_agent_that_is_cut_off_after_it_acted_does_not_act_again(
    effects, gate, tmp_path, how
):
    tools = [clerk(effects.tool("charge"), [gate, "Paid."])]
    store = sp.SqliteStore(tmp_path / "runs.db")
    agent = sp.Agent(ScriptedModel([DELEGATE, DELEGATE, "Done."]), tools=tools, store=store)
    try:
        async with agent.start("Pay.", run_id="r") as run:
            await gate.reached()
            if how == "steer":
                await run.steer("Be quick.", interrupt=True)
            else:
                await run.cancel(address=("clerk-1",) if how == "address" else ()).wait()
            gate.open()
        result = await run.wait()
        if how == "prompt":
            result = await resume(agent, "Go on.")
        if how == "fork":
            document = (await agent.runs.checkpoint("r")).to_json()
            await agent.runs.fork(sp.Checkpoint.from_json(document), "other")
            result = await agent.resume("other")
    finally:
        store.close()
    assert (kinds(result), effects["charge"]) == (["repeat"], 1)
    assert TOOK_EFFECT in results(result.messages)[0].text


@rule("H11")
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("limit", [{"max_rounds": 1}, {"stop_hooks": [sp.MaxCalls(1)]}])
async def test_a_sub_agent_that_reached_its_limit_does_not_act_again(effects, limit, background):
    tools = [clerk(effects.tool("charge"), background=background, **limit)]
    attempt = [DELEGATE, WAIT] if background else [DELEGATE]
    result = await sp.Agent(ScriptedModel([*attempt, *attempt, "Done."]), tools=tools).run("Pay.")
    assert (kinds(result), effects["charge"]) == (["repeat"], 1)
    assert "took effect: charge(" in results(result.messages)[len(attempt) - 1].text


@rule("H11")
async def test_a_background_child_that_failed_does_not_act_again(effects):
    tools = [clerk(effects.tool("charge"), ConnectionError("overloaded"), background=True)]
    script = [DELEGATE, WAIT, DELEGATE, WAIT, "Done."]
    result = await sp.Agent(ScriptedModel(script), tools=tools).run("Pay.")
    assert (kinds(result), effects["charge"]) == (["repeat"], 1)
    assert "took effect: charge(" in results(result.messages)[1].text


@rule("H11")
@pytest.mark.parametrize("is_reported", [False, True])
async def test_a_background_child_s_calls_are_guarded_until_its_end_is_reported(
    effects, gate, is_reported
):
    gate.open()
    charge = effects.tool("charge")
    tools = [clerk(charge, [gate, "Paid."], background=True), charge]
    script = [DELEGATE, *[WAIT] * is_reported, [gate.reached, CHARGE], "Done."]
    result = await sp.Agent(ScriptedModel(script), tools=tools).run("Pay.")
    assert (kinds(result), effects["charge"]) == (([], 2) if is_reported else (["repeat"], 1))


@rule("H11")
async def test_the_guard_reaches_a_grandchild_that_did_answer(effects):
    charge = effects.tool("charge")
    office = sp.Agent(ScriptedModel([DELEGATE]), tools=[clerk(charge, "Paid.")], max_rounds=1)
    model = ScriptedModel([call("office", task="Pay."), CHARGE, "Done."])
    result = await sp.Agent(model, tools=[office.as_tool("office", "Pays."), charge]).run("Pay.")
    assert (kinds(result), effects["charge"]) == (["repeat"], 1)
    assert TOOK_EFFECT in results(result.messages)[0].text


@rule("H11")
@pytest.mark.parametrize("option", ["idempotent", "read_only"])
async def test_a_safe_call_beneath_a_stopped_sub_agent_runs_again_unasked(effects, option):
    tools = [clerk(effects.tool("charge", **{option: True}), max_rounds=1)]
    result = await sp.Agent(ScriptedModel([DELEGATE, DELEGATE, "Done."]), tools=tools).run("Pay.")
    assert (result.status, effects["charge"]) == ("completed", 2)
    assert (TOOK_EFFECT in results(result.messages)[0].text) == (option == "idempotent")
    if option == "idempotent":
        assert len(set(effects.keys_seen)) == 1


@rule("H11", "K4")
async def test_rewinding_twice_forgets_no_call_of_a_sub_agent(effects):
    model = ScriptedModel(["Hello.", DELEGATE, "Done."])
    agent = sp.Agent(model, tools=[clerk(effects.tool("charge"), "Paid.")])
    await agent.run("Hi.", run_id="r")
    checkpoint = await agent.runs.checkpoint("r")
    await resume(agent, "Pay.")
    for _ in range(2):
        await agent.runs.restore(checkpoint, rewind=True)
    assert (kinds(await resume(agent, "Pay.")), effects["charge"]) == (["repeat"], 1)


@rule("H11")
async def test_a_prompt_after_a_crash_at_any_write_charges_once(effects):
    def until_paid(request):
        return "Done." if "ok" in outcomes(request.messages) else DELEGATE

    def agent_on(store):
        tools = [clerk(effects.tool("charge"), "Paid.")]
        return sp.Agent(ScriptedModel(until_paid), tools=tools, store=store)

    async def crash(write):
        crashes.append((await crashed(store, "r"), effects["charge"]))

    store, crashes = Hooked(), []
    store.after = crash
    await agent_on(store).run("Pay.", run_id="r")
    assert {charges for _, charges in crashes} == {0, 1}
    for left, charges in crashes:
        effects["charge"] = charges
        result = await resume(agent_on(left), "Go on.")
        assert effects["charge"] == 1 or (effects["charge"], kinds(result)) == (0, ["repeat"])


@rule("H12")
@pytest.mark.parametrize("how", ["prompt", "fork"])
async def test_a_call_that_is_closed_at_its_question_is_said_to_have_begun(how):
    async def refund(ctx: sp.ToolContext):
        await ctx.ask("Why?")

    agent = sp.Agent(ScriptedModel([call("refund"), "Done."]), tools=[refund])
    await agent.run("Refund.", run_id="r")
    if how == "fork":
        await agent.runs.fork(await agent.runs.checkpoint("r"), "other")
    result = await (agent.resume("other") if how == "fork" else agent.resume("r", "Leave it."))
    (told,) = results(result.messages)
    assert told.outcome == "not_run"
    assert "had begun" in told.text
    assert "no effect" not in told.text
