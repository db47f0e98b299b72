"""The web service, on a real uvicorn and a SQLite file."""

import json
import socket
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest
import uvicorn

import safepoint as sp
from examples.web_service import create_app, demo_agent
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Effects, Gate, outcomes

pytestmark = pytest.mark.anyio


class Store(sp.SqliteStore):
    """Tells the test when the service has let go of a run."""

    def __init__(self, path):
        super().__init__(path)
        self.released = Gate()
        self.released.open()

    async def release(self, claim):
        await super().release(claim)
        await self.released()


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "runs.db")
    yield store
    store.close()


@pytest.fixture
def asked(monkeypatch):
    """Is reached when a request to stop has arrived at a run, from anywhere."""
    from safepoint._engine import stopping

    gate, request = Gate(), stopping.request

    def noting(*arguments):
        request(*arguments)
        gate.arrivals += 1
        gate._notify()

    monkeypatch.setattr(stopping, "request", noting)
    return gate


@asynccontextmanager
async def serving(agent, **options):
    config = uvicorn.Config(create_app(agent, **options), log_config=None, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, [listener])
            async with httpx2.AsyncClient(
                base_url=address, trust_env=False, verify=False, timeout=60
            ) as client:
                yield client
            server.should_exit = True


def events(text):
    return [json.loads(line) for line in text.splitlines()]


def paying(store, effects, gate):
    model = ScriptedModel([["Paying. ", call("pay")], "Paid."])
    return model, sp.Agent(model, tools=[effects.tool("pay", gate)], store=store)


async def test_stop_lets_the_tool_finish_and_a_resume_does_not_repeat_it(store, asked):
    effects, gate = Effects(), Gate()
    model, agent = paying(store, effects, gate)

    async def finish_the_tool():
        await asked.reached()
        gate.open()

    async with serving(agent, patience=60) as client:
        async with client.stream("POST", "/runs/r", content="Pay.") as response:
            await gate.reached()
            assert (await client.post("/runs/r/resume")).status_code == 409
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(finish_the_tool)
                assert (await client.post("/runs/r/stop")).json() == {"outcome": "cancelled"}
            seen = events((await response.aread()).decode())
        assert seen == [{"text": "Paying. "}, {"tool": "pay"}, {"status": "cancelled"}]
        resumed = await client.post("/runs/r/resume")
    assert events(resumed.text) == [{"text": "Paid."}, {"status": "completed"}]
    assert (effects["pay"], outcomes(model.requests[-1].messages)) == (1, ["ok"])


@pytest.mark.parametrize(("patience", "outcome"), [(60, "ok"), (0.001, "unknown")])
async def test_a_dropped_connection_during_a_tool(store, asked, patience, outcome):
    effects, gate = Effects(), Gate()
    model, agent = paying(store, effects, gate)
    async with serving(agent, patience=patience) as client:
        async with client.stream("POST", "/runs/r", content="Pay."):
            await gate.reached()
        await asked.reached()
        if outcome == "ok":
            gate.open()
        await store.released.reached()
        assert (await client.get("/runs/r")).json()["status"] == "cancelled"
        resumed = await client.post("/runs/r/resume")
    assert events(resumed.text)[-1] == {"status": "completed"}
    assert (effects["pay"], outcomes(model.requests[-1].messages)) == (1, [outcome])


async def test_a_dropped_connection_during_a_stalled_reply_keeps_its_text(store):
    gate = Gate()
    model = ScriptedModel([["Once upon", gate], " a time."])
    async with serving(sp.Agent(model, store=store), patience=0.001) as client:
        async with client.stream("POST", "/runs/r", content="A story."):
            await gate.reached()
        await store.released.reached()
        assert (await client.get("/runs/r")).json() == {"status": "cancelled", "text": "Once upon"}
        resumed = await client.post("/runs/r/resume", content="Go on.")
    assert events(resumed.text) == [{"text": " a time."}, {"status": "completed"}]
    assert [message.text for message in model.requests[-1].messages] == [
        "A story.",
        "Once upon",
        "Go on.",
    ]


async def test_a_model_s_error_ends_the_stream_and_leaves_the_run_resumable(store):
    replies = iter([OSError("overloaded"), "Fine."])
    agent = sp.Agent(ScriptedModel(lambda request: next(replies)), store=store)
    async with serving(agent) as client:
        failed = await client.post("/runs/r", content="Hi.", headers={"Connection": "close"})
        assert events(failed.text) == [{"status": "failed"}]
        assert events((await client.post("/runs/r/resume")).text)[-1] == {"status": "completed"}


async def test_the_demo_agent_and_bad_requests(store):
    async with serving(demo_agent(store, delay=0)) as client:
        assert (await client.post("/runs/r", content=" ")).status_code == 400
        for method, path in [("GET", ""), ("POST", "/stop"), ("POST", "/resume")]:
            assert (await client.request(method, f"/runs/r{path}")).status_code == 404
        done = await client.post("/runs/r", content="Refund order 7.")
        assert events(done.text)[-2:] == [{"text": "Order 7 is refunded."}, {"status": "completed"}]
        assert (await client.post("/runs/r", content="Again.")).status_code == 409
        assert (await client.post("/runs/r/stop")).json() == {"outcome": "already_ended"}
