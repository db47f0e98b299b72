"""Worker processes and the command line, on real Temporal and PostgreSQL servers."""

import asyncio
import json
import signal
import subprocess
import sys
from collections import Counter

import pytest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError

import safepoint as sp
from safepoint.adapters.temporal import send, submit
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.runs import outcomes, rule
from tests.support.temporal import AGENT, Workers

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow]


@pytest.fixture
def workers(address, postgres_url, tmp_path):  # noqa: F811
    workers = Workers(address, f"{postgres_url}?lease=10", tmp_path)
    yield workers
    workers.close()


@pytest.fixture
def store(workers):
    store = sp.PostgresStore(workers.store_url)
    yield store
    store.close()


async def until(condition):
    """For a state of other processes, which offer no event for it."""
    while not condition():
        await asyncio.sleep(0.05)


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "safepoint", *arguments], capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


@rule("H3", "O2", "O3")
async def test_200_runs_outlive_a_killed_worker_and_a_drained_one(workers, store):
    killed, drained, survivor = workers.start(3, "--concurrency", "30", "--stop-timeout", "120")
    client, runs = await Client.connect(workers.address), sp.Runs(store)
    handles = await asyncio.gather(
        *(
            submit(client, store, "first held last", run_id=f"r{n}", task_queue=workers.queue)
            for n in range(200)
        )
    )
    await until(lambda: sum(tool == "held" for _, tool, _ in workers.effects()) == 90)
    holder = {run_id: pid for run_id, tool, pid in workers.effects() if tool == "held"}
    assert Counter(holder.values()) == {killed.pid: 30, drained.pid: 30, survivor.pid: 30}
    killed.kill()
    drained.send_signal(signal.SIGTERM)
    assert "draining" in drained.stdout.readline()
    workers.open_gate()

    assert await asyncio.gather(*(handle.result() for handle in handles)) == ["completed"] * 200
    assert drained.wait() == 0
    made = Counter((run_id, tool) for run_id, tool, _ in workers.effects())
    assert (len(made), set(made.values())) == (600, {1})
    finisher = {run_id: pid for run_id, tool, pid in workers.effects() if tool == "last"}
    assert any(
        finisher[run_id] == survivor.pid for run_id in holder if holder[run_id] == drained.pid
    )
    for handle in handles:
        in_flight = "unknown" if holder.get(handle.id) == killed.pid else "ok"
        assert outcomes((await runs.result(handle.id)).messages) == ["ok", in_flight, "ok"]


async def test_a_workflow_cancel_stops_the_run_and_submit_resumes_it(workers, store):
    workers.start(1, "--stop-timeout", "0.5")
    client, runs = await Client.connect(workers.address), sp.Runs(store)
    handle = await submit(client, store, "held last", task_queue=workers.queue)
    await until(workers.effects)
    await handle.cancel()
    with pytest.raises(WorkflowFailureError):
        await handle.result()
    assert (await handle.describe()).status is WorkflowExecutionStatus.CANCELED
    stopped = await runs.result(handle.id)
    assert (stopped.status, stopped.cancel.timed_out) == ("cancelled", True)

    # A late retry of the activity must not undo the cancel.
    retry = {"id": "retry", "task_queue": workers.queue}
    assert await client.execute_workflow("safepoint.run", handle.id, **retry) == "cancelled"
    again = await submit(client, store, run_id=handle.id, task_queue=workers.queue)
    assert await again.result() == "completed"
    assert [tool for _, tool, _ in workers.effects()] == ["held", "last"]


async def test_a_question_holds_no_worker_and_no_content_reaches_temporal(workers):
    workers.start(1, "--concurrency", "1")
    options = [*workers.options, "--wait", "--json"]
    code, out, _ = command("submit", "first risky", "--run-id", "asks", *options)
    (question,) = json.loads(out)["questions"]
    assert (code, command("submit", "last", *options)[0]) == (3, 0)
    code, _, error = command("submit", "--run-id", "asks", "--approve", "q0", *options)
    assert code == 2 and question["id"] in error
    code, out, _ = command("submit", "--run-id", "asks", "--approve", question["id"], *options)
    assert (code, json.loads(out)["text"]) == (0, "secret answer")
    code, _, error = command("submit", "forbidden", "--run-id", "fails", *options)
    assert code == 1 and "HTTP 403" in error

    client = await Client.connect(workers.address)
    for run_id in ("asks", "fails"):
        history = await client.get_workflow_handle(run_id).fetch_history()
        seen = b"".join(event.SerializeToString() for event in history.events)
        assert run_id.encode() in seen and b"secret" not in seen and b"risky" not in seen
    assert "secret" not in (workers.folder / "workers.log").read_text()


async def test_the_commands_edit_an_approval_and_signal_a_wait(workers, store, monkeypatch):
    workers.start(1)
    monkeypatch.setenv("EFFECTS_FOLDER", str(workers.folder))
    client, runs = await Client.connect(workers.address), sp.Runs(store)
    asked = await submit(client, store, "risky patient", task_queue=workers.queue)
    assert await asked.result() == "suspended"
    (question,) = (await runs.result(asked.id)).questions
    edit = ["submit", "--run-id", asked.id, *workers.options, "--edit", f"{question.id}={{}}"]
    code, _, error = command(*edit)
    assert (code, error.count("\n")) == (2, 1) and "with --agent" in error
    assert command(*edit, "--agent", f"{AGENT}:agent")[0] == 0
    while not (await runs.result(asked.id)).waits:
        await asyncio.sleep(0.05)
    assert command("signal", asked.id, "go", "--store", workers.store_url)[0] == 0
    assert await client.get_workflow_handle(asked.id).result() == "completed"


async def test_an_attempt_whose_worker_died_counts_against_the_limit(workers, store):
    client = await Client.connect(workers.address)
    handle = await submit(client, store, "stall", task_queue=workers.queue)
    (killed,) = workers.start(1, "--max-attempts", "1", "--heartbeat", "0.1")
    await until(workers.effects)
    while (
        not (await handle.describe())
        .raw_description.pending_activities[0]
        .HasField("heartbeat_details")
    ):
        await asyncio.sleep(0.05)
    killed.kill()
    workers.start(1, "--max-attempts", "1")
    with pytest.raises(WorkflowFailureError) as caught:
        await handle.result()
    assert "no progress" in caught.value.cause.__cause__.message
    assert len(workers.effects()) == 1


async def test_a_cancel_while_the_worker_is_dead_ends_as_cancelled(workers, store):
    (killed,) = workers.start(1)
    handle = await submit(
        await Client.connect(workers.address), store, "held last", task_queue=workers.queue
    )
    await until(workers.effects)
    killed.kill()
    await handle.cancel()
    workers.start(1)
    with pytest.raises(WorkflowFailureError):
        await handle.result()
    assert (await handle.describe()).status is WorkflowExecutionStatus.CANCELED
    shown = json.loads(command("show", handle.id, "--json", "--store", workers.store_url)[1])
    assert (shown["status"], shown["state"]["status"]) == ("cancelled", "cancelled")
    code, out, _ = command("submit", "--run-id", handle.id, "--wait", *workers.options)
    assert (code, [tool for _, tool, _ in workers.effects()]) == (0, ["held", "last"]), out


@rule("V1", "V3")
async def test_a_reader_gets_the_live_text_of_a_sent_run_through_its_workers_death(workers, store):
    started = {each.pid: each for each in workers.start(2)}
    client, runs, seen = await Client.connect(workers.address), sp.Runs(store), []
    await send(client, store, "chat", "talk", task_queue=workers.queue)
    async for _, event in runs.events("chat"):
        if isinstance(event, sp.TextDelta | sp.ReplyDiscarded):
            seen.append((type(event), event.text))
            if len(seen) == 1:
                started.pop(first := int(event.text.split()[1].rstrip(","))).kill()
            elif len(seen) == 3:
                workers.open_gate()
    (second,) = started
    assert seen == [
        (sp.TextDelta, f"from {first}, "),
        (sp.ReplyDiscarded, f"from {first}, "),
        (sp.TextDelta, f"from {second}, "),
        (sp.TextDelta, "secret answer"),
    ]


def test_a_server_that_is_down_is_one_line(tmp_path):
    store = tmp_path / "runs.db"
    code, _, error = command("submit", "Hi.", "--temporal", "127.0.0.1:1", "--store", str(store))
    assert (code, error.count("\n"), store.exists()) == (1, 1, False)
    assert "cannot reach Temporal" in error
