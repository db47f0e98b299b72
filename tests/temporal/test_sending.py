"""`send`, stops and `Runs.events`, on a real Temporal server with workers in this process."""

import asyncio
import uuid
from functools import partial

import pytest
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

import safepoint as sp
from safepoint._verify import auditor
from safepoint.adapters import temporal
from safepoint.adapters.temporal import _waking
from safepoint.testing import ScriptedModel, call
from tests.support.runs import outcomes, rule
from tests.temporal.cluster import Cluster, HttpError, Model, failure_of, replay

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow, pytest.mark.timeout(60)]


@sp.tool(needs_approval=True)
async def pay() -> str:
    return "paid"


@sp.tool(resumable=True)
async def receive(ctx: sp.ToolContext) -> object:
    return await ctx.wait_for("bank")


def echo(request):
    """Calls the tool that the last message names, and otherwise answers it."""
    last = request.messages[-1]
    return call(last.text) if last.text in ("pay", "receive") else f"re {last.text}"


class Chat:
    """One run, as its sender sees it."""

    def __init__(self, cluster):
        self.cluster, self.runs, self.id = cluster, cluster.runs, uuid.uuid4().hex
        self.workflow = cluster.client.get_workflow_handle(self.id)

    async def send(self, text, client=None, **options):
        address = client or self.cluster.client, self.cluster.store, self.id
        return await temporal.send(*address, text, task_queue=self.cluster.queue, **options)

    async def rest(self):
        async for _ in self.runs.events(self.id):
            pass
        assert not auditor.audit((await self.cluster.store.read(self.id)).entries, self.id)
        return await self.runs.result(self.id)

    async def texts(self):
        return [each.text for each in (await self.rest()).messages if each.text]


@pytest.fixture
def chat(cluster):
    return Chat(cluster)


def echoing(cluster, **options):
    return cluster.worker(ScriptedModel(echo), [pay, receive], **options)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


@rule("V1")
async def test_messages_are_answered_once_and_in_order_as_workflows_come_and_go(cluster, chat):
    async with echoing(cluster):
        for number in range(6):
            assert await chat.send(f"m{number}", id=f"{number}", labels={"n": f"{number}"})
            await chat.send("Again.", id=f"{number}")
            if number % 2:  # the next one meets a workflow that is closing
                await chat.rest()
        assert await chat.texts() == [text for n in range(6) for text in (f"m{n}", f"re m{n}")]
        assert await chat.workflow.result() == "completed"
    assert await chat.runs.labels(chat.id) == {"n": "5"}
    await replay(chat.workflow)


@rule("V1")
async def test_an_interrupt_cuts_the_round_under_way(cluster, chat):
    async with cluster.worker(model := Model([asyncio.Event()], "Cut.")):
        assert not (await chat.send("Go.")).run_active
        await until(lambda: model.calls)
        assert (await chat.send("Stop that.", interrupt=True)).run_active
        assert await chat.texts() == ["Go.", "Stop that.", "Cut."]


@rule("V1", "V2")
async def test_no_host_takes_the_run_and_sending_again_mends_a_senders_death(cluster, chat):
    class Dying:
        async def start_workflow(self, *arguments, **options):
            raise ConnectionError

    with pytest.raises(ConnectionError):
        await chat.send("Hi.", Dying(), id="m1")
    async with sp.Agent(ScriptedModel(echo), store=cluster.store).serve() as host:
        await host.send("other", "Hi.")
        await host.wait("other")
        with pytest.raises(sp.Refused, match="temporal"):
            await host.send(chat.id, "Mine.")
    assert await cluster.status(chat.id) == "idle"
    with pytest.raises(sp.Refused, match="another agent"):
        await temporal.send(cluster.client, cluster.store, "other", "Mine.")
    async with echoing(cluster):
        await chat.send("Hi.", id="m1")
        assert await chat.texts() == ["Hi.", "re Hi."]
    await chat.send("Hi.", Dying(), id="m1")  # at rest, so it needs no workflow


@rule("V1")
async def test_the_workflow_goes_on_after_max_rounds_while_messages_wait(cluster, chat):
    for text in "abc":
        await chat.send(text)
    agent = sp.Agent(ScriptedModel(echo), store=cluster.store, max_rounds=1)
    async with temporal.worker(cluster.client, agent, task_queue=cluster.queue, max_attempts=1):
        assert await chat.workflow.result() == "completed"
    assert await chat.texts() == ["a", "re a", "b", "re b", "c", "re c"]


@rule("V1")
@pytest.mark.parametrize("first", ["Done.", HttpError(403)], ids=["completes", "fails"])
async def test_a_send_as_the_workflow_ends_is_not_lost(cluster, chat, monkeypatch, first):
    late = ["Late."]

    class ThenSend(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            try:
                return await super().execute_activity(input)
            finally:
                if late:
                    await chat.send(late.pop())

    class Hook(Interceptor):
        def intercept_activity(self, next):
            return ThenSend(next)

    monkeypatch.setattr(temporal, "Worker", partial(Worker, interceptors=[Hook()]))
    async with cluster.worker(Model(first, "Heard.")):
        await chat.send("Go.")
        assert await chat.workflow.result() == "completed"
    assert (await chat.texts())[-2:] == ["Late.", "Heard."]
    await replay(chat.workflow)


@rule("V1", "V3")
async def test_a_workflow_that_fails_leaves_the_run_at_rest_until_the_next_send(cluster, chat):
    def deps(run_id):
        if faults:
            raise faults.pop()

    faults, model = [ValueError()], Model([gate := asyncio.Event(), HttpError(403)], "Done.")
    async with cluster.worker(model, deps=deps, max_attempts=1):
        await chat.send("a")
        assert (await failure_of(chat.workflow)).type == "ValueError"
        assert (await chat.rest()).status == "failed"
        await chat.send("b")
        await until(lambda: model.calls)
        await chat.send("c")
        gate.set()
        assert (await failure_of(chat.workflow)).type == "HttpError"
        assert ((await chat.rest()).error, model.calls) == ("HttpError", 1)
        await chat.send("d")
        assert [text for text in await chat.texts() if text != "Done."] == ["a", "b", "c", "d"]


@rule("V3")
@pytest.mark.parametrize("way", ["send", "submit"])
async def test_events_do_not_end_between_attempts(cluster, way):
    class Watched(sp.MemoryStore):
        async def release(self, claim):
            await super().release(claim)
            await asyncio.sleep(0.01)  # a reader's turn, before the worker does anything more

    chat = Chat(cluster := Cluster(cluster.client, Watched()))
    await (chat.send("Go.") if way == "send" else cluster.submit(run_id=chat.id))
    async with cluster.worker(Model(HttpError(503), "Done.")):
        seen = [event async for _, event in chat.runs.events(chat.id)]
    assert [each.text for each in seen if isinstance(each, sp.TextDelta)] == ["Done."]


@rule("V1", "D3")
async def test_submit_and_signal_work_on_a_run_that_was_sent(cluster, chat, monkeypatch):
    async def submit(prompt=None, **options):
        return await (await cluster.submit(prompt, run_id=chat.id, **options)).result()

    monkeypatch.setattr(_waking, "pause_after", lambda polls: 3600)
    await chat.send("pay")
    await cluster.submit(None, run_id=chat.id)
    async with echoing(cluster):
        (question,) = (await chat.rest()).questions
        assert await submit(answers={question.id: True}) == "completed"
        assert await submit("pay") == "suspended"
        await chat.send("receive")
        assert (await chat.rest()).waits
        address = cluster.client, cluster.store, chat.id
        await temporal.signal(*address, "bank", "cash", task_queue=cluster.queue)
        assert (await chat.rest()).text == "re cash"
        await chat.send("receive")
        assert (await chat.rest()).waits
        await chat.send("Never mind.")
        assert await chat.workflow.result() == "completed"
    messages = (await chat.rest()).messages
    assert [each.text for each in messages[:1] + messages[-1:]] == ["pay", "re Never mind."]
    assert outcomes(messages) == ["ok", "not_run", "ok", "not_run"]


# Stops


@rule("V2")
@pytest.mark.parametrize("stop", ["cancel", "pause", "workflow"])
async def test_a_queued_run_that_is_stopped_waits_for_the_next_send(cluster, chat, stop):
    await chat.send("Hi.")
    await sp.Agent(ScriptedModel(echo), store=cluster.store).resume(chat.id)
    await chat.send("a")
    await (chat.workflow.cancel() if stop == "workflow" else getattr(chat.runs, stop)(chat.id))
    async with echoing(cluster):
        await (failure_of(chat.workflow) if stop == "workflow" else chat.workflow.result())
        stopped = await chat.rest()
        assert stopped.status == ("suspended" if stop == "pause" else "cancelled")
        assert len(stopped.messages) == 2
        await chat.send("b")
        assert await chat.texts() == ["Hi.", "re Hi.", "a", "re a", "b", "re b"]


@rule("V2")
async def test_a_pause_of_a_woken_run_closes_its_workflow(cluster, chat):
    async def deps(run_id):
        await may_open.wait()

    (may_open := asyncio.Event()).set()
    async with echoing(cluster, deps=deps):
        await chat.send("receive")
        await chat.rest()
        may_open.clear()
        await chat.runs.signal(chat.id, "bank")
        await chat.runs.pause(chat.id)
        may_open.set()
        await chat.workflow.signal("wake")
        assert await chat.workflow.result() == "suspended"


@rule("V2", "O4")
@pytest.mark.parametrize("way", ["send", "submit"])
async def test_a_cancel_ends_the_retries_of_a_run_whose_owner_was_lost(cluster, way):
    class Failing(sp.MemoryStore):
        is_down = False

        async def append(self, claim, write):
            self.is_down |= b"Lost" in write.entry
            if self.is_down:
                raise sp.StoreError("down")
            return await super().append(claim, write)

    def deps(run_id):
        if faults:
            raise faults.pop()

    chat, model = Chat(cluster := Cluster(cluster.client, Failing())), Model("Lost")
    faults = [ValueError()]  # a failed attempt must not put the run back in the queue
    await (chat.send("Go.") if way == "send" else cluster.submit(run_id=chat.id))
    with pytest.raises(sp.StoreError):
        await sp.Agent(model, store=cluster.store).resume(chat.id)
    cluster.store.is_down = False
    assert await chat.runs.cancel(chat.id) == "already_ended"
    async with cluster.worker(model, deps=deps):
        assert await chat.workflow.result() == "failed"
    assert (model.calls, (await chat.rest()).error) == (1, "owner_lost")


@rule("V2")
@pytest.mark.parametrize(("way", "status"), [("send", "failed"), ("submit", "cancelled")])
async def test_a_cancel_that_meets_an_error_ends_the_retries(cluster, chat, way, status):
    model = Model([gate := asyncio.Event(), HttpError(503)], "Done.")
    await (chat.send("Go.") if way == "send" else cluster.submit(run_id=chat.id))
    async with cluster.worker(model):
        await until(lambda: model.calls)
        cancel = asyncio.create_task(chat.runs.cancel(chat.id, sp.Mode.AFTER_MODEL))
        await asyncio.wait([cancel], timeout=0.05)
        gate.set()
        await cancel
        assert (await chat.workflow.result(), model.calls) == (status, 1)


async def test_bad_input_is_refused_before_anything_is_saved(cluster, chat):
    class Own:
        acquire = None

    with pytest.raises(sp.Refused, match="Own lacks"):
        await temporal.send(cluster.client, Own(), "r", "Hi.")
    with pytest.raises(sp.Refused, match="200 printable"):
        await temporal.send(cluster.client, cluster.store, "r" * 201, "Hi.")
    with pytest.raises(TypeError, match="labels"):
        await chat.send("Hi.", labels=["a"])
    assert not await chat.runs.list()
