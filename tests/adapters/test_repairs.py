"""No history is refused on every resume, and the server's own tools go on where they stopped."""

import json
import re

import anthropic
import openai
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.provider_server import (
    Block,
    Call,
    Counts,
    Drop,
    ErrorEvent,
    Pause,
    Status,
    Think,
)

pytestmark = pytest.mark.anyio

SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
REFUSED = (openai.BadRequestError, anthropic.BadRequestError)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def make_agent():
    store = sp.MemoryStore()

    async def look() -> str:
        return "Seen."

    return lambda model, tools=(), **options: sp.Agent(
        model, tools=[look, *tools], store=store, **options
    )


async def extra() -> str:
    return "New."


def sent(server):
    return json.dumps(server.requests[-1].history)


def kinds(message):
    return [block["type"] for block in message["content"]]


class BoundThinking:
    """Holds each thinking block to the instructions, tools and messages that it was made under."""

    def __init__(self, server):
        self.prefixes = {}
        server.objection = self.objection

    def prefix(self, body, length):
        return body.get("system"), body.get("tools"), body["messages"][:length]

    def reply(self, thought, *steps):
        def answer(seen):
            self.prefixes[thought] = self.prefix(seen.body, len(seen.history))
            return [Think(thought), *steps]

        return answer

    def objection(self, seen):
        for position, message in enumerate(seen.history):
            for block in message["content"]:
                made_under = self.prefixes.get(block.get("thinking"))
                if made_under not in (None, self.prefix(seen.body, position)):
                    return "Invalid `signature` in `thinking` block."
        return None


@pytest.mark.parametrize("change", ["instructions", "tools"])
async def test_thinking_that_is_bound_to_an_old_prefix_costs_one_refusal(
    server, connect, make_agent, change
):
    bound = BoundThinking(server)
    server.script(
        bound.reply("Old", Block(SEARCH), Block(FOUND), Call("look")),
        bound.reply("Older", "One."),
        bound.reply("New", Call("look")),
        bound.reply("Newer", "Two."),
        "Three.",
    )
    first = await make_agent(connect("messages"), instructions="A").run("Go", run_id="r")
    tools, options = ([extra], {}) if change == "tools" else ([], {"instructions": "B"})
    agent = make_agent(connect("messages"), tools)
    assert (await agent.resume("r", "More", **options)).text == "Two."
    # A new model object, as in another process: only the journal can tell what to leave out.
    last = await make_agent(connect("messages"), tools).resume("r", "More")
    assert (last.text, len(server.refusals)) == ("Three.", 1)
    assert re.findall(r'"thinking": "(\w+)"', sent(server)) == ["New", "Newer"]
    assert FOUND["type"] in sent(server)
    assert last.messages[: len(first.messages)] == first.messages
    assert last.usage == sp.Usage(50, 25)


async def test_thinking_from_another_endpoint_is_left_out_in_mid_turn(
    server, connect, make_agent, protocol
):
    server.script([Think("Foreign"), Call("look")], [Think("Own"), Call("look")], "Done.")
    await make_agent(connect(protocol), stop_hooks=[sp.MaxCalls(1)]).run("Go", run_id="r")
    server.objection = lambda seen: "Foreign" in json.dumps(seen.history) and "It does not verify."
    assert (await make_agent(connect(protocol)).resume("r")).text == "Done."
    assert len(server.refusals) == 1 and "Own" in sent(server)


async def test_a_refusal_of_thinking_inside_the_stream_is_repaired_too(
    server, model, make_agent, protocol
):
    server.script(
        [Think("Foreign"), Call("look")], ErrorEvent("invalid_encrypted_content"), "Done."
    )

    def forget(seen):
        server._issued.required_before.clear()

    server.objection = lambda seen: len(server.requests) > 2 and forget(seen)
    assert (await make_agent(model).run("Go")).text == "Done."
    assert "Foreign" not in sent(server)


async def test_blocks_of_a_tool_that_the_server_no_longer_has_are_left_out(
    server, connect, make_agent
):
    server.script([Think(), Block(SEARCH), Block(FOUND), "Found."], "Done.", "Bye.")
    agent = make_agent(connect("messages"))
    await agent.run("Go", run_id="r")
    server.objection = lambda seen: "web_search" in json.dumps(seen.history) and "No such block."
    await agent.resume("r", "More")
    assert (await agent.resume("r", "More")).text == "Bye."
    assert (len(server.refusals), kinds(server.requests[-1].history[1])) == (2, ["text"])


@pytest.mark.parametrize(("words", "requests"), [("prompt is too long", 1), ("Bad top_k", 2)])
async def test_a_refusal_that_no_repair_helps_is_raised_and_changes_nothing(
    server, connect, make_agent, words, requests
):
    server.script([Think("Kept"), "One."], "Two.")
    agent = make_agent(connect("messages"))
    await agent.run("Go", run_id="r")
    server.objection = lambda seen: words if "Kept" in sent(server) else "No thinking came."
    with pytest.raises(REFUSED, match=words):
        await agent.resume("r", "More")
    assert len(server.refusals) == requests
    server.objection = lambda seen: None
    result = await agent.resume("r")
    assert (result.text, result.usage) == ("Two.", sp.Usage(20, 10))
    assert "Kept" in sent(server)


async def test_a_refusal_with_nothing_to_repair_is_not_sent_again(server, model, make_agent):
    server.script(Status(400, "Bad top_k"))
    with pytest.raises(REFUSED, match="top_k"):
        await make_agent(model).run("Go")
    assert len(server.requests) == 1


def replies(seen):
    return [message for message in seen.history if message["role"] == "assistant"]


def calls(seen):
    return [one for message in replies(seen) for one in message.get("tool_calls", ())]


def roles(seen):
    return " ".join(message["role"] for message in seen.history)


DEMANDS = {
    "Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9.": lambda seen: all(
        re.fullmatch("[a-zA-Z0-9]{9}", one["id"]) for one in calls(seen)
    ),
    "Unexpected role 'user' after role 'tool'": lambda seen: "tool user" not in roles(seen),
    "The `reasoning_content` in the thinking mode must be passed back": lambda seen: all(
        "reasoning_content" in message for message in replies(seen)
    ),
    "Function call is missing a thought_signature": lambda seen: all(
        "extra_content" in one for one in calls(seen)
    ),
    "Extra inputs are not permitted: stream_options": lambda seen: (
        "stream_options" not in seen.body
    ),
}


async def stop_after_a_call(make_agent):
    elsewhere = ScriptedModel([call("look")])
    await make_agent(elsewhere, stop_hooks=[sp.MaxCalls(1)]).run("Go", run_id="r")


@pytest.mark.parametrize("demands", [*([one] for one in DEMANDS), list(DEMANDS)])
async def test_each_demand_of_a_chat_server_is_learned_once(server, connect, make_agent, demands):
    await stop_after_a_call(make_agent)
    server.objection = lambda seen: next((d for d in demands if not DEMANDS[d](seen)), None)
    server.script(Call("look"), "Done.")
    model = connect("chat")
    assert (await make_agent(model).resume("r", "Be brief.", model=model)).text == "Done."
    assert server.refusals == demands


@pytest.mark.parametrize(
    ("name", "field"), [("gemini-3-pro", "extra_content"), ("deepseek-chat", "reasoning_content")]
)
@pytest.mark.parametrize("welcome", [True, False])
async def test_a_stand_in_that_a_name_suggests_is_sent_until_it_is_refused(
    server, connect, make_agent, name, field, welcome
):
    await stop_after_a_call(make_agent)
    if not welcome:
        server.objection = lambda seen: field in sent(server) and f"'{field}' is unsupported"
    server.script("Done.")
    model = connect("chat", name)
    await make_agent(model).resume("r", model=model)
    assert (field in sent(server), len(server.refusals)) == (welcome, not welcome)


async def test_the_reasoning_of_a_final_answer_goes_back_while_there_are_tools(
    server, connect, make_agent
):
    server.default = [Think("Kept"), "Done."]
    for agent, goes_back in (make_agent(connect("chat")), True), (sp.Agent(connect("chat")), False):
        await agent.run("Go", run_id="r")
        await agent.resume("r", "More")
        assert ("Kept" in sent(server)) == goes_back


async def test_caching_gives_way_to_a_server_without_it_unless_it_was_asked_for(
    server, connect, make_agent
):
    server.objection = lambda seen: "cache_control" in seen.body and "cache_control: not permitted"
    server.script(Call("look"), "Done.")
    assert (await make_agent(connect("messages")).run("Go")).text == "Done."
    assert len(server.refusals) == 1
    asked = connect("messages", settings={"cache_control": {"type": "ephemeral"}})
    with pytest.raises(REFUSED, match="cache_control"):
        await make_agent(asked).run("Go")


@pytest.mark.parametrize("prompt", [None, "Be brief."])
async def test_an_open_server_tool_goes_back_unless_a_user_speaks_first(
    server, connect, make_agent, prompt
):
    model = connect("messages")
    server.script([Block(SEARCH), Call("look")], [Status(400, "prompt is too long")])
    with pytest.raises(REFUSED):
        await make_agent(model).run("Go", run_id="r")
    server.script("Done." if prompt else [Block(FOUND), "Done."], "Bye.")
    await make_agent(model).resume("r", prompt)
    await make_agent(model).resume("r", "More")
    assert ("web_search" in sent(server)) == (prompt is None)


async def test_a_cut_reply_keeps_its_finished_searches_and_not_its_open_one(
    server, connect, make_agent
):
    steps = [Think(), Block(SEARCH), Block(FOUND), Think(), "So", Block(SEARCH | {"id": "t"})]
    server.script([*steps, Drop()], "Done.")
    agent = make_agent(connect("messages"))
    with pytest.raises(anthropic.APIConnectionError):
        await agent.run("Go", run_id="r")
    await agent.resume("r")
    expected = ["thinking", SEARCH["type"], FOUND["type"], "thinking", "text"]
    assert kinds(server.requests[-1].history[1]) == expected


async def test_what_a_model_thought_before_it_declined_is_not_sent_back(
    server, connect, make_agent
):
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    server.script([Think(), "So", Block(SEARCH), Block(fallback), Think(), "Done."], "Bye.")
    agent = make_agent(connect("messages"))
    await agent.run("Go", run_id="r")
    await agent.resume("r", "More")
    assert kinds(server.requests[-1].history[1]) == ["text", "fallback", "thinking", "text"]


@pytest.mark.parametrize("reason", ["pause_turn", "compaction"])
async def test_a_paused_turn_goes_on_as_one_reply(server, connect, make_agent, reason):
    server.script(
        [Think(), "Let me ", "see.", Block(SEARCH), Pause(reason), Counts(100, 10)],
        [Block(FOUND), " Found.", Counts(200, 20, read=100)],
        "Bye.",
    )
    agent = make_agent(connect("messages"))
    result = await agent.run("Go", run_id="r")
    assert (result.text, len(result.messages)) == ("Let me see. Found.", 2)
    assert result.usage == sp.Usage(300, 30, cache_read_tokens=100)
    await agent.resume("r", "More")
    paused, whole = (seen.history[1]["content"] for seen in server.requests[1:])
    assert whole == [*paused, FOUND, {"type": "text", "text": " Found."}]
    assert [block["type"] for block in paused] == ["thinking", "text", SEARCH["type"]]


async def test_a_turn_that_pauses_for_ever_ends_with_its_usage_and_its_text(
    server, connect, make_agent
):
    server.default = ["On.", Pause()]
    agent = make_agent(connect("messages"))
    with pytest.raises(sp.ModelError, match="paused"):
        await agent.run("Go", run_id="r")
    result = await agent.runs.result("r")
    assert (len(server.requests), result.messages[-1].text) == (21, "On." * 21)
    assert (result.usage.input_tokens, result.usage.output_tokens) == (210, 105)
