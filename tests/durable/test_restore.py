"""Taking checkpoints, and putting them back."""

import anyio
import pytest

import safepoint as sp
from safepoint._api.queueing import enqueue
from safepoint._engine.inputs import Opening
from safepoint.testing import ScriptedModel, call, check_history
from tests.durable.support import Ticket, agent_of, stored
from tests.support.runs import Effects, Gate, outcomes, resume, rule, said

pytestmark = pytest.mark.anyio


async def paused_before_its_call(store, script, *tools, **options):
    """Run "r" with its first reply saved, and none of that reply's calls started."""
    gate = Gate()
    agent = agent_of(store, [[gate, script[0], sp.Usage(10, 1)], *script[1:]], *tools, **options)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel(sp.Mode.AFTER_MODEL)
        gate.open()
    return agent, await agent.runs.checkpoint("r")


@rule("K2", "K7")
async def test_a_live_checkpoint_holds_all_and_resumes_in_another_store(store):
    gate, effects, odd = Gate(), Effects(), "\x00 \ud83d\ude00 \udc00"
    script = [[call("pay"), sp.Usage(5, 2)], [call("mail"), sp.Usage(7, 1)], "Sent.", "Bye."]
    tools = effects.tool("pay"), effects.tool("mail", gate)
    source = agent_of(sp.MemoryStore(), script, *tools, instructions=odd, message_types=[Ticket])
    async with source.start(odd, run_id="r", data={odd: [odd, 1.0]}) as run:
        await gate.reached()
        await run.follow_up("Then leave.", id="f")
        await run.steer(Ticket(number=1), id="s")
        taken = await run.checkpoint()
        gate.open()
    assert (await run.wait()).text == "Bye."

    agent = agent_of(store, script, *tools, message_types=[Ticket])
    await agent.runs.save_checkpoint(odd, taken)
    loaded = await agent.runs.load_checkpoint(odd)
    assert loaded == taken
    assert (loaded.run_id, loaded.instructions, loaded.model) == ("r", odd, "scripted")
    assert repr(loaded.data) == repr({odd: [odd, 1.0]})
    assert (loaded.usage, loaded.questions, loaded.loop) == (sp.Usage(12, 3), [], None)
    assert [(one.id, one.queue) for one in loaded.waiting] == [("f", "follow_up"), ("s", "steer")]
    assert (await agent.runs.restore(loaded)).suspension.reason == "restored"
    assert await agent.runs.waiting("r") == loaded.waiting
    result = await resume(agent)
    assert outcomes(result.messages) == ["ok", "unknown"]
    assert (said(result.messages), result.text) == ([odd, "Then leave."], "Bye.")
    assert effects == {"pay": 1, "mail": 1}


@rule("K2")
async def test_checkpoints_are_kept_by_name(store, runs):
    await agent_of(store, ["One."]).run("Go.", run_id="r")
    first = await runs.checkpoint("r")
    await runs.steer("r", "More.")
    second = await runs.checkpoint("r")
    assert await runs.load_checkpoint("b") is None
    for name, checkpoint in (("b", first), ("../a", first), ("b", second)):
        await runs.save_checkpoint(name, checkpoint)
    await runs.delete("r")
    assert await runs.list_checkpoints() == ["../a", "b"]
    assert await runs.load_checkpoint("b") == second != first
    assert [await runs.delete_checkpoint("b") for _ in range(2)] == [True, False]
    assert await runs.list_checkpoints() == ["../a"]


@rule("K4")
async def test_a_restore_replaces_everything_in_one_write_and_clears_the_error(store, runs):
    effects = Effects()
    script = [call("look"), ["Half", OSError("down")]]
    agent, checkpoint = await paused_before_its_call(
        store, script, effects.tool("look", read_only=True), instructions="Old."
    )
    with pytest.raises(OSError, match="down"):
        async with agent.resume("r", instructions="New.") as run:
            run.data["added"] = 1
    failed, length = await runs.checkpoint("r"), (await store.read("r")).info.length
    assert (failed.data, failed.messages[-1].partial) == ({"added": 1}, True)
    result = await runs.restore(checkpoint)
    now = await runs.checkpoint("r")
    assert (await store.read("r")).info.length == length + 1
    assert (now.messages, now.instructions, now.data) == (checkpoint.messages, "Old.", {})
    assert result.status == (await runs.list())[0].status == "cancelled"
    assert (await runs.restore(failed)).status == "suspended"


@rule("K4", "O1")
async def test_a_restore_is_refused_while_active_and_without_messages(store, runs):
    gate = Gate()
    async with agent_of(store, [[gate, "Done."]]).start("Go.", run_id="r") as run:
        with pytest.raises(sp.RunBusy):
            await runs.restore(await run.checkpoint(), rewind=True)
        gate.open()
    async with agent_of(store, []).start("Go.", run_id="empty", iterations=1) as run:
        run.cancel()
    empty = await runs.checkpoint("empty")
    with pytest.raises(sp.Refused, match="no messages"):
        await runs.restore(empty)
    with pytest.raises(sp.Refused, match="no messages"):
        await runs.fork(empty, "new")
    with pytest.raises(sp.RunExists):
        await runs.fork(await runs.checkpoint("r"), "empty")
    assert {summary.run_id for summary in await runs.list()} == {"r", "empty"}


@rule("K4")
@pytest.mark.parametrize("since", ["waiting", "delivered", "prompt", "loop"])
async def test_only_a_rewind_forgets_a_message(store, runs, since):
    agent = agent_of(store, ["One.", "Two."])
    await agent.run("Go.", run_id="r")
    checkpoint = await runs.checkpoint("r")
    if since in ("waiting", "delivered"):
        await runs.steer("r", "More.")
    if since != "waiting":
        prompt = None if since == "delivered" else "More."
        await resume(agent, prompt, iterations=1 if since == "loop" else None)
    before = await stored(store)
    with pytest.raises(sp.Refused, match="accepted a message"):
        await runs.restore(checkpoint)
    assert await stored(store) == before
    assert (await runs.restore(checkpoint, rewind=True)).messages == checkpoint.messages
    assert await runs.waiting("r") == []


@rule("K4", "Q1")
async def test_a_message_that_was_waiting_returns_to_its_queue(store, runs):
    agent = agent_of(store, ["One.", "Two."])
    await agent.run("Go.", run_id="r")
    await runs.follow_up("r", "More.", id="m")
    checkpoint = await runs.checkpoint("r")
    for _ in range(2):
        await runs.restore(checkpoint)
        assert [one.id for one in await runs.waiting("r")] == ["m"]
        assert said((await resume(agent)).messages) == ["Go.", "More."]


@rule("K4", "Q1")
async def test_a_message_that_races_a_restore_is_not_lost(store, runs, monkeypatch):
    await agent_of(store, ["One."]).run("Go.", run_id="r")
    checkpoint, append = await runs.checkpoint("r"), store.append

    async def overtaken(_, claim, write):
        await runs.steer("r", "Just in time.", id="m")
        return await append(claim, write)

    monkeypatch.setattr(type(store), "append", overtaken)
    with pytest.raises(sp.Refused, match="accepted a message"):
        await runs.restore(checkpoint)
    assert [one.id for one in await runs.waiting("r")] == ["m"]


@rule("K4", "H3", "S4")
async def test_a_rewind_repeats_no_open_call_and_forgets_no_spending(store, runs):
    effects = Effects()
    script = [call("pay"), ["Paid.", sp.Usage(20, 2)]]
    agent, checkpoint = await paused_before_its_call(store, script, effects.tool("pay"))
    await resume(agent)
    with pytest.raises(sp.Refused, match="started a call to 'pay'"):
        await runs.restore(checkpoint)
    for rewinds in (1, 2):
        usage = (await runs.restore(checkpoint, rewind=True)).usage
        assert usage == sp.Usage(10 + 20 * rewinds, 1 + 2 * rewinds)
        assert outcomes((await resume(agent)).messages) == ["unknown"]
    assert effects == {"pay": 1}


@rule("K4", "H3")
async def test_after_a_rewind_the_model_cannot_repeat_a_call_unasked(store, runs):
    effects = Effects()
    tools = effects.tool("look", read_only=True), effects.tool("pay")
    script = [call("look"), call("pay"), "Paid."]
    agent, checkpoint = await paused_before_its_call(store, script, *tools)
    await resume(agent)
    await runs.restore(checkpoint, rewind=True)
    [question] = (await resume(agent)).questions
    assert (question.kind, effects) == ("repeat", {"look": 2, "pay": 1})
    await resume(agent, answers={question.id: True})
    assert effects.keys_seen[1] == effects.keys_seen[3]


@rule("K4", "H3")
async def test_an_idempotent_call_runs_again_after_a_rewind_with_its_key(store, runs):
    effects = Effects()
    tool = effects.tool("put", idempotent=True)
    agent, checkpoint = await paused_before_its_call(store, [call("put"), "Done."], tool)
    await resume(agent)
    await runs.restore(checkpoint, rewind=True)
    assert outcomes((await resume(agent)).messages) == ["ok"]
    assert (len(effects.keys_seen), len(set(effects.keys_seen))) == (2, 1)


@rule("K4", "A3")
async def test_a_rewind_does_not_let_an_approval_be_spent_twice(store, runs):
    effects = Effects()
    agent, early = await paused_before_its_call(
        store, [call("pay"), "Paid."], effects.tool("pay", needs_approval=True)
    )
    answers = {(await resume(agent)).questions[0].id: True}
    asking = await runs.checkpoint("r")
    async with agent.resume("r", answers=answers) as run:
        run.cancel()
    approved = await runs.checkpoint("r")
    await resume(agent)
    # The rewind to `early` comes first, so that the run's present no longer shows the payment.
    for checkpoint in (early, approved, asking):
        result = await runs.restore(checkpoint, rewind=True)
        assert result.questions == []
        assert result.suspension is None or result.suspension.reason == "restored"
        with pytest.raises(sp.Refused, match="not an open question"):
            await resume(agent, answers=answers)
        assert outcomes((await resume(agent)).messages) == ["unknown"]
    assert effects == {"pay": 1}


@rule("K4")
async def test_what_came_before_a_checkpoint_never_counts_against_it(store, runs):
    agent, first = await paused_before_its_call(
        store, [call("pay"), "Paid.", "Bye."], Effects().tool("pay")
    )
    await resume(agent)
    await runs.restore(first, rewind=True)
    await resume(agent)
    away = agent_of(sp.MemoryStore(), lambda request: "From afar.")
    await away.runs.restore(await runs.checkpoint("r"))
    result = await resume(away, "Go on.")
    back = await runs.restore(await away.runs.checkpoint("r"))
    assert (back.messages, back.usage) == (result.messages, result.usage)


@rule("K4")
async def test_a_cancelled_restore_happens_whole_and_frees_the_run(store, runs):
    agent, checkpoint = await paused_before_its_call(
        store, [call("pay"), "Paid."], Effects().tool("pay")
    )
    await resume(agent)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await runs.restore(checkpoint, rewind=True)
    assert (await store.read("r")).info.owner is None
    assert (await runs.result("r")).messages == checkpoint.messages


@rule("K2", "H4", "A3")
async def test_a_fork_closes_open_calls_at_every_depth_and_shares_no_key(store, runs):
    gate, effects = Gate(), Effects()
    pay, mail = effects.tool("pay", needs_approval=True), effects.tool("mail", gate)
    child = sp.Agent(ScriptedModel([call("pay"), "Gave up."]), tools=[pay])
    script = [
        call("far", task="Pay."),
        [call("pay"), call("mail"), call("near", task="Pay.")],
        call("note"),
        call("pay", what="again"),
    ]
    tools = child.as_tool("near", "Pays."), child.as_tool("far", "Pays.", background=True)
    agent = agent_of(store, script, pay, mail, effects.tool("note"), *tools)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        while len((checkpoint := await run.checkpoint()).questions) < 3:
            await anyio.wait_all_tasks_blocked()
        gate.open()
    old_ids = {question.id for question in checkpoint.questions}
    new_ids = []
    for run_id in ("f", "g"):
        forked = await runs.fork(checkpoint, run_id)
        assert (forked.questions, forked.suspension.reason) == ([], "restored")
        assert outcomes(forked.messages) == ["ok", "not_run", "unknown", "unknown"]
        check_history(forked.messages)
        async with agent.resume(run_id) as run:
            new_ids += [question.id for question in (await run.wait()).questions]
    assert len(set(new_ids) - old_ids) == 2
    assert effects == {"mail": 1, "note": 2}
    assert len(set(effects.keys_seen)) == 3
    assert {question.id for question in (await runs.result("r")).questions} == old_ids


@rule("K2", "R3", "L9")
async def test_a_fork_has_no_plan_awaiting_approval_and_no_grant(store, runs):
    gate = Gate()
    agent = agent_of(
        store, [[gate, call("submit_plan", plan="Pay.")]], plan=sp.PlanMode(start=True)
    )
    async with agent.start("Go.", run_id="r", iterations=2) as run:
        await run.grant()
        gate.open()
    checkpoint = await runs.checkpoint("r")
    forked = await runs.fork(checkpoint, "f")
    assert (forked.suspension.reason, forked.loop) == ("restored", checkpoint.loop)
    assert (await runs.state("f")).plan_mode.status == "designing"
    assert checkpoint._ledger.state.loop.grant is not None
    assert (await runs.checkpoint("f"))._ledger.state.loop.grant is None


@rule("K2", "O4")
async def test_a_queued_run_reads_as_idle_and_has_a_checkpoint(store, runs):
    agent = agent_of(store, [call("pay"), "Paid."], Effects().tool("pay", needs_approval=True))
    await enqueue(store, "r", Opening(is_start=True, prompt="Go."))
    unbegun = sp.Checkpoint.from_json((await runs.checkpoint("r")).to_json())
    assert (await runs.restore(unbegun)).status == "idle"
    [question] = (await resume(agent)).questions
    await enqueue(store, "r", Opening(is_start=False, answers={question.id: True}))
    result, state = await runs.result("r"), await runs.state("r")
    assert (result.status, state.status, (await runs.list())[0].status) == ("idle",) * 3
    assert result.suspension is state.suspension is None
    await runs.restore(sp.Checkpoint.from_json((await runs.checkpoint("r")).to_json()))
    assert (await resume(agent)).text == "Paid."


@rule("K5")
async def test_a_custom_message_survives_a_process_that_lacks_its_type(store, runs):
    agent = agent_of(store, ["One.", "Two."], message_types=[Ticket])
    await agent.run("Go.", run_id="r")
    await runs.steer("r", Ticket(number=1))
    await resume(agent)
    await runs.follow_up("r", Ticket(number=2))
    unaware = sp.Checkpoint.from_json((await runs.checkpoint("r")).to_json())
    assert unaware.messages[2].content == (sp.Custom("Ticket", {"number": 1}, None),)
    unaware.messages[2].content[0].data["number"] = 99
    await runs.fork(unaware, "f")
    aware = await agent.runs.checkpoint("f")
    assert aware.messages[2].content[0].value == Ticket(number=1)
    assert aware.waiting[0].custom.value == Ticket(number=2)


@rule("K6")
async def test_a_restored_run_rebinds_its_own_model(store, runs):
    old, new = ScriptedModel(["One.", "Old."], name="old"), ScriptedModel(["", "New."], name="new")
    source = sp.Agent(old)
    await source.run("Go.", run_id="r")
    checkpoint = await source.runs.checkpoint("r")
    await runs.restore(checkpoint)
    with pytest.raises(sp.Refused, match="used model old"):
        await resume(sp.Agent(new, store=store), "More.")
    assert (await resume(sp.Agent(new, models=[old], store=store), "More.")).text == "Old."
    await runs.restore(checkpoint, rewind=True)
    assert (await resume(sp.Agent(new, store=store), "More.", model=new)).text == "New."
