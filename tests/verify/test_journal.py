"""`safepoint verify --journal`, on runs that the real runtime has stored."""

import json
from contextlib import closing

import anyio
import pytest
from click.testing import CliRunner

import safepoint as sp
from safepoint._cli import cli
from safepoint._engine import ledger
from safepoint._errors import DamagedData, UnknownRun
from safepoint._journal import codec
from safepoint._runtime.conversation import Conversation
from safepoint._verify import journal, registry
from safepoint._verify.variants import applied
from safepoint.testing import ScriptedModel, call


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run that is cancelled in a tool, resumed to an approval, and resumed to its end."""
    path = tmp_path_factory.mktemp("journal") / "runs.db"

    async def make(store):
        started = anyio.Event()

        @sp.tool
        async def stall() -> str:
            """Never returns."""
            started.set()
            await anyio.sleep_forever()

        @sp.tool(needs_approval=True)
        async def refund() -> str:
            """Refunds."""
            return "refunded"

        helper = sp.Agent(ScriptedModel(["Found."])).as_tool("helper", "Looks things up.")
        script = [call("stall"), [call("refund"), call("helper", task="Look.")], "Done."]
        agent = sp.Agent(ScriptedModel(script), tools=[stall, refund, helper], store=store)
        async with agent.start("Go.", run_id="r1") as run:
            await started.wait()
            run.cancel()
        async with agent.resume("r1") as run:
            (question,) = (await run.wait()).questions
        async with agent.resume("r1", answers={question.id: True}) as run:
            assert (await run.wait()).status == "completed"
        looping = sp.Agent(ScriptedModel(["One.", "Two."]), store=store)
        await looping.run("Count.", run_id="r2", iterations=2)
        return (await store.read("r1")).entries

    with closing(sp.SqliteStore(path)) as store:
        return path, list(ledger.records_in(anyio.run(make, store), "r1"))


def verify(path, *arguments):
    return CliRunner().invoke(
        cli, ["verify", "--store", str(path), *arguments], catch_exceptions=False
    )


def violation_in(records):
    (violation,) = journal.check("r1", [codec.encode(records)]).violations
    return violation


def position_of(records, kind):
    return [record["k"] for record in records].index(kind)


def test_a_real_run_holds(stored):
    path, records = stored
    result = verify(path, "--journal", "r1", "--json")
    (report,) = json.loads(result.stdout)["models"]
    assert (result.exit_code, report["states"], report["violations"]) == (0, len(records), 0)
    assert report["transitions"] >= 20


def test_a_loops_steps_are_checked_too(stored):
    (report,) = json.loads(verify(stored[0], "--journal", "r2", "--json").stdout)["models"]
    assert report["violations"] == 0
    assert report["invariants"] > len(registry.subject("loop").machine.invariants)


def test_a_call_in_doubt_that_starts_again_is_found(stored):
    records = stored[1]
    position = position_of(records, "result")
    trace = violation_in([*records[:position], {"k": "start", "i": 0}]).trace
    assert trace[-3:-1] == [f"record {position}: start", "    call: Mark"]
    assert trace[-1].startswith("violates no_illegal_event")


def test_a_call_after_the_end_is_found(stored):
    records = stored[1]
    late = {"k": "start", "i": 0, "repeatable": True}
    assert (
        violation_in([*records[: position_of(records, "end") + 1], late]).name
        == "work_needs_an_activation"
    )


def test_completing_with_an_open_call_is_found(stored):
    records = stored[1]
    early = [*records[: position_of(records, "start")], records[-1]]
    assert violation_in(early).name == "completes_with_nothing_left"


def test_a_fold_that_loses_a_result_is_found(stored, monkeypatch):
    add = Conversation.add
    monkeypatch.setattr(
        Conversation,
        "add",
        lambda talk, message, size: message.role == "tool" or add(talk, message, size),
    )
    assert violation_in(stored[1]).rule == "H1"


def test_the_machines_invariants_are_checked_on_the_way(stored):
    variants = {variant.name: variant for variant in registry.subject("call").variants}
    with applied(variants["cut_attempt_is_forgotten"]):
        result = verify(stored[0], "--journal", "r1")
    assert result.exit_code == 1
    assert "call: Abort\n       violates doubt_is_kept (H3)" in result.stdout


def test_what_cannot_be_read_is_an_error_and_no_verdict(stored):
    with pytest.raises(UnknownRun):
        verify(stored[0], "--journal", "r3")
    with pytest.raises(DamagedData, match="checksum"):
        journal.check("r1", [codec.encode(stored[1])[:-1]])
    with pytest.raises(DamagedData, match="upgrade safepoint"):
        journal.check("r1", [codec.encode([*stored[1], {"k": "novel"}])])


def test_a_journal_takes_no_bounds(stored):
    assert verify(stored[0], "--journal", "r1", "--deep").exit_code == 2
