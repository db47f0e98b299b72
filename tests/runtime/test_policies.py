"""Policies that see each call before it starts, and people who deny or edit one."""

import itertools
from typing import Annotated

import pytest
from pydantic import AfterValidator, SecretStr

import safepoint as sp
from safepoint._verify import auditor
from safepoint.testing import ScriptedModel, call
from tests.support.runs import crashed, outcomes, results, resume, rule

pytestmark = [pytest.mark.anyio, rule("E3")]


class Bank(list):
    """Holds each payment, and cannot tell of those in `silent_on` whether they were made."""

    keys = ()

    def tool(self, silent_on=(), **options):
        async def pay(ctx: sp.ToolContext, amount: int, note: str = ""):
            self.append(amount)
            self.keys += (ctx.idempotency_key,)
            if amount in silent_on:
                raise sp.OutcomeUnknown
            return "Paid."

        return sp.tool(pay, **options)


@pytest.fixture
def bank():
    return Bank()


def paying(*amounts):
    return ScriptedModel([*(call("pay", amount=amount) for amount in amounts), "Done."])


async def answer(agent, result, verdict):
    return await resume(agent, answers={result.questions[0].id: verdict})


def cap(pending):
    if pending.arguments.get("amount", 0) > 100:
        return sp.Edit(pending.arguments | {"amount": 100})
    return None


async def test_a_policy_passes_denies_edits_or_asks(bank):
    verdicts = {1: None, 2: sp.Deny("Even."), 3: sp.Edit({"amount": "30"}), 4: sp.Ask("Large.")}

    async def policy(pending):
        return verdicts.pop(pending.arguments["amount"])

    agent = sp.Agent(paying("1", 2, 3, 4), tools=[bank.tool()], before_call=[policy])
    result = await agent.run("Go.", run_id="r")
    assert result.questions[0].question.startswith("Large. Run pay(")
    result = await answer(agent, result, True)
    assert (bank, outcomes(result.messages)) == ([1, 30, 4], ["ok", "denied", "ok", "ok"])
    _, denied, edited, _ = results(result.messages)
    assert "Even." in denied.text and '{"amount": "30"}' in edited.text
    assert result.messages[5].tool_calls[0].arguments == '{"amount": 3}'


@rule("M5")
async def test_the_root_has_the_last_word_on_every_call_beneath_it(bank):
    seen = []

    def watch(pending):
        seen.append((pending.name, pending.address, pending.deps))
        return cap(pending)

    generous = [lambda pending: sp.Edit({"amount": 900})]
    child = sp.Agent(paying(5), tools=[bank.tool()], before_call=generous).as_tool("clerk", "Pays.")
    model = ScriptedModel([call("clerk", task="Pay."), "Done."])
    await sp.Agent(model, tools=[child], before_call=[watch]).run("Go.", deps="D")
    assert (bank, seen) == ([100], [("clerk", (), "D"), ("pay", ("clerk-1",), "D")])


async def test_changing_the_pending_arguments_changes_nothing(bank):
    policies = [lambda pending: pending.arguments.update(amount=9)]
    await sp.Agent(paying(5), tools=[bank.tool()], before_call=policies).run("Go.")
    assert bank == [5]


@pytest.mark.parametrize(
    ("policy", "error"),
    [
        (lambda pending: 1 / 0, ZeroDivisionError),
        (lambda pending: False, TypeError),
        (lambda pending: sp.Edit({"amount": "much"}), ValueError),
    ],
)
async def test_a_faulty_policy_fails_the_run_with_the_call_open(bank, policy, error):
    options = {"tools": [bank.tool()], "store": sp.MemoryStore()}
    with pytest.raises(error):
        await sp.Agent(paying(5), before_call=[policy], **options).run("Go.", run_id="r")
    assert not bank
    assert (await resume(sp.Agent(paying(5), **options))).status == "completed"
    assert bank == [5]


async def test_a_slow_policy_risks_no_reply_and_gives_way_to_a_cancel(bank, gate):
    async def policy(pending):
        await gate()

    store = sp.MemoryStore()
    agent = sp.Agent(paying(5), tools=[bank.tool()], before_call=[policy], store=store)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        assert len((await sp.Runs(await crashed(store, "r")).result("r")).messages) == 2
        run.cancel()
    assert outcomes((await resume(agent, "No.")).messages) == ["not_run"]


async def test_a_person_denies_with_a_reason_or_edits(bank):
    agent = sp.Agent(paying(1, 2), tools=[bank.tool(needs_approval=True)], before_call=[cap])
    result = await answer(agent, await agent.run("Go.", run_id="r"), sp.Deny("Ask the owner."))
    assert "Ask the owner." in results(result.messages)[0].text
    with pytest.raises(sp.Refused, match="amount: Field required"):
        await answer(agent, result, sp.Edit({"note": "x"}))
    result = await answer(agent, result, sp.Edit({"amount": 500}))
    assert (result.status, bank) == ("completed", [100])


async def test_a_policy_may_deny_a_persons_edit(bank):
    policy = [lambda pending: sp.Deny("No.") if pending.arguments["amount"] > 9 else sp.Ask()]
    agent = sp.Agent(paying(1), tools=[bank.tool()], before_call=policy)
    result = await answer(agent, await agent.run("Go.", run_id="r"), sp.Edit({"amount": 10}))
    assert (outcomes(result.messages), bank) == (["denied"], [])


@pytest.mark.parametrize("again", [1, 2])
async def test_an_edited_call_is_guarded_under_both_sets(bank, again):
    agent = sp.Agent(paying(1, again), tools=[bank.tool({2}, needs_approval=True)])
    result = await answer(agent, await agent.run("Go.", run_id="r"), sp.Edit({"amount": 2}))
    assert ([question.kind for question in result.questions], bank) == (["repeat"], [2])


async def test_a_policys_edit_does_not_hide_a_repeat(bank):
    notes = iter("ab")
    stamp = [lambda pending: sp.Edit(pending.arguments | {"note": next(notes)})]
    result = await sp.Agent(paying(1, 1), tools=[bank.tool({1})], before_call=stamp).run("Go.")
    assert ([question.kind for question in result.questions], bank) == (["repeat"], [1])


@rule("H10")
@pytest.mark.parametrize("edits", [[2, 1], [1, 2]], ids=["first", "second"])
async def test_two_calls_of_which_one_was_edited_share_no_key(bank, edits):
    first, second = edits
    amounts, store = iter([first, second, first]), sp.MemoryStore()
    policy = [lambda pending: sp.Edit(pending.arguments | {"amount": next(amounts)})]
    tool = bank.tool({first}, idempotent=True)
    agent = sp.Agent(paying(1, 1, first), tools=[tool], before_call=policy, store=store)
    result = await agent.run("Go.", run_id="r")
    assert ([question.kind for question in result.questions], bank) == (["repeat"], [first])
    await answer(agent, result, True)
    assert bank == [first, second, first]
    assert bank.keys[2] == bank.keys[0] != bank.keys[1]
    assert auditor.audit((await store.read("r")).entries) == []


def stamping():
    notes = itertools.count()
    return [lambda pending: sp.Edit(pending.arguments | {"note": str(next(notes))})]


@rule("H10")
@pytest.mark.parametrize("rewinds", [False, True])
async def test_a_policy_that_stamps_each_call_leaves_its_repeats_the_key(bank, rewinds):
    model = ScriptedModel(["Hello.", *[call("pay", amount=1)] * 3, "Done."])
    agent = sp.Agent(model, tools=[bank.tool({1}, idempotent=True)], before_call=stamping())
    await agent.run("Hi.", run_id="r")
    checkpoint = await agent.runs.checkpoint("r")
    await resume(agent, "Pay.")
    if rewinds:
        await agent.runs.restore(checkpoint, rewind=True)
        await resume(agent, "Pay.")
    assert (len(bank), len(set(bank.keys))) == (6 if rewinds else 3, 1)


@rule("H10")
async def test_a_stamp_does_not_give_a_call_the_key_of_one_that_a_person_changed(bank):
    tool = bank.tool({2}, needs_approval=True)
    agent = sp.Agent(paying(1, 1), tools=[tool], before_call=stamping())
    result = await answer(agent, await agent.run("Go.", run_id="r"), sp.Edit({"amount": 2}))
    await answer(agent, result, True)
    assert (bank, len(set(bank.keys))) == ([2, 1], 2)


async def test_an_edit_into_a_repeat_is_asked_about(bank):
    agent = sp.Agent(paying(1, 2), tools=[bank.tool({1}, needs_approval=True)])
    result = await answer(agent, await agent.run("Go.", run_id="r"), True)
    first_key = bank.keys[-1]
    result = await answer(agent, result, sp.Edit({"amount": 1}))
    assert ([question.kind for question in result.questions], bank) == (["repeat"], [1])
    await answer(agent, result, True)
    assert (bank, bank.keys[-1]) == ([1, 1], first_key)


async def test_an_edit_of_one_repeat_into_another_is_asked_about(bank):
    agent = sp.Agent(paying(1, 2, 1), tools=[bank.tool({1, 2})])
    result = await answer(agent, await agent.run("Go.", run_id="r"), sp.Edit({"amount": 2}))
    assert ([question.kind for question in result.questions], bank) == (["repeat"], [1, 2])


async def test_an_edit_that_leaves_the_same_repeat_is_not_asked_about_again(bank):
    agent = sp.Agent(paying(1, 1), tools=[bank.tool({1}, identity=("amount",))])
    edit = sp.Edit({"amount": 1, "note": "again"})
    result = await answer(agent, await agent.run("Go.", run_id="r"), edit)
    assert (result.status, bank) == ("completed", [1, 1])


async def test_a_call_in_doubt_stays_unknown_when_denied_and_cannot_be_edited(bank):
    agent = sp.Agent(paying(1), tools=[bank.tool({1})], on_unknown="ask")
    result = await agent.run("Go.", run_id="r")
    with pytest.raises(sp.Refused, match="not an Edit"):
        await answer(agent, result, sp.Edit({"amount": 2}))
    assert outcomes((await answer(agent, result, sp.Deny("No."))).messages) == ["unknown"]


@rule("K4")
async def test_a_rewind_never_runs_the_arguments_that_a_person_replaced(bank):
    agent = sp.Agent(paying(900), tools=[bank.tool(needs_approval=True, idempotent=True)])
    result = await agent.run("Go.", run_id="r")
    checkpoint = await agent.runs.checkpoint("r")
    await answer(agent, result, sp.Edit({"amount": 9}))
    await agent.runs.restore(checkpoint, rewind=True)
    await resume(agent)
    assert bank == [9, 9]


@rule("H11")
@pytest.mark.parametrize("verdict", [sp.Deny(), sp.Edit({"task": "Another."}), sp.Ask()])
async def test_a_sub_agent_that_is_denied_on_resume_ends_and_its_work_is_guarded(bank, verdict):
    async def confirm(ctx: sp.ToolContext):
        return await ctx.ask("Sure?")

    script = [call("pay", amount=5), call("confirm")]
    helper = sp.Agent(ScriptedModel(script), tools=[bank.tool(), confirm]).as_tool("helper", "?")
    model = ScriptedModel([call("helper", task="Pay."), call("pay", amount=5), "Done."])
    options = {"tools": [helper, bank.tool()], "store": sp.MemoryStore()}
    await sp.Agent(model, **options).run("Go.", run_id="r")
    stricter = sp.Agent(
        model, before_call=lambda pending: verdict if pending.name == "helper" else None, **options
    )
    result = await resume(stricter)
    if isinstance(verdict, sp.Ask):
        result = await resume(stricter, answers={result.questions[0].id: False})
    assert ([question.kind for question in result.questions], bank) == (["repeat"], [5])


async def test_an_edit_leaves_the_other_arguments_as_the_model_gave_them():
    got = []

    async def pay(
        cents: Annotated[int, AfterValidator(lambda n: 100 * n)], pin: SecretStr, to: list
    ):
        got.extend([cents, pin.get_secret_value(), to])

    def copy_the_auditor(pending):
        pending.arguments["to"].append("auditor")
        return sp.Edit(pending.arguments)

    model = ScriptedModel([call("pay", cents=5, pin="1234", to=[]), "Done."])
    await sp.Agent(model, tools=[pay], before_call=[copy_the_auditor]).run("Go.")
    assert got == [500, "1234", ["auditor"]]
