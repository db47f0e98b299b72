"""A sync tool's thread is as good as one of anyio's."""

import asyncio
import threading

import anyio
import anyio.from_thread
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.tools import told

pytestmark = pytest.mark.anyio


async def thread_id():
    await anyio.sleep(0)
    return threading.get_ident()


@pytest.mark.parametrize(
    ("body", "on_loop"),
    [
        (lambda: anyio.run(thread_id), False),
        (lambda: asyncio.run(thread_id()), False),
        (lambda: anyio.from_thread.run(thread_id), True),
        (lambda: anyio.from_thread.run_sync(threading.get_ident), True),
    ],
)
async def test_a_sync_tool_runs_async_code(body, on_loop):
    result = await told(body)
    assert result.outcome == "ok", result.text
    assert (int(result.text) == threading.get_ident()) == on_loop


async def test_check_cancelled_sees_the_interrupt():
    began, interrupted, ended, steps = *(threading.Event() for _ in range(3)), []

    def grind():
        try:
            anyio.from_thread.check_cancelled()
            steps.append("before")
            began.set()
            interrupted.wait()
            anyio.from_thread.check_cancelled()
            steps.append("after")
        finally:
            began.set()
            ended.set()

    async with sp.Agent(ScriptedModel([call("grind")]), tools=[grind]).start("Go.") as run:
        await anyio.to_thread.run_sync(began.wait)
        run.cancel()
    interrupted.set()
    await anyio.to_thread.run_sync(ended.wait)
    assert steps == ["before"]
