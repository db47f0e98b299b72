"""A shortened view, and a history that another model made, are accepted by every protocol."""

import json
import re

import pytest

from safepoint._messages import Media, Message, Opaque, Text, ToolCall
from tests.adapters.helpers import ask, assistant, only, result, user
from tests.support.provider_server import PROTOCOLS, Block, Call, Pause, Think

pytestmark = pytest.mark.anyio

NOTE = Message("user", [Text("Some messages are left out.")], synthetic=True)
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def thoughtful_round(server, model, history, **options):
    server.script([Think(), Call("look")])
    reply = assistant(*only(ToolCall | Opaque, await ask(model, *history)))
    return [reply, result(reply.tool_calls[0].id, **options)]


def bare(*messages):
    return [Message(m.role, [p for p in m.content if not isinstance(p, Opaque)]) for m in messages]


async def test_a_view_that_lost_its_thinking_in_a_tool_loop(server, connect, model, protocol):
    go = user("Go")
    first, second, third = [await thoughtful_round(server, model, [go]) for _ in range(3)]
    server.default = "Done."
    for reply, _ in (second, third):  # the server forgives thinking that is gone altogether
        for key in [k for k in server._issued.required_before if reply.tool_calls[0].id in k]:
            del server._issued.required_before[key]
    only_thought = assistant(*only(Opaque, second[0].content)[:1])
    await ask(model, go, NOTE, *bare(*third))
    await ask(
        model, go, *first, NOTE, user("On"), *bare(*second, only_thought), NOTE, *bare(*third)
    )
    for other in {*PROTOCOLS} - {protocol}:
        await ask(connect(other), go, *first, NOTE, *second)
        assert "Let me think" not in json.dumps(server.requests[-1].body)


async def test_a_view_suits_a_strict_chat_server(server, connect):
    def objection(seen):
        calls = [call for entry in seen.history for call in entry.get("tool_calls", ())]
        if not all(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]) for call in calls):
            return "Tool call id was x but must have a length of 9."
        if "tool user" in " ".join(entry["role"] for entry in seen.history):
            return "Unexpected role 'user' after role 'tool'"
        return not all("extra_content" in call for call in calls) and "No thought_signature"

    go, image = user("Go"), Media(b"png", "image/png")
    first = await thoughtful_round(server, connect("messages"), [go])
    second = await thoughtful_round(server, connect("responses"), [go], media=(image,))
    server.objection, server.default = objection, "Done."
    await ask(connect("chat"), go, *first, assistant(), NOTE, user("On"), *second)
    assert (len(server.refusals), len(server.requests[-1].files)) == (3, 1)


async def test_thinking_is_off_for_a_turn_that_must_begin_with_it_and_does_not(server, connect):
    def objection(seen):
        in_a_loop = "tool_result" in json.dumps(seen.history[-2:]) and "thinking" in seen.body
        return in_a_loop and (
            "Expected `thinking` or `redacted_thinking`, but found `tool_use`. When `thinking` is "
            "enabled, a final `assistant` message must start with a thinking block"
        )

    model, go = connect("messages", settings=THINKING), user("Go")
    earlier = [go, *await thoughtful_round(server, model, [go]), assistant("One."), NOTE]
    history = [*earlier, assistant(ToolCall("x", "look", "{}")), result("x")]
    server.objection = objection
    server.script(["So", Pause()], "Two.", "Three.")
    await ask(model, *history)
    assert len(server.refusals) == 1 and "Let me think" in json.dumps(server.requests[-1].history)
    await ask(model, *history, assistant("Two."), user("More"))
    assert server.requests[-1].body["thinking"] == THINKING["thinking"]


async def test_a_search_whose_result_the_view_dropped(server, connect):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    server.script([Block(search), Call("look", id="x")], "Done.")
    model, go = connect("messages"), user("Go")
    reply = assistant(*only(ToolCall | Opaque, await ask(model, go)))
    await ask(model, go, reply, result("x"), assistant("Found."), NOTE)
    assert "web_search" not in json.dumps(server.requests[-1].history)


async def test_two_replies_in_a_row(server, model):
    server.script("Done.")
    reply = assistant("Two.", ToolCall("x", "look", "{}"))
    await ask(model, user("Go"), assistant("One."), reply, result("x"))
    assert re.search(r"One\..*Two\.", json.dumps(server.requests[-1].history))
