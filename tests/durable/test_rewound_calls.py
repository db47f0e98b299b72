"""After a rewind, a call goes on under the key that has paid, and not one that came to nothing."""

import pytest

import safepoint as sp
from safepoint._verify.auditor import audit
from safepoint.testing import ScriptedModel, call
from tests.support.runs import resume, rule

pytestmark = pytest.mark.anyio

KINDS = [{}, {"idempotent": True}, {"resumable": True}]


def paying(store, charges, first, **options):
    """An agent that calls `pay` until it has paid. `first` comes before the effect."""

    async def charge(ctx: sp.ToolContext):
        charges.append(ctx.idempotency_key)

    async def pay(order: int, ctx: sp.ToolContext):
        await first(ctx)
        await (ctx.step("charge", charge) if options.get("resumable") else charge(ctx))
        return "paid"

    def reply(request):
        spelled = 7 if len(request.messages) < 3 else "7"
        return "Done." if request.messages[-1].text == "paid" else call("pay", order=spelled)

    return sp.Agent(ScriptedModel(reply), tools=[sp.tool(pay, **options)], store=store)


async def finish(store, agent, *prompt):
    """Say yes to everything, and return the kinds of question that were asked."""
    result, asked = await resume(agent, *prompt), set()
    while result.status != "completed":
        asked |= {each.kind for each in result.questions}
        if result.waits:
            await agent.runs.signal("r", "go", None)
        answers = {each.id: each.kind != "ask" or "Visa." for each in result.questions}
        result = await resume(agent, answers=answers)
    assert list(map(str, audit((await store.read("r")).entries))) == []
    return asked


@rule("K4")
@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("before", [1, 2], ids=["the call", "its result"])
async def test_a_call_that_failed_does_not_hide_the_key_of_its_retry(store, before, options):
    charges, outages = [], [ConnectionRefusedError()]

    async def fail_once(ctx):
        if outages:
            raise outages.pop()

    agent = paying(store, charges, fail_once, **options)
    await agent.run("Pay.", run_id="r")
    for _ in range(2):
        await agent.runs.restore(await agent.runs.checkpoint("r", before=before), rewind=True)
        assert await finish(store, agent) == (set() if "idempotent" in options else {"repeat"})
        assert len(set(charges)) == 1


@rule("K4")
@pytest.mark.parametrize(
    "options", [*KINDS, {"needs_approval": True}, {"resumable": True, "idempotent": True}]
)
async def test_a_waiting_call_that_a_rewind_revives_repeats_the_one_that_replaced_it(
    store, options
):
    async def wait(ctx):
        await (ctx.wait_for("go") if options.get("resumable") else ctx.ask("Which card?"))

    agent = paying(store, charges := [], wait, **options)
    result = await agent.run("Pay.", run_id="r")
    if "needs_approval" in options:
        await resume(agent, answers={result.questions[0].id: True})
    checkpoint = await agent.runs.checkpoint("r")
    await finish(store, agent, "Go on.")
    await agent.runs.restore(checkpoint, rewind=True)
    assert ("repeat" in await finish(store, agent)) == ("idempotent" not in options)
    assert len(set(charges)) == 1


@rule("K4")
async def test_a_revived_call_does_not_take_the_key_of_its_twin(store):
    keys, twin = [], call("pay", order=7)

    async def pay(order: int, ctx: sp.ToolContext):
        await ctx.ask("Which card?")
        keys.append(ctx.idempotency_key)

    tools = [sp.tool(pay, idempotent=True)]
    agent = sp.Agent(ScriptedModel([[twin, twin], "Done."]), tools=tools, store=store)
    _, second = (await agent.run("Pay twice.", run_id="r")).questions
    checkpoint = await agent.runs.checkpoint("r")
    await resume(agent, answers={second.id: "Visa."})
    await resume(agent, "Leave the other.")
    await agent.runs.restore(checkpoint, rewind=True)
    await finish(store, agent)
    assert len(keys) == 3 and len(set(keys)) == 2


@rule("K4")
async def test_an_approval_that_was_asked_for_before_a_call_paid_does_not_cover_its_repeat(store):
    async def nothing(ctx): ...

    agent = paying(store, charges := [], nothing, needs_approval=True)
    await agent.run("Pay.", run_id="r")
    checkpoint = await agent.runs.checkpoint("r")
    await finish(store, agent, "Go on.")
    await agent.runs.restore(checkpoint, rewind=True)
    assert await finish(store, agent) == {"approval", "repeat"}
    assert len(set(charges)) == 1
