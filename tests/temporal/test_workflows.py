"""Retries, cancels and workflow ids, on a real Temporal server with workers in this process."""

import asyncio
import socket
import uuid
from collections import Counter

import pytest
from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

import safepoint as sp
from safepoint.adapters.openai import OpenAIChat
from safepoint.adapters.temporal._workflow import RunWorkflow
from safepoint.testing import ScriptedModel, call
from tests.support.provider_server import KEY, ProviderServer
from tests.temporal.cluster import Cluster, HttpError, Model, failure_of, until_attempt

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow, pytest.mark.timeout(90)]


async def look() -> str:
    """Look."""
    return "seen"


async def until_called(model):
    while not model.calls:
        await asyncio.sleep(0.02)


# Retries


@pytest.mark.parametrize("finish", ["length", "content_filter"])
async def test_a_reply_that_would_fail_again_is_billed_once(cluster, finish):
    stream = b'data: {"choices": [{"index": 0, "delta": {}, "finish_reason": "%s"}]}\n\n'
    with ProviderServer(*[stream % finish.encode() + b"data: [DONE]\n\n"] * 9) as server:
        model = OpenAIChat("scripted", base_url=f"{server.url}/v1", api_key=KEY)
        async with cluster.worker(model):
            handle = await cluster.submit()
            assert (await failure_of(handle)).type == "ModelError"
        await model.aclose()
    assert (len(server.requests), await cluster.status(handle.id)) == (1, "failed")


@pytest.mark.parametrize(
    "step",
    [["Half", sp.ModelError("secret")], ValueError("secret"), HttpError(504)],
    ids=["broken stream", "bug", "gateway timeout"],
)
async def test_attempts_without_progress_are_limited_and_a_submit_starts_afresh(cluster, step):
    model = Model(step, step, step, "Done.")
    async with cluster.worker(model, max_attempts=2):
        handle = await cluster.submit()
        failure = await failure_of(handle)
        assert "2 attempts" in failure.message and "secret" not in failure.message
        assert (model.calls, await cluster.status(handle.id)) == (2, "failed")
        again = await cluster.submit(None, run_id=handle.id)
        assert await again.result() == "completed"


async def test_a_store_that_refuses_every_reply_is_not_billed_for_ever(cluster):
    class Full(sp.MemoryStore):
        async def append(self, claim, write):
            if b"Too long" in write.entry:
                raise sp.StoreError("no room")
            return await super().append(claim, write)

    cluster, model = Cluster(cluster.client, Full()), Model("Too long")
    async with cluster.worker(model, max_attempts=2):
        assert (await failure_of(await cluster.submit())).type == "StoreError"
    assert model.calls == 2


async def test_progress_starts_the_count_again(cluster):
    model = Model(ValueError(), call("look"), ValueError(), ValueError(), "Done.")
    async with cluster.worker(model, [look], max_attempts=2):
        assert await (await cluster.submit()).result() == "completed"


async def test_a_finished_step_is_progress_as_it_is_for_a_host(cluster):
    class Flaky(sp.MemoryStore):
        """Each attempt loses its second step's mark, and so finishes one step."""

        async def append(self, claim, write):
            marks[claim] += b'"event":"start"' in write.entry
            if marks[claim] == 2:
                marks[claim] += 1
                raise sp.StoreError("no room")
            return await super().append(claim, write)

    @sp.tool(resumable=True)
    async def walk(ctx: sp.ToolContext) -> None:
        for name in "abcde":
            await ctx.step(name, taken.append, name)

    marks, taken, cluster = Counter(), [], Cluster(cluster.client, Flaky())
    async with cluster.worker(Model(call("walk"), "Done."), [walk], max_attempts=2):
        assert await (await cluster.submit()).result() == "completed"
    assert (taken, len(marks) > 3) == (list("abcde"), True)


async def test_a_providers_outage_is_waited_out(cluster):
    model = Model(HttpError(429), HttpError(529), "Done.")
    async with cluster.worker(model, max_attempts=1):
        assert await (await cluster.submit()).result() == "completed"


async def test_a_server_that_is_down_is_waited_for(cluster):
    from openai import AsyncOpenAI

    with socket.socket() as reserved:  # bound but not listening, so connections are refused
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        async with (
            AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0) as client,
            cluster.worker(OpenAIChat("scripted", client=client), max_attempts=1),
        ):
            handle = await cluster.submit()
            await until_attempt(handle, 3)
            await handle.terminate()


async def test_a_store_that_takes_no_writes_is_waited_for(cluster):
    class ReadOnly(sp.MemoryStore):
        refusals = 0

        async def acquire(self, *arguments, **options):
            if self.refusals:
                self.refusals -= 1
                raise sp.StoreError("read-only")
            return await super().acquire(*arguments, **options)

    cluster = Cluster(cluster.client, ReadOnly())
    handle = await cluster.submit()
    cluster.store.refusals = 2
    async with cluster.worker(Model("Done."), max_attempts=1):
        assert await handle.result() == "completed"
    assert cluster.store.refusals == 0


# Cancels


async def test_a_workflow_cancelled_between_attempts(cluster):
    async with cluster.worker(Model(HttpError(503))):
        handle = await cluster.submit()
        await until_attempt(handle, 2)
        await handle.cancel()
        await cluster.expect_cancelled(handle)


async def test_a_run_cancelled_between_attempts_is_not_retried(cluster):
    model = Model(HttpError(503), "Done.")
    async with cluster.worker(model):
        handle = await cluster.submit()
        await until_called(model)
    assert await cluster.runs.cancel(handle.id) == "cancelled"
    async with cluster.worker(model):
        assert await handle.result() == "cancelled"
    assert (model.calls, await cluster.status(handle.id)) == (1, "cancelled")


async def test_a_workflow_cancelled_before_any_worker_came(cluster):
    model, handle = Model("Done."), await cluster.submit()
    await handle.cancel()
    async with cluster.worker(model):
        await cluster.expect_cancelled(handle)
        assert model.calls == 0
        assert await (await cluster.submit(None, run_id=handle.id)).result() == "completed"


async def test_a_workflow_cancelled_while_every_slot_is_taken(cluster):
    model = Model([gate := asyncio.Event(), "Done."])
    async with cluster.worker(model, concurrency=1):
        first = await cluster.submit()
        await until_called(model)
        queued = await cluster.submit()
        await until_attempt(queued, 1)
        await queued.cancel()
        await cluster.expect_cancelled(queued)
        gate.set()
        assert (await first.result(), model.calls) == ("completed", 1)


async def test_an_attempt_that_fails_after_the_cancel_ends_as_cancelled(cluster):
    model = Model([gate := asyncio.Event(), HttpError(503)])
    async with cluster.worker(model, heartbeat=5):  # so that the attempt does not hear of it
        handle = await cluster.submit()
        await until_called(model)
        await handle.cancel()
        while (
            not (await handle.fetch_history())
            .events[-1]
            .HasField("activity_task_cancel_requested_event_attributes")
        ):
            await asyncio.sleep(0.02)
        gate.set()
        await cluster.expect_cancelled(handle)


async def test_a_cancel_reaches_a_run_that_an_earlier_owner_still_holds(cluster):
    handle = await cluster.submit()
    owner = sp.Agent(Model([asyncio.Event()]), store=cluster.store)
    async with owner.resume(handle.id) as run, cluster.worker(Model("Done."), stop_timeout=0):
        await until_attempt(handle, 2)
        await handle.cancel()
        await cluster.expect_cancelled(handle)
        assert (await run.wait()).status == "cancelled"


# Ids


async def test_one_run_id_in_two_stores_is_two_workflows(cluster):
    billing, shipping, run_id = cluster, Cluster(cluster.client), uuid.uuid4().hex
    first, second = await asyncio.gather(*(c.submit(run_id=run_id) for c in (billing, shipping)))
    assert first.id != second.id and run_id in (first.id, second.id)
    for owner, handle in (billing, first), (shipping, second):
        assert (await owner.submit(None, run_id=run_id)).result_run_id == handle.result_run_id
    async with shipping.worker(Model("Shipped.")):
        assert await second.result() == "completed"
    assert [await owner.status(run_id) for owner in (billing, shipping)] == ["idle", "completed"]
    async with billing.worker(Model("Billed.")):
        assert await first.result() == "completed"
    assert (await billing.runs.result(run_id)).text == "Billed."


async def test_an_old_handle_does_not_reach_the_other_stores_workflow(cluster):
    other = Cluster(cluster.client)
    async with cluster.worker(Model("Done.")):
        old = await cluster.submit()
        assert await old.result() == "completed"
    new = await other.submit(run_id=old.id)
    await old.cancel()
    assert (await old.describe()).status is WorkflowExecutionStatus.COMPLETED
    async with other.worker(Model("Done.")):
        assert await new.result() == "completed"


async def test_workflows_of_the_last_release_finish_and_replay(cluster):
    async with cluster.released_worker():
        finishing, cancelled, closed = [await cluster.submit() for _ in range(3)]
        for handle in finishing, cancelled, closed:
            await until_attempt(handle, 1)
        await closed.cancel()
        await failure_of(closed)
    joined = await cluster.submit("More.", run_id=finishing.id)
    assert (joined.id, joined.result_run_id) == (finishing.id, finishing.result_run_id)
    await cancelled.cancel()
    model = Model([gate := asyncio.Event(), "Done."])
    async with cluster.worker(model, stop_timeout=0):
        await cluster.expect_cancelled(cancelled)
        gate.set()
        assert await finishing.result() == "completed"
    replayer = Replayer(workflows=[RunWorkflow], workflow_runner=UnsandboxedWorkflowRunner())
    for handle in finishing, cancelled, closed:
        await replayer.replay_workflow(await handle.fetch_history())


# Options


async def test_the_heartbeats_rate_is_an_option(cluster, monkeypatch):
    waits, wait = [], asyncio.wait

    async def recording_wait(tasks, **options):
        if activity.in_activity():
            waits.append(options.get("timeout"))
        return await wait(tasks, **options)

    monkeypatch.setattr(asyncio, "wait", recording_wait)
    async with cluster.worker(ScriptedModel(["Done."]), heartbeat=3) as serving:
        await (await cluster.submit()).result()
    assert 3 in waits
    assert serving.config()["max_heartbeat_throttle_interval"].total_seconds() == 3


@pytest.mark.parametrize(
    "option",
    [{"heartbeat": 0}, {"heartbeat": 10}, {"heartbeat": float("nan")}, {"max_attempts": 0}],
)
async def test_a_bad_option_is_refused(cluster, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        cluster.worker(Model("Done."), **option)
