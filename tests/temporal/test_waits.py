"""Waits, signals and approvals that expire, on a real Temporal server."""

import asyncio
import uuid

import pytest
from temporalio import workflow
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError
from temporalio.worker import Worker

import safepoint as sp
from safepoint.adapters import temporal
from safepoint.adapters.temporal import _starting, _waking, _workflow
from safepoint.adapters.temporal._activities import Activities
from safepoint.testing import ScriptedModel, call
from tests.support.runs import results, rule
from tests.temporal.cluster import Cluster, failure_of, replay, until_attempt

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow, pytest.mark.timeout(60)]


@sp.tool(resumable=True)
async def receive(ctx: sp.ToolContext, timeout: float = 1e7) -> object:
    return await ctx.wait_for("bank", timeout=timeout)


async def pay(amount: int) -> str:
    return f"paid {amount}"


def serve(cluster, *script, approval_timeout=None, **options):
    paying = sp.tool(pay, needs_approval=True, approval_timeout=approval_timeout)
    return cluster.worker(ScriptedModel([*script, "Done."]), [receive, paying], **options)


@pytest.fixture
def polls(monkeypatch):
    """Sets the seconds between two looks at the store."""

    def every(seconds):
        monkeypatch.setattr(_waking, "pause_after", lambda polls: seconds)

    every(0.05)
    return every


async def until_polled(handle, times=1):
    while True:
        for pending in (await handle.describe()).raw_description.pending_activities:
            if pending.activity_type.name == _workflow.POLL and pending.attempt > times:
                return
        await asyncio.sleep(0.02)


async def until_status(cluster, run_id, status):
    while await cluster.status(run_id) != status:
        await asyncio.sleep(0.02)


async def said(cluster, handle):
    return [each.text for each in results((await cluster.runs.result(handle.id)).messages)]


def alarm_of(cluster, handle):
    return cluster.client.get_workflow_handle(_starting.alarm_id(handle.id, cluster.queue))


@rule("D3")
async def test_a_wait_holds_no_worker_and_the_store_alone_brings_its_signal(cluster, polls):
    async with serve(cluster, call("receive"), concurrency=1):
        first, second = await cluster.submit(), await cluster.submit()
        for handle in first, second:
            await until_status(cluster, handle.id, "suspended")
        for handle in first, second:
            await cluster.runs.signal(handle.id, "bank", "secret")
        assert [await first.result(), await second.result()] == ["completed"] * 2
    assert await said(cluster, first) == ["secret"]
    history = b"".join(each.SerializeToString() for each in (await first.fetch_history()).events)
    assert b"secret" not in history and b"bank" not in history
    await replay(first)


async def test_polls_add_no_history_and_read_no_journal(cluster, polls):
    class Counting(sp.MemoryStore):
        entries = 0

        async def read(self, run_id, *, after=0):
            snapshot = await super().read(run_id, after=after)
            self.entries += len(snapshot.entries)
            return snapshot

    cluster = Cluster(cluster.client, Counting())
    async with serve(cluster, call("receive")):
        handle, costs = await cluster.submit(), set()
        for times in 1, 3:
            await until_polled(handle, times)
            costs.add((len((await handle.fetch_history()).events), cluster.store.entries))
        await handle.terminate()
    assert len(costs) == 1


def test_polls_slow_down_to_one_a_minute():
    assert list(map(_waking.pause_after, (1, 2, 3, 7, 10**6))) == [1, 2, 4, 60, 60]


@rule("D3")
async def test_the_wake_time_and_a_signal_outlast_every_worker(cluster, polls):
    polls(3600)
    script = call("receive", timeout=2), call("receive")
    async with serve(cluster, *script):
        await until_polled(handle := await cluster.submit())
    async with serve(cluster, *script):
        while not await said(cluster, handle):
            await asyncio.sleep(0.02)
        await until_polled(handle)
    await temporal.signal(
        cluster.client, cluster.store, handle.id, "bank", task_queue=cluster.queue
    )
    async with serve(cluster, *script):
        assert await handle.result() == "completed"
    assert "TimeoutError" in (await said(cluster, handle))[0]


@pytest.mark.parametrize("reads", [0, 1], ids=["as the activity returns", "before the first poll"])
async def test_a_signal_just_after_the_suspension_is_not_lost(cluster, polls, reads):
    class Signalled(sp.MemoryStore):
        seen = 0

        async def read(self, run_id, *, after=0):
            if (await super().read(run_id)).info.status == "suspended":
                self.seen += 1
                if self.seen > reads:
                    await sp.Runs(self).signal(run_id, "bank", 1)
            return await super().read(run_id, after=after)

    polls(3600)
    cluster = Cluster(cluster.client, Signalled())
    async with serve(cluster, call("receive")):
        assert await (await cluster.submit()).result() == "completed"


async def test_either_cancel_ends_a_wait_for_good(cluster, polls):
    async with serve(cluster, call("receive")):
        by_workflow, by_store = await cluster.submit(), await cluster.submit()
        for handle in by_workflow, by_store:
            await until_polled(handle)
        await by_workflow.cancel()
        assert await cluster.runs.cancel(by_store.id) == "cancelled"
        await cluster.expect_cancelled(by_workflow)
        assert await by_store.result() == "cancelled"
        for handle in by_workflow, by_store:
            address = cluster.client, cluster.store, handle.id
            await temporal.signal(*address, "bank", task_queue=cluster.queue)
            assert await cluster.status(handle.id) == "cancelled"
    await replay(by_workflow, by_store)


async def test_a_resume_elsewhere_leaves_the_wait_watched(cluster, polls):
    async with serve(cluster, call("receive"), "-"):
        await until_polled(handle := await cluster.submit())
        local = sp.Agent(
            ScriptedModel(["-", call("receive")]), tools=[receive], store=cluster.store
        )
        assert (await local.resume(handle.id, "Wait again.")).waits
        await cluster.runs.signal(handle.id, "bank")
        assert await handle.result() == "completed"


async def test_a_handle_follows_a_workflow_that_has_shed_its_history(cluster, polls, monkeypatch):
    def is_long(info):
        return info.get_current_history_length() > 12

    monkeypatch.setattr(workflow.Info, "is_continue_as_new_suggested", is_long)
    async with serve(cluster, call("receive")):
        handles = [await cluster.submit(), await cluster.submit()]
        for handle in handles:
            await until_polled(handle)
            await cluster.runs.signal(handle.id, "another")
        for handle in handles:
            while (await handle.describe()).status is not WorkflowExecutionStatus.CONTINUED_AS_NEW:
                await asyncio.sleep(0.02)
        await handles[0].cancel()
        await cluster.runs.signal(handles[1].id, "bank")
        await failure_of(handles[0])
        assert await cluster.status(handles[0].id) == "cancelled"
        assert await handles[1].result() == "completed"


# Questions


@rule("A3", "D3")
async def test_an_approval_closes_the_workflow_at_once_and_expires_later(cluster, polls):
    polls(3600)
    async with serve(cluster, call("pay", amount=5), approval_timeout=0.01):
        handle = await cluster.submit()
        assert await handle.result() == "suspended"
        await until_status(cluster, handle.id, "completed")
        await alarm_of(cluster, handle).result()
    assert "expired" in (await said(cluster, handle))[0]
    await replay(handle, alarm_of(cluster, handle))


async def test_an_answer_or_a_cancel_ends_the_alarm(cluster, polls):
    async with serve(cluster, call("pay", amount=5), approval_timeout=3600):
        answered, cancelled = await cluster.submit(), await cluster.submit()
        assert [await answered.result(), await cancelled.result()] == ["suspended"] * 2
        (question,) = (await cluster.runs.result(answered.id)).questions
        again = await cluster.submit(None, run_id=answered.id, answers={question.id: True})
        await alarm_of(cluster, cancelled).cancel()
        assert await again.result() == "completed"
        await alarm_of(cluster, answered).result()
        await failure_of(alarm_of(cluster, cancelled))
    assert await cluster.status(cancelled.id) == "cancelled"


async def test_a_wait_beside_a_question_is_woken(cluster, polls):
    async with serve(cluster, [call("pay", amount=5), call("receive")]):
        handle = await cluster.submit()
        assert await handle.result() == "suspended"
        await cluster.runs.signal(handle.id, "bank")
        while (await cluster.runs.result(handle.id)).waits:
            await asyncio.sleep(0.02)
        await alarm_of(cluster, handle).result()


async def test_a_released_workflow_that_was_woken_can_wait(cluster, polls):
    async with cluster.released_worker():
        await until_attempt(handle := await cluster.submit(), 1)
    await cluster.submit(None, run_id=handle.id)
    async with serve(cluster, call("receive")):
        await until_polled(handle)
        await cluster.runs.signal(handle.id, "bank")
        assert await handle.result() == "completed"
    await replay(handle)


async def test_a_released_history_that_closed_on_an_approval_replays(cluster):
    paying = sp.tool(pay, needs_approval=True, approval_timeout=3600)
    agent = sp.Agent(ScriptedModel([call("pay", amount=5)]), tools=[paying], store=cluster.store)
    activities = Activities(agent, stop_timeout=0, heartbeat=1, max_attempts=1, deps=None)
    async with (
        cluster.released_worker(),
        Worker(cluster.client, task_queue=cluster.queue, activities=[activities.activate]),
    ):
        handle = await cluster.submit()
        assert await handle.result() == "suspended"
    await replay(handle)


@rule("E3", "M4")
async def test_submit_takes_media_a_denial_and_an_edit(cluster):
    image = sp.Media(b"png", "image/png")
    agent = sp.Agent(ScriptedModel([]), tools=[pay])
    async with serve(cluster, [call("pay", amount=5), call("pay", amount=6)]):
        handle = await cluster.submit(["Pay this.", image])
        assert await handle.result() == "suspended"
        with pytest.raises(RPCError, match="not found"):
            await alarm_of(cluster, handle).describe()
        first, second = (each.id for each in (await cluster.runs.result(handle.id)).questions)
        for checker, amount, words in [
            (agent, "much", "still open"),
            (None, 1, "agent="),
            (sp.Agent(ScriptedModel([])), 1, "no tool 'pay'"),
        ]:
            answers = {first: sp.Edit({"amount": amount})}
            with pytest.raises(sp.Refused, match=words):
                await cluster.submit(None, run_id=handle.id, answers=answers, agent=checker)
        answers = {first: sp.Edit({"amount": 1}), second: sp.Deny("Paid already.")}
        again = await cluster.submit(None, run_id=handle.id, answers=answers, agent=agent)
        assert await again.result() == "completed"
    edited, denied = await said(cluster, handle)
    assert "paid 1" in edited and "Paid already." in denied
    assert image in (await cluster.runs.result(handle.id)).messages[0].content


@rule("M5")
async def test_a_worker_gives_each_run_its_deps(cluster):
    async def whose(ctx: sp.ToolContext) -> str:
        return ctx.deps

    async def deps(run_id):
        if run_id != known:
            raise LookupError("secret")
        return f"for {run_id}"

    model, known = ScriptedModel([call("whose"), "Done."]), uuid.uuid4().hex
    with pytest.raises(TypeError, match="function of the run's id"):
        cluster.worker(model, deps={})
    async with cluster.worker(model, [whose], deps=deps, max_attempts=1):
        handle = await cluster.submit(run_id=known)
        assert await handle.result() == "completed"
        failure = await failure_of(await cluster.submit())
    assert await said(cluster, handle) == [f"for {known}"]
    assert failure.type == "LookupError" and "secret" not in failure.message
