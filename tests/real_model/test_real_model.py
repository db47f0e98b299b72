"""The main jobs, on a real model behind each of the three protocols."""

import signal
import subprocess
import sys
from functools import partial

import anyio.to_thread
import pytest

import safepoint as sp
from tests.real_model.shop import PROMPT, charges, shop
from tests.support.llama import ROOT, poll
from tests.support.provider_server import PROTOCOLS

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow]

STORY = "Write a long story about a dragon."
STORY_TOKENS = 100


@pytest.fixture
def store(tmp_path):
    store = sp.SqliteStore(tmp_path / "runs.db")
    yield store
    store.close()


@pytest.fixture
def make_shop(tmp_path, store):
    return partial(shop, folder=tmp_path, store=store)


async def resume(agent, **options):
    async with agent.resume("r", **options) as run:
        return await run.wait()


def outcomes(result):
    return [message.content[0].outcome for message in result.messages if message.role == "tool"]


async def test_a_run_calls_a_tool_and_completes(connect, protocol, make_shop, tmp_path):
    result = await make_shop(connect(protocol)).run(PROMPT)
    assert (result.status, charges(tmp_path)) == ("completed", ["Alice"])
    assert "Alice" in result.text
    assert not result.usage.estimated
    assert result.usage.input_tokens > result.usage.cache_read_tokens > 0


async def test_a_run_stopped_after_the_model_resumes(connect, protocol, make_shop, tmp_path):
    model = connect(protocol)

    class Stopping:
        """Asks for the stop while the model call is in flight."""

        name, provider = model.name, model.provider

        def stream(self, request):
            run.cancel(sp.Mode.AFTER_MODEL)
            return model.stream(request)

    async with make_shop(Stopping()).start(PROMPT, run_id="r") as run:
        stopped = await run.wait()
    assert (stopped.status, charges(tmp_path)) == ("cancelled", [])
    assert [call.name for call in stopped.messages[-1].tool_calls] == ["charge_card"]
    result = await resume(make_shop(model))
    assert (result.status, charges(tmp_path)) == ("completed", ["Alice"])


async def test_a_run_killed_during_a_tool_makes_its_effect_once(
    llama, connect, protocol, make_shop, tmp_path
):
    command = [sys.executable, "-m", "tests.real_model.shop", protocol, llama.url, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"charged\n"
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    agent = make_shop(connect(protocol))
    result = await resume(agent)
    assert (result.status, outcomes(result)) == ("completed", [sp.Outcome.UNKNOWN])

    again = await resume(agent, prompt=PROMPT)
    assert again.status == "suspended"
    assert again.messages[-1].tool_calls[0].arguments == result.messages[1].tool_calls[0].arguments
    (question,) = again.questions
    result = await resume(agent, answers={question.id: False})
    assert (result.status, outcomes(result)) == (
        "completed",
        [sp.Outcome.UNKNOWN, sp.Outcome.DENIED],
    )
    assert charges(tmp_path) == ["Alice"]


async def test_a_run_resumes_on_the_next_protocol_under_new_instructions(
    connect, protocol, make_shop, tmp_path
):
    await make_shop(connect(protocol), stop_hooks=[sp.MaxCalls(1)]).run(PROMPT, run_id="r")
    other = connect(PROTOCOLS[PROTOCOLS.index(protocol) - 1], limit=8)
    result = await resume(make_shop(other), model=other, instructions="Be brief.")
    assert (result.status, charges(tmp_path)) == ("completed", ["Alice"])


async def test_a_call_waits_for_its_approval(connect, make_shop, tmp_path):
    agent = make_shop(connect(), needs_approval=True)
    waiting = await agent.run(PROMPT, run_id="r")
    assert (waiting.status, charges(tmp_path)) == ("suspended", [])
    result = await resume(agent, answers={waiting.questions[0].id: True})
    assert (result.status, charges(tmp_path)) == ("completed", ["Alice"])


async def test_a_token_budget_suspends_a_run_that_then_resumes(connect, make_shop, tmp_path):
    model = connect()
    tight = make_shop(model, stop_hooks=[sp.Budget(tokens=100)])
    spent = await tight.run(PROMPT, run_id="r")
    assert (spent.status, charges(tmp_path)) == ("suspended", ["Alice"])
    assert (await resume(tight)).usage == spent.usage
    result = await resume(make_shop(model, stop_hooks=[sp.Budget(tokens=10_000)]))
    assert (result.status, charges(tmp_path)) == ("completed", ["Alice"])


async def test_a_loop_that_the_host_starts_completes(connect, make_shop, tmp_path):
    async with make_shop(connect()).start(PROMPT, iterations=2) as run:
        events = [event async for event in run]
        result = await run.wait()
    assert [event.iteration for event in events if isinstance(event, sp.IterationStarted)] == [1, 2]
    assert [message.text for message in result.messages if message.role == "user"] == [PROMPT] * 2
    assert (result.status, charges(tmp_path)) == ("completed", ["Alice", "Alice"])


async def test_the_story_runs_to_its_limit_if_nobody_cancels(llama, connect):
    """Without this, the next test would pass on a model that had little to say."""
    before = llama.metric("n_decode_total")
    result = await sp.Agent(connect(limit=STORY_TOKENS)).run(STORY)
    assert result.usage.output_tokens == STORY_TOKENS <= llama.metric("n_decode_total") - before


async def test_a_cancel_in_mid_stream_stops_the_generation(llama, connect, protocol, store):
    before = llama.metric("n_decode_total")
    agent = sp.Agent(connect(protocol, limit=STORY_TOKENS), store=store)
    async with agent.start(STORY, run_id="r") as run:
        async for event in run:
            if isinstance(event, sp.TextDelta) and event.text.strip():
                run.cancel()
        cut = await run.wait()
    assert (cut.status, cut.messages[-1].partial, cut.usage.estimated) == ("cancelled", True, True)
    await anyio.to_thread.run_sync(poll, lambda: llama.metric("requests_processing") == 0)
    assert llama.metric("n_decode_total") - before < STORY_TOKENS

    result = await resume(sp.Agent(connect(protocol, limit=8), store=store))
    assert result.status == "completed" and result.text
    assert result.messages[:2] == cut.messages
