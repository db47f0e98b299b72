"""What the model is told of an MCP call agrees with what the server did."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

import safepoint as sp
from safepoint.adapters.mcp import mcp_tools
from safepoint.testing import ScriptedModel, call
from tests.support.runs import outcomes
from tests.support.tools import told

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


class Shop:
    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, str(Path(__file__).with_name("mcp_shop.py")), str(folder)]
        self.process = None
        (folder / "effects").touch()
        # Bound and never listening: it keeps the port ours, and refuses while no server runs.
        self.reserved = socket.socket()
        self.reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reserved.bind(("127.0.0.1", 0))
        self.port = self.reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def start(self):
        self.stop()
        self.process = subprocess.Popen([*self.command, str(self.port)])
        while self.process.poll() is None:
            try:
                return socket.create_connection(("127.0.0.1", self.port)).close()
            except ConnectionRefusedError:
                time.sleep(0.05)
        return pytest.fail("the server did not start")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def gateway(self, rule):
        (self.folder / "gateway").write_text(rule or "never 0")

    @property
    def effects(self):
        return [json.loads(line) for line in (self.folder / "effects").read_text().splitlines()]


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    with shop.reserved:
        yield shop
        shop.stop()


async def test_a_call_that_ran_before_the_server_died_is_not_run_again(shop):
    shop.start()
    async with mcp_tools(shop.url) as tools:
        model = ScriptedModel([call("charge", then="wait")] * 2)
        async with sp.Agent(model, tools=tools).start("Pay.") as run:
            async for event in run:
                if isinstance(event, sp.ToolOutput):
                    shop.stop()  # the SDK then tries to resume the stream, and cannot connect
        result = await run.wait()
        assert (result.status, outcomes(result.messages)[0]) == ("suspended", "unknown")

        down = await told(tools[0])
        assert down.outcome == "failed" and "not sent" in down.text
        shop.start()
        lost = await told(tools[0])
        assert lost.outcome == "failed" and "lost the session" in lost.text
        assert len(shop.effects) == 1
        assert (await told(tools[0])).text == "charged"
        assert len(shop.effects) == 2


@on_asyncio
async def test_only_a_refusal_of_the_request_proves_that_a_call_did_not_run(shop):
    shop.start()
    async with mcp_tools(shop.url) as (charge, _):
        for rule, then, outcome, words in [
            ("before 401", None, "failed", "did not run: HTTP 401 Unauthorized"),
            ("before 403", None, "failed", "HTTP 403"),
            ("before 429", None, "failed", "HTTP 429"),
            ("before 400", None, "failed", "lost the session"),
            (None, None, "ok", "charged"),
            *((f"after {n}", None, "unknown", f"HTTP {n}") for n in (408, 409, 500, 502, 503, 504)),
            ("after 202", None, "unknown", "202"),
            (None, "fail to validate", "unknown", "no result"),
            (None, "break the stream", "ok", "charged"),
            (None, "take a screenshot", "ok", "charged"),
        ]:
            before = len(shop.effects)
            shop.gateway(rule)
            result = await told(charge, then=then)
            assert result.outcome == outcome and words in result.text, (rule, result.text)
            assert len(result.media) == (then == "take a screenshot")
            assert len(shop.effects) - before == (outcome != "failed"), rule

        # A call under way outlives another's loss of the session, and is not taken for refused.
        agent = sp.Agent(ScriptedModel([call("charge", then="wait"), "Done."]), tools=[charge])
        async with agent.start("Pay.") as run:
            async for event in run:
                if isinstance(event, sp.ToolOutput):
                    shop.gateway("before 404")
                    assert "lost the session" in (await told(charge)).text
                    assert (
                        "(HTTP 404 Not Found), so the call was not sent"
                        in (await told(charge)).text
                    )
                    (shop.folder / "go").touch()
        assert outcomes((await run.wait()).messages) == ["ok"]

    shop.gateway("before 401")
    with pytest.raises(sp.SafepointError, match="HTTP 401 Unauthorized"):
        async with mcp_tools(shop.url):
            pytest.fail("it opened")


async def kill(pid):
    """End a stdio server, and wait until the adapter has noticed and collected it."""
    os.kill(pid, signal.SIGKILL)
    while Path(f"/proc/{pid}").exists():
        await anyio.sleep(0.01)
    await anyio.wait_all_tasks_blocked()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_a_dead_stdio_server_is_started_again_for_the_next_call(shop, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())  # it has no descriptor, as in a notebook
    async with mcp_tools(shop.command) as tools:
        script = [call("charge", then="wait"), [call("look"), call("look")], "Done."]
        async with sp.Agent(ScriptedModel(script), tools=tools).start("Pay.") as run:
            async for event in run:
                if isinstance(event, sp.ToolOutput):
                    os.kill(shop.effects[0]["pid"], signal.SIGKILL)
        assert outcomes((await run.wait()).messages) == ["unknown", "ok", "ok"]
        first, second, third = (effect["pid"] for effect in shop.effects)
        assert first != second == third

        (shop.folder / "broken").touch()
        await kill(second)  # between calls
        result = await told(tools[0])
        assert result.outcome == "failed" and "not sent" in result.text
        (shop.folder / "broken").unlink()
        assert (await told(tools[0])).outcome == "ok"
    assert len(shop.effects) == 4
    assert not any(Path(f"/proc/{effect['pid']}").exists() for effect in shop.effects)


@on_asyncio
async def test_one_tool_has_options_of_its_own_and_every_attempt_has_the_call_s_key(shop):
    async with mcp_tools(shop.command) as (charge, look):
        tools = [charge.with_options(needs_approval=True), look.with_options(idempotent=True)]
        script = [call("look", then="wait"), call("charge", items="[1]"), "Done."]
        agent = sp.Agent(ScriptedModel(script), tools=tools)
        async with agent.start("Pay.", run_id="r") as run:
            async for event in run:
                if isinstance(event, sp.ToolOutput):
                    run.cancel()
        (shop.folder / "go").touch()
        (question,) = (await agent.resume("r")).questions
        assert len(shop.effects) == 2
        await agent.resume("r", answers={question.id: True})
    cut, again, charged = shop.effects
    assert cut["key"] == again["key"] != charged["key"]
    assert charged["items"] == [1]


@on_asyncio
async def test_a_function_is_refused_as_needs_approval():
    with pytest.raises(TypeError, match="needs_approval must be True or False"):
        async with mcp_tools("/no/such/program", needs_approval=lambda call: True):
            pytest.fail("it opened")
