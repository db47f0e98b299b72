"""From a history to a request that its provider accepts."""

import gc
import json
import tracemalloc
from types import SimpleNamespace

import anthropic
import anyio
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safepoint._errors import Refused
from safepoint._messages import Opaque, Request, TextDelta, ToolCall
from safepoint.adapters._providers.endpoint import choose_endpoint
from safepoint.adapters._providers.refusals import Quirk
from safepoint.adapters._providers.repairs import Repairs
from safepoint.adapters.anthropic import AnthropicMessages
from safepoint.adapters.openai import OpenAIChat, OpenAIResponses
from safepoint.machines.call import Outcome
from tests.adapters.helpers import ask, assistant, only, result, round_of, user
from tests.support.provider_server import KEY, Call, Status, Think
from tests.support.provider_server_rules import CHECKS, Invalid, strict_json
from tests.support.provider_server_wire import Issued

pytestmark = pytest.mark.anyio

LOOK = SimpleNamespace(
    name="look", description="Looks.", parameters={"type": "object", "properties": {}}
)


@pytest.fixture
def anyio_backend():
    return "asyncio"  # writing is the same on both; test_runs.py covers the I/O on each


def body_of(model, messages):
    return strict_json(model._body(Request(None, (), messages), Repairs(Quirk(0))).data)


async def test_the_whole_request(server, model, protocol):
    server.script("Done.")
    reply = assistant("Well.", ToolCall("x", "look", '{"n": 1}'))
    history = user("Go"), reply, result("x", "No.", outcome=Outcome.DENIED), user("A"), user("B")
    await ask(model, *history, instructions="Be brief.", tools=[LOOK])
    function = {"name": "look", "arguments": '{"n": 1}'}
    expected = {
        "chat": {
            "stream_options": {"include_usage": True},
            "tools": [{"type": "function", "function": vars(LOOK)}],
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "Go"},
                {
                    "role": "assistant",
                    "content": "Well.",
                    "tool_calls": [{"id": "x", "type": "function", "function": function}],
                },
                {"role": "tool", "tool_call_id": "x", "content": "No."},
                {"role": "user", "content": "A\n\nB"},
            ],
        },
        "responses": {
            "store": False,
            "instructions": "Be brief.",
            "tools": [{"type": "function", "strict": False, **vars(LOOK)}],
            "input": [
                {"role": "user", "content": "Go"},
                {"type": "message", "role": "assistant", "content": "Well."},
                {"type": "function_call", "call_id": "x", **function},
                {"type": "function_call_output", "call_id": "x", "output": "No."},
                {"role": "user", "content": "A"},
                {"role": "user", "content": "B"},
            ],
        },
        "messages": {
            "max_tokens": 8192,
            "cache_control": {"type": "ephemeral"},
            "system": "Be brief.",
            "tools": [{"name": "look", "description": "Looks.", "input_schema": LOOK.parameters}],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Go"}]},
                {
                    "role": "assistant",
                    "content": [
                        {"type": "text", "text": "Well."},
                        {"type": "tool_use", "id": "x", "name": "look", "input": {"n": 1}},
                    ],
                },
                {
                    "role": "user",
                    "content": [
                        {
                            "type": "tool_result",
                            "tool_use_id": "x",
                            "is_error": True,
                            "content": "No.",
                        },
                        {"type": "text", "text": "A"},
                        {"type": "text", "text": "B"},
                    ],
                },
            ],
        },
    }
    assert server.requests[0].body == {"model": "scripted", "stream": True, **expected[protocol]}


TEXT = st.text(st.sampled_from('a "\\\n\x00é😀\ud83d\ude00'), max_size=4)
IDS = st.sampled_from(["call_0", "functions.look:0", "x" * 41, "y" * 200, "é", "\ud83d", "a b"])
ARGUMENTS = st.one_of(
    st.dictionaries(TEXT, TEXT | st.floats(), max_size=2).map(json.dumps),
    st.just('{"n": 1e999}'),
)


@st.composite
def histories(draw):
    """Each history is whole at the listed lengths."""
    messages, lengths = [user(draw(TEXT))], [1]
    for _ in range(draw(st.integers(1, 4))):
        ids = draw(st.lists(IDS, max_size=3, unique=True))
        calls = [ToolCall(i, draw(TEXT), draw(ARGUMENTS)) for i in ids]
        foreign = Opaque("elsewhere", {"type": "thinking"})
        messages.append(assistant(foreign, draw(TEXT) + ("" if calls else "a"), *calls))
        messages += [result(i, draw(TEXT), outcome=draw(st.sampled_from(Outcome))) for i in ids]
        messages += map(user, draw(st.lists(TEXT, min_size=not calls, max_size=2)))
        lengths.append(len(messages))
    return messages, lengths


@settings(max_examples=60)
@given(histories())
async def test_any_history_is_accepted_and_the_cache_changes_nothing(server, model, protocol, case):
    messages, lengths = case
    for length in lengths:
        body = body_of(model, messages[:length])
        CHECKS[protocol](body, Issued())
        assert body == body_of(server.model(protocol), messages[:length])


@pytest.mark.parametrize(
    "history",
    [
        [user("Go"), assistant(ToolCall("x", "look", "{}")), user("On")],
        [user("Go"), assistant("Hi"), result("x")],
        [user("Go"), assistant("Hi")],
    ],
    ids=["no result", "no call", "ends on a reply"],
)
async def test_the_server_refuses_a_broken_history(model, protocol, history):
    with pytest.raises(Invalid):
        CHECKS[protocol](body_of(model, history), Issued())


async def test_the_server_refuses_thinking_that_was_changed_or_left_out(server, model, protocol):
    server.script([Think("Deep"), Call("look", id="x")])
    parts = only(ToolCall | Opaque, await ask(model))
    body = body_of(model, [user("Go"), assistant(*parts), result("x")])
    CHECKS[protocol](body, server._issued)
    changed = json.loads(json.dumps(body).replace("Deep", "Shallow"))
    left_out = json.loads(json.dumps(body))
    if protocol == "responses":
        del left_out["input"][1]
    else:
        left_out = body_of(model, [user("Go"), assistant(*only(ToolCall, parts)), result("x")])
    for broken in (changed, left_out):
        with pytest.raises(Invalid, match=r"reasoning|thinking"):
            CHECKS[protocol](broken, server._issued)


async def test_conversations_that_share_a_model_and_their_messages_stay_apart(
    server, model, protocol
):
    first, last = user("Go"), user("On")
    for middle in ("one", "two", "one"):
        history = [first, *round_of("x", middle), last]
        assert body_of(model, history) == body_of(server.model(protocol), history)
        assert body_of(model, [first]) == body_of(server.model(protocol), [first])


async def test_nothing_is_kept_of_a_conversation_that_is_gone(model):
    tracemalloc.start()
    try:
        history = [user("Go"), *round_of("x", "y" * 1_000_000), assistant("Hi"), user("On")]
        body_of(model, history)
        assert tracemalloc.get_traced_memory()[0] > 2_000_000
        del history
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


async def test_settings_reach_the_request(server, connect, protocol):
    server.script("Hi")
    options = {"temperature": 0, "tool_choice": "auto", "extra_body": {"top_k": 3}, "timeout": 9}
    options |= {"extra_headers": {"X-Team": "a"}, "extra_query": {"v": "1"}, "stream_options": None}
    await ask(connect(protocol, settings=options))
    (seen,) = server.requests
    assert (seen.body["temperature"], seen.body["top_k"], seen.headers["x-team"]) == (0, 3, "a")
    assert seen.path.endswith("?v=1")
    assert not seen.body.keys() & {"tool_choice", "stream_options", "timeout", "extra_body"}


async def test_prompt_caching_can_be_turned_off(server, connect):
    server.script("Hi")
    await ask(connect("messages", settings={"cache_control": None}))
    assert "cache_control" not in server.requests[0].body


POLICY = {"type": "text", "text": "A policy.", "cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("protocol", "field", "own", "expected"),
    [
        ("messages", "system", [POLICY], [POLICY, {"type": "text", "text": "Be kind."}]),
        ("messages", "system", "A policy.", "A policy.\n\nBe kind."),
        ("responses", "instructions", "A policy.", "A policy.\n\nBe kind."),
    ],
)
async def test_instructions_follow_those_in_settings(
    server, connect, protocol, field, own, expected
):
    server.script("Hi", "Hi")
    model = connect(protocol, settings={field: own})
    for _ in range(2):
        await ask(model, instructions="Be kind.")
        assert server.requests[-1].body[field] == expected


@pytest.mark.parametrize("bad", [{"stream": False}, {"extra_body": {"model": "x"}}, {"k": {1}}])
def test_bad_settings_are_refused_at_once(server, protocol, bad):
    with pytest.raises(ValueError, match="settings"):
        server.model(protocol, settings=bad)


@pytest.mark.parametrize(
    ("adapter", "sdk"),
    [
        (OpenAIChat, openai.AsyncOpenAI),
        (OpenAIResponses, openai.AsyncOpenAI),
        (AnthropicMessages, anthropic.AsyncAnthropic),
    ],
)
async def test_a_given_client_is_used_and_left_open(server, adapter, sdk):
    server.script("Hi")
    async with sdk(base_url=server.url, api_key=KEY, default_headers={"X-Team": "a"}) as client:
        model = adapter("scripted", client=client)
        await ask(model)
        await model.aclose()
        assert server.requests[0].headers["x-team"] == "a"
        assert not client.is_closed()
        with pytest.raises(ValueError, match="not both"):
            adapter("scripted", client=client, base_url=server.url, api_key=KEY)


async def test_a_client_that_routes_by_the_body_can_read_it(server):
    server.script("Hi")
    azure = openai.AsyncAzureOpenAI(azure_endpoint=server.url, api_key=KEY, api_version="1")
    async with azure:
        await ask(OpenAIChat("mine", client=azure))
    assert server.requests[0].path.startswith("/openai/deployments/mine/chat/completions")


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_model_outlives_its_event_loop(server, protocol):
    server.default = "Hi"
    model = server.model(protocol)
    for backend in ("asyncio", "asyncio", "trio"):
        assert only(TextDelta, anyio.run(ask, model, backend=backend)) == [TextDelta("Hi")]
    del model
    gc.collect()


async def test_the_key_goes_to_the_server_and_nowhere_else(server, model):
    server.script(Status(401, f"Incorrect API key: {KEY}"))
    with pytest.raises((openai.AuthenticationError, anthropic.AuthenticationError)) as caught:
        await ask(model)
    assert any(KEY in value for value in server.requests[0].headers.values())
    assert "Incorrect API key: [API key]" in str(caught.value)
    assert KEY not in f"{model!r} {caught.value!r} {caught.value.message}"


async def test_a_cloud_client_without_an_api_key_raises_its_own_error(server):
    vertex = anthropic.AsyncAnthropicVertex(
        region="x", project_id="p", access_token=KEY, base_url=server.url
    )
    async with vertex:
        with pytest.raises(anthropic.NotFoundError, match="streamRawPredict"):
            await ask(AnthropicMessages("scripted", client=vertex))


LOCAL = "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("url", "key", "environ", "expected"),
    [
        (LOCAL, None, {}, (LOCAL, "none")),
        (None, None, {"X_BASE_URL": LOCAL, "X_API_KEY": KEY + "\n"}, (LOCAL, KEY)),
        (LOCAL, "", {"X_API_KEY": KEY}, (LOCAL, "none")),
        (None, KEY, {"X_API_KEY": "other"}, (None, KEY)),
    ],
)
def test_the_choice_of_address_and_key(url, key, environ, expected):
    assert choose_endpoint(url, key, "X", environ) == expected


@pytest.mark.parametrize(
    ("url", "key", "message"),
    [
        (None, None, "Set X_API_KEY"),
        ("127.0.0.1:1", KEY, "base URL"),
        (f"http://me:{KEY}@127.0.0.1:port", KEY, "base URL"),
        (LOCAL, f"{KEY}\nmore", "HTTP cannot carry"),
    ],
)
def test_a_bad_address_or_key_is_refused_and_not_quoted(url, key, message):
    with pytest.raises(Refused, match=message) as caught:
        choose_endpoint(url, key, "X", {})
    assert KEY not in str(caught.value)
