"""What a process that does not own a run can do to it."""

import pytest

import safepoint as sp
from safepoint._api.queueing import enqueue
from safepoint._api.seam import definition_of
from safepoint._driver.driver import Driver
from safepoint._engine.inputs import Opening
from safepoint._engine.opening import NotDue
from safepoint._journal import codec
from safepoint.stores import Write
from safepoint.testing import ScriptedModel, call
from tests.durable.support import Ticket, abandon, agent_of, meanwhile, stored
from tests.support.runs import Effects, Gate, outcomes, results, resume, rule, said

pytestmark = pytest.mark.anyio


async def running_then_abandoned(store):
    """Run "r" in `store`, active and owned by the claim returned, with no process behind it."""
    gate, source = Gate(), sp.MemoryStore()
    async with agent_of(source, [[gate, "Done."]]).start("Go.", run_id="r") as run:
        await gate.reached()
        claim = await abandon(store, source)
        run.cancel()
    return claim


@rule("O4", "C8")
async def test_cancel_returns_when_the_run_can_be_resumed_and_spares_the_next(store, runs):
    gate = Gate()
    agent = agent_of(store, [[gate, "Done."]])
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        assert await runs.cancel("r") is sp.CancelOutcome.CANCELLED
        gate.open()
        assert (await resume(agent)).text == "Done."
    assert (await run.wait()).cancel.mode is sp.Mode.IMMEDIATE
    before = await stored(store)
    assert await runs.cancel("r") is sp.CancelOutcome.ALREADY_ENDED
    assert await runs.pause("r") is None
    assert await stored(store) == before


@rule("O4")
async def test_a_cancel_takes_a_queued_run_from_the_workers(store, runs):
    agent = agent_of(store, ["Done."], instructions="Be brief.")
    await enqueue(store, "r", Opening(is_start=True, prompt="Go."))
    assert await runs.pause("r") is None
    assert [await runs.cancel("r") for _ in range(2)] == ["cancelled", "already_ended"]
    assert (await runs.result("r")).status == (await runs.state("r")).status == "cancelled"
    with pytest.raises(NotDue):
        await Driver(definition_of(agent), "r", Opening(is_start=False, only_if_due=True)).open()
    assert (await resume(agent)).text == "Done."
    assert (await runs.checkpoint("r")).instructions == "Be brief."


@rule("O4", "C4")
async def test_cancel_reports_a_timeout(store, runs):
    gate = Gate()
    async with agent_of(store, [[gate, "Done."]]).start("Go.", run_id="r") as run:
        await gate.reached()
        assert await runs.cancel("r", sp.Mode.AFTER_TOOLS, timeout=0) == "timed_out"
    assert (await run.wait()).cancel.timed_out


@rule("O4", "C9")
@pytest.mark.parametrize(
    ("reply", "outcome", "status"),
    [(call("pay"), "cancelled", "cancelled"), ("Done.", "already_ended", "completed")],
)
async def test_a_safe_point_cancel_waits_for_its_point(store, runs, reply, outcome, status):
    gate, effects = Gate(), Effects()
    agent = agent_of(store, [[gate, reply]], effects.tool("pay"))
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        async with meanwhile(store, sp.Runs.cancel, sp.Mode.AFTER_MODEL) as answer:
            gate.open()
    assert (answer.value, (await run.wait()).status, effects) == (outcome, status, {})


@rule("O4", "T5")
async def test_a_cancel_with_an_address_ends_that_child_alone(store, runs):
    gate = Gate()
    helper = sp.Agent(ScriptedModel([[gate, "Never."]])).as_tool("helper", "Helps.")
    agent = agent_of(store, [call("helper", task="Help."), "Done."], helper)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        with pytest.raises(sp.Refused, match="no sub-agent at 'helper-9'"):
            await runs.cancel("r", address=("helper-9",))
        assert await runs.cancel("r", address=("helper-1",)) == "cancelled"
        assert await runs.cancel("r", address=("helper-1",)) == "already_ended"
    result = await run.wait()
    assert (result.text, outcomes(result.messages)) == ("Done.", ["failed"])


@rule("O4", "R1")
async def test_a_run_whose_owner_dies_reads_as_lost_and_its_cancel_as_ended(store, runs):
    claim = await running_then_abandoned(store)
    [summary] = await runs.list()
    assert (summary.status, summary.owner_lost) == ("running", False)
    async with meanwhile(store, sp.Runs.cancel) as answer:
        await store.release(claim)
    assert answer.value == await runs.cancel("r") == "already_ended"
    [summary], state = await runs.list(), await runs.state("r")
    assert (summary.status, summary.owner_lost) == ("failed", True)
    assert (state.status, state.suspension.reason) == ("failed", "owner_lost")
    assert (await runs.result("r")).status == "failed"
    assert (await resume(agent_of(store, ["Done."]))).text == "Done."


@rule("O4")
@pytest.mark.parametrize(("offset", "outcome"), [(0, "cancelled"), (1, "already_ended")])
async def test_a_cancel_reports_the_end_of_its_own_activation_only(store, runs, offset, outcome):
    claim = await running_then_abandoned(store)
    records = [
        {"k": "end", "t": 1, "status": "failed", "reason": "owner_lost"},
        {"k": "begin", "t": 1, "token": claim.token + offset, "max_rounds": 9},
        {"k": "end", "t": 1, "status": "cancelled", "outcome": "cancelled"},
    ]
    position = (await store.read("r")).info.length
    async with meanwhile(store, sp.Runs.cancel) as answer:
        await store.append(claim, Write(position, codec.encode(records), -1, "cancelled"))
        await store.release(claim)
    assert answer.value == outcome


@rule("O4")
async def test_a_cancel_reads_no_entry_from_before_it(store, runs, monkeypatch):
    gate, seen, read = Gate(), [], store.read

    async def counting_read(run_id, *, after=0):
        snapshot = await read(run_id, after=after)
        seen.extend(snapshot.entries)
        return snapshot

    script = [*[call("pay", what=str(n)) for n in range(5)], [gate, "Done."]]
    async with agent_of(store, script, Effects().tool("pay")).start("Go.", run_id="r"):
        await gate.reached()
        length = (await read("r")).info.length
        monkeypatch.setattr(type(store), "read", lambda _, *a, **k: counting_read(*a, **k))
        await runs.cancel("r")
    assert seen == list((await read("r", after=length)).entries) != []


@rule("K3", "O4")
async def test_pause_waits_for_the_stop_and_keeps_the_queues(store, runs):
    gate, effects = Gate(), Effects()
    agent = agent_of(store, [call("pay"), "Paid.", "Bye."], effects.tool("pay", gate))
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        await runs.follow_up("r", "Then leave.")
        async with meanwhile(store, sp.Runs.pause) as answer:
            gate.open()
    assert (await run.wait()).suspension.reason == "pause"
    assert [result.text for result in results(answer.value.messages)] == ["pay done"]
    assert answer.value.waiting == await runs.waiting("r") != []
    assert ((await resume(agent)).text, effects) == ("Bye.", {"pay": 1})


@rule("Q4", "Q1")
async def test_messages_to_a_stopped_run_wait_and_can_be_withdrawn(store):
    agent = agent_of(store, ["One.", "Two.", "Three."], message_types=[Ticket])
    runs = agent.runs
    await agent.run("Go.", run_id="r")
    sent = [
        await runs.follow_up("r", "later", id="a"),
        await runs.steer("r", "mistake", interrupt=True, id="b"),
        await runs.steer("r", Ticket(number=7), id="c"),
        await runs.follow_up("r", "repeated", id="a"),
    ]
    assert [one.run_active for one in sent] == [False] * 4
    waiting = await runs.waiting("r")
    assert [(w.id, w.queue, w.text, w.interrupt) for w in waiting] == [
        ("a", "follow_up", "later", False),
        ("b", "steer", "mistake", True),
        ("c", "steer", "Ticket 7", False),
    ]
    assert waiting[2].custom.value == Ticket(number=7)
    assert [await runs.withdraw("r", name) for name in "bbz"] == [True, False, False]
    result = await resume(agent)
    assert said(result.messages) == ["Go.", "later"]
    assert [m.role for m in result.messages].count("custom") == 1
    assert (await runs.withdraw("r", "a"), await runs.waiting("r")) == (False, [])


@rule("Q4", "Q2")
async def test_steering_reaches_a_live_run_and_a_huge_message_is_refused(store, runs):
    gate = Gate()
    async with agent_of(store, [["Long", gate], "Short."]).start("Go.", run_id="r") as run:
        await gate.reached()
        with pytest.raises(sp.Refused, match="1 MiB"):
            await runs.steer("r", "x" * 2**20)
        assert (await runs.steer("r", "Be brief.", interrupt=True)).run_active
    assert said((await run.wait()).messages) == ["Go.", "Be brief."]


@rule("O1", "K7")
async def test_ids_are_text_and_only_an_idle_run_is_deleted(store, runs):
    ids = ["../../x", "a/b", "'; DROP TABLE runs; --", '"\x00\ud83d\ude00', "..", "%"]
    for run_id in ids:
        await agent_of(store, ["Done."]).run(run_id, run_id=run_id)
    assert [summary.run_id for summary in await runs.list()] == ids[::-1]
    for run_id in ids:
        assert said((await runs.result(run_id)).messages) == [run_id]
        assert (await runs.state(run_id)).run_id == run_id
        await runs.delete(run_id)
    gate = Gate()
    async with agent_of(store, [[gate, "Done."]]).start("Go.", run_id="r"):
        with pytest.raises(sp.RunBusy):
            await runs.delete("r")
        gate.open()
    assert [summary.run_id for summary in await runs.list()] == ["r"]


@rule("O4")
async def test_an_unknown_or_blank_id_is_refused_by_every_method(runs):
    methods = (runs.result, runs.state, runs.cancel, runs.pause, runs.waiting, runs.loop_status)
    with_text = (runs.steer, runs.follow_up, runs.withdraw, runs.loop_command)
    requests = [(m, ()) for m in (*methods, runs.checkpoint, runs.delete)]
    for method, more in requests + [(m, ("stop",)) for m in with_text]:
        with pytest.raises(sp.UnknownRun, match="'nobody'"):
            await method("nobody", *more)
        with pytest.raises(ValueError, match="blank"):
            await method(" ", *more)
    assert await runs.list() == []


def looping(store, gate):
    loop = sp.LoopControl(max_iterations=5, max_total_rounds=20)
    return agent_of(store, lambda request: [gate, "A draft."], loop=loop)


@rule("L9")
@pytest.mark.parametrize(
    ("action", "fields", "error", "objectives"),
    [
        ("update", {"objective": "New.", "max_iterations": 2}, None, ["Old.", "New."]),
        ("stop", {}, None, ["Old."]),
        ("stop", {"expected_revision": 7}, "stale_generation_or_revision", ["Old."] * 3),
    ],
)
async def test_a_supervisor_with_a_grant_gets_a_verdict(
    store, runs, action, fields, error, objectives
):
    gate = Gate()
    async with looping(store, gate).start("Old.", run_id="r", iterations=3) as run:
        await run.grant()
        await gate.reached()
        async with meanwhile(store, sp.Runs.loop_command, action, **fields) as answer:
            gate.open()
    result = await run.wait()
    assert answer.value.get("error") == error
    assert error or answer.value["accepted_revision"] == 2
    assert said(result.messages) == objectives
    assert (await runs.loop_status("r"))["loop"] == result.loop
    assert result.loop["rounds_started"] == len(objectives)


@rule("L9")
async def test_a_supervisor_needs_a_grant_in_this_very_activation(store, runs):
    gate = Gate()
    agent = looping(store, gate)
    async with agent.start("Old.", run_id="r", iterations=3) as run:
        with pytest.raises(sp.Refused, match="grant"):
            await runs.loop_command("r", "stop")
        await run.grant()
        await gate.reached()
        malformed = await runs.loop_command("r", "update", objective=" ")
        assert "objective" in malformed["detail"]
        async with meanwhile(store, sp.Runs.loop_command, "stop") as answer:
            run.cancel()
    assert "stopped before it took the command" in str(answer.value)
    with pytest.raises(sp.Refused, match="not active"):
        await runs.loop_command("r", "stop")
    async with agent.resume("r") as run:
        with pytest.raises(sp.Refused, match="grant"):
            await runs.loop_command("r", "stop")
        gate.open()
    assert (await run.wait()).loop["iterations_completed"] == 3


@rule("L9")
async def test_a_revoked_grant_lets_no_command_through(store, runs):
    gate = Gate()
    async with looping(store, gate).start("Old.", run_id="r", iterations=2) as run:
        await run.grant()
        await gate.reached()
        await run.revoke()
        with pytest.raises(sp.Refused, match="grant"):
            await runs.loop_command("r", "stop")
        gate.open()
    assert (await run.wait()).loop["iterations_completed"] == 2


@rule("L9")
async def test_a_supervisor_that_gives_up_takes_its_command_back(store, runs):
    gate = Gate()
    async with looping(store, gate).start("Old.", run_id="r", iterations=2) as run:
        await run.grant()
        await gate.reached()
        async with meanwhile(store, sp.Runs.loop_command, "stop") as answer:
            answer.patience.cancel()
        gate.open()
    assert (await run.wait()).loop["status"] == "completed"
