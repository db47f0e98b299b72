"""`sp.Agent` on pydantic-ai's models, with the SDKs of Gemini, Bedrock and Mistral."""

import json

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel

import safepoint as sp
from safepoint._failures import Failure, classify
from safepoint.adapters.pydantic_ai import PydanticAIModel
from tests.frameworks.sdk_servers import Bedrock, Gemini, Mistral, SdkServer
from tests.support.provider_server import Call, Drop, Limit, Refuse, Stall, Status
from tests.support.runs import outcomes, resume, rule, until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture(params=[Gemini, Bedrock, Mistral], scope="module")
def sdk(request):
    with SdkServer(request.param()) as server:
        server.model = server.wire.model(server.url)
        yield server
        server.shutdown()


@pytest.fixture
def server(sdk):
    sdk.requests.clear()
    sdk.replies.clear()
    yield sdk
    for body in sdk.requests:
        calls, results = sdk.wire.calls_and_results(body)
        assert calls == results and len(set(calls)) == len(calls)


@pytest.fixture
def model(server):
    return PydanticAIModel(server.model, settings={"max_tokens": 4321})


def sent(server):
    return json.dumps(server.requests[-1])


async def test_a_tool_round_a_stop_and_a_resume(server, model, effects, gate):
    """Bedrock's and Mistral's second call has the first one's id, which safepoint mends."""
    server.script(["Paying.", Call("pay", {"what": "rent"})], ["More.", Call("put", {})], "Done.")
    tools = effects.tool("pay"), effects.tool("put", gate)
    agent = sp.Agent(model, instructions="Be a clerk.", tools=tools)
    async with agent.start(["Go.", sp.Media(b"picture", "image/png")], run_id="r") as run:
        await gate.reached()
        run.cancel()
    result = await resume(agent)
    assert (result.text, outcomes(result.messages)) == ("Done.", ["ok", "unknown"])
    assert (effects, result.usage) == ({"pay": 1, "put": 1}, sp.Usage(30, 15))
    words = ["a clerk", "4321", "cGljdHVyZQ==", "Paying.", "rent", "pay done", "Outcome unknown"]
    assert [sent(server).count(each) for each in words] == [1] * len(words)


@rule("H5")
async def test_a_cancel_keeps_the_text(server, model):
    server.script(["Once upon", stall := Stall()], " a time.")
    agent = sp.Agent(model)
    async with agent.start("Go.", run_id="r") as run:
        await until(run, sp.TextDelta)
        run.cancel()
    stall.release.set()
    assert ((await run.wait()).text, (await resume(agent)).text) == ("Once upon", " a time.")
    assert "Once upon" in sent(server)


@rule("H7")
@pytest.mark.parametrize("clean", [True, False])
async def test_a_stream_that_ends_early_is_no_answer_and_may_be_retried(
    server, model, effects, clean
):
    server.script(["Paying", Call("pay", {}), Drop(clean)], "Done.")
    agent = sp.Agent(model, tools=[effects.tool("pay")], retry=sp.Retry(backoff=0))
    assert ((await agent.run("Go.")).text, effects) == ("Done.", {})
    assert server.requests[0] == server.requests[1]


@rule("E4", "M2")
async def test_errors_are_classified(server, model):
    for status, meaning in [
        (Status(429), Failure(may_pass=True)),
        (Status(503), Failure(may_pass=True)),
        (Status(403), Failure()),
        (Status(400), Failure()),
        (Status(400, server.wire.too_long), Failure(too_long=True)),
    ]:
        server.script(status)
        with pytest.raises(ModelHTTPError) as caught:
            await sp.Agent(model).run("Go.")
        assert classify(caught.value) == meaning, status


async def test_a_limit_or_a_refusal_with_no_words_is_an_error(server, model):
    agent = sp.Agent(model, retry=sp.Retry(backoff=0))
    server.script(["Once", Limit()], Limit())
    assert (await agent.run("Go.")).truncated
    with pytest.raises(sp.ModelError, match="'length' before any text"):
        await agent.run("Go.")
    if not isinstance(server.wire, Mistral):  # which has no such reason
        server.script(Refuse())
        with pytest.raises(sp.ModelError, match="refused"):
            await agent.run("Go.")


def test_what_is_no_streaming_model_is_refused():
    with pytest.raises(TypeError, match="takes a model of pydantic-ai"):
        PydanticAIModel(object())
    with pytest.raises(ValueError, match="cannot stream"):
        PydanticAIModel(FunctionModel(print))
