"""One call on the wire is one call, however its fragments are repeated, restarted or mixed."""

import asyncio
import json
import os
from dataclasses import replace

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safepoint._errors import ModelError
from safepoint._messages import Finish, Opaque, TextDelta, ToolCall
from safepoint.adapters.anthropic import AnthropicMessages
from safepoint.adapters.openai import OpenAIChat, OpenAIResponses
from tests.adapters.helpers import answer, chat, fragment, only, raw
from tests.adapters.senders import (
    Chat,
    Messages,
    Responses,
    Wire,
    calls,
    interleaved,
    pieces_of,
    sender,
    with_copies,
)
from tests.support.provider_server import KEY

pytestmark = pytest.mark.rule("H7")

PAY = Wire(0, "x", "pay", ('{"order"', ": 7}"))
SENDERS = {"chat": Chat(), "messages": Messages(), "responses": Responses()}


@pytest.fixture
def read(protocol):
    """Gives the items of a stream. It goes through the SDK, but through no socket."""
    bodies = []

    def respond(request):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, content=bodies.pop(), headers=headers)

    sdk, adapter = {
        "chat": (openai.AsyncOpenAI, OpenAIChat),
        "responses": (openai.AsyncOpenAI, OpenAIResponses),
        "messages": (anthropic.AsyncAnthropic, AnthropicMessages),
    }[protocol]
    http_client = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    client = sdk(base_url="http://127.0.0.1:1", api_key=KEY, http_client=http_client)
    model = adapter("scripted", client=client)

    def read(events):
        bodies.append(events if isinstance(events, bytes) else raw(*events))
        return runner.run(answer(model))

    with asyncio.Runner() as runner:
        yield read
        runner.run(client.close())


EXAMPLES = 200 if os.environ.get("SAFEPOINT_SOAK") else 70


def seeded(check):
    """Makes a property test of a check: a short one, and a long one that is marked slow."""

    @pytest.mark.parametrize("examples", [15, pytest.param(EXAMPLES, marks=pytest.mark.slow)])
    def test(read, protocol, examples):
        @settings(max_examples=examples)
        @given(st.data())
        def holds(data):
            check(read, protocol, data)

        holds()

    return test


def runnable(items):
    """The calls that a run would make: it refuses those whose arguments are no JSON object."""
    found = []
    for call in only(ToolCall, items):
        try:
            value = json.loads(call.arguments.strip() or "{}")
        except ValueError:
            continue
        if isinstance(value, dict):
            found.append((call.name, value))
    return found


def by_serial(found):
    return sorted(found, key=lambda call: call[1].get("n", -1))


def assert_none_twice_or_in_part(found, wires):
    left = [wire.call for wire in wires]
    for call in found:
        assert call in left
        left.remove(call)


def could_be_nested(sendings):
    """Whether a new start stands where a value could, so that it may be a part of the first."""
    return not sendings[0].finished and sendings[0].text.rstrip().endswith((":", "[", ","))


@seeded
def test_calls_that_are_sent_once_all_run_however_alike_and_mixed(read, protocol, data):
    wires, server = data.draw(calls(alike=True)), data.draw(sender(protocol))
    events = data.draw(interleaved(map(server.send, wires)))
    found = runnable(read(server.message("m", events + server.end(wires))))
    assert_none_twice_or_in_part(found, wires)
    assert len(found) == len(wires)


@seeded
def test_a_call_that_is_sent_again_or_restarted_runs_once(read, protocol, data):
    wires, server = data.draw(calls()), data.draw(sender(protocol))
    sendings = [data.draw(with_copies(wire)) for wire in wires]
    if data.draw(st.booleans(), "under new ids"):
        sendings = [[replace(s, id=f"{s.id}-{n}") for n, s in enumerate(c)] for c in sendings]
    per_call = [[event for s in copies for event in server.send(s)] for copies in sendings]
    events = data.draw(interleaved(per_call)) + server.end([copies[-1] for copies in sendings])
    found = runnable(read(server.message("m", events)))
    assert_none_twice_or_in_part(found, wires)
    for wire, copies in zip(wires, sendings, strict=True):
        assert wire.call in found or could_be_nested(copies)


@seeded
def test_a_message_that_is_sent_again_or_restarted_runs_each_call_once(read, protocol, data):
    wires, server = data.draw(calls()), data.draw(sender(protocol))
    second_id = data.draw(st.sampled_from(["m", "other"]))
    again = wires if second_id == "m" else [replace(wire, id=f"{wire.id}'") for wire in wires]
    first, second = (
        server.message(name, [*data.draw(interleaved(map(server.send, sent))), *server.end(sent)])
        for name, sent in (("m", wires), (second_id, again))
    )
    reached = data.draw(st.integers(1, len(first)))
    found = runnable(read(first[:reached] + second))
    assert_none_twice_or_in_part(found, wires)
    # A chat stream has no event for a start, so under one id it has the doubt of a restarted call.
    assert len(found) == len(wires) or (protocol, second_id) == ("chat", "m")


@seeded
def test_the_token_limit_anywhere_runs_no_call_in_part(read, protocol, data):
    wires, server = data.draw(calls()), data.draw(sender(protocol))
    *whole, last = wires
    sendings = data.draw(with_copies(last))
    cut = data.draw(st.integers(0, len(sendings) - 1))
    pieces = sendings[cut].pieces[: data.draw(st.integers(0, len(sendings[cut].pieces)))]
    sent = [*whole, *sendings[:cut], replace(last, pieces=pieces, finished=False)]
    events = [event for wire in sent for event in server.send(wire)]
    events += server.end([*whole, sent[-1]], limited=True)
    found = runnable(read(server.message("m", events)))
    assert_none_twice_or_in_part(found, wires)
    assert found[: len(whole)] == [wire.call for wire in whole]


@pytest.mark.parametrize("protocol", ["chat"])
@seeded
def test_chat_servers_that_number_and_name_their_calls_badly(read, protocol, data):
    wires, server = data.draw(calls()), data.draw(sender("chat"))
    index = data.draw(st.sampled_from(["right", 0, None]))
    ids = data.draw(st.sampled_from(["right", "none", "one", "new each time"]))
    repeats = data.draw(st.booleans())
    sent = [s for wire in wires for s in (data.draw(with_copies(wire)) if repeats else [wire])]
    events = [event for wire in sent for event in server.send(wire)]
    for number, event in enumerate(events):
        (entry,) = event["choices"][0]["delta"]["tool_calls"]
        entry["index"] = entry["index"] if index == "right" else index
        if "id" in entry and ids != "right":
            entry["id"] = {"none": "", "one": "c"}.get(ids, f"c{number}")
    found = runnable(read(events + server.end(wires)))
    assert_none_twice_or_in_part(found, wires)
    if not repeats and (ids, index) not in (("one", 0), ("one", None)):
        assert by_serial(found) == [wire.call for wire in wires]


@pytest.mark.parametrize("protocol", ["chat"])
@seeded
def test_chat_fragments_that_each_hold_all_so_far(read, protocol, data):
    wire = data.draw(calls())[0]
    pieces = data.draw(pieces_of(wire.text))
    sendings = [replace(wire, pieces=("".join(pieces[:n]),), finished=False) for n in range(1, 6)]
    events = [event for sending in sendings for event in Chat().send(sending)]
    assert runnable(read(events + Chat().end([wire]))) == [wire.call]


ONE, TWO = '{"k": 1}', '{"k": 2}'


@pytest.mark.parametrize("protocol", ["chat"])
@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        pytest.param(
            [(0, "x", "a", ONE), (0, "y", "a", TWO)],
            [("x", "a", ONE), ("y", "a", TWO)],
            id="index 0",
        ),
        pytest.param(
            [(0, "x", "a", ""), (0, "y", "a", "")], [("x", "a", "")], id="equal, under index 0"
        ),
        pytest.param(
            [(None, None, "a", ONE), (None, None, "a", '{"k": '), (None, None, None, "2}")],
            [("", "a", ONE), ("", "a", TWO)],
            id="no index and no id",
        ),
        pytest.param(
            [(0, "x", "a", "{}"), (0, "x", "b", "{}")],
            [("x", "a", "{}"), ("x", "b", "{}")],
            id="one index and one id",
        ),
        pytest.param(
            [(0, "x", "a", '{"k":'), (0, "x", "a", "{}"), (0, "x", "a", "}")],
            [("x", "a", '{"k":{}}')],
            id="id and name in every fragment",
        ),
        pytest.param(
            [(0, "x", "a", "{"), (0, "y", None, "}")], [("x", "a", "{}")], id="an id a fragment"
        ),
        pytest.param(
            [(0, "x", "a", ""), (1, "x", None, "{"), (2, "x", None, ONE[1:])],
            [("x", "a", ONE)],
            id="an index a fragment",
        ),
        pytest.param(
            [(0, "x", "a", "{"), (1, "y", "b", "["), (0, None, None, "}"), (1, None, None, "]")],
            [("x", "a", "{}"), ("y", "b", "[]")],
            id="interleaved",
        ),
        pytest.param(
            [(0, "x", "get_", ""), (0, None, "time", "{}")],
            [("x", "get_time", "{}")],
            id="a name in pieces",
        ),
        pytest.param([(0, "x", "a", {"k": 1})], [("x", "a", ONE)], id="an object"),
        pytest.param(
            [(0, "x", "a", ONE), (1, "x", "a", ONE)], [("x", "a", ONE)], id="again, at a new index"
        ),
        pytest.param(
            [(0, "x", "a", '{"k": [1, true]}'), (0, "y", "a", '{"k": ["1", "true"]}')],
            [("x", "a", '{"k": [1, true]}')],
            id="again, with its scalars as text",
        ),
        pytest.param(
            [(0, "x", "a", ONE), (1, None, "a", ONE)],
            [("x", "a", ONE)],
            id="again, at a new index and without its id",
        ),
        pytest.param(
            [(0, "x", "a", ONE), (1, None, "a", TWO)],
            [("x", "a", ONE), ("", "a", TWO)],
            id="an id for the first call only",
        ),
        pytest.param(
            [(0, None, "a", ONE), (1, None, "a", ONE)],
            [("", "a", ONE), ("", "a", ONE)],
            id="equal calls from a server that gives no ids",
        ),
        pytest.param(
            [(0, "x", "a", ONE), (0, "x", "a", TWO)],
            [("x", "a", ONE + TWO)],
            id="two readings of one call",
        ),
        pytest.param(
            [(0, "x", "a", '{"k": '), (0, "x", "a", ONE)],
            [("x", "a", '{"k": ' + ONE)],
            id="a new start or a nested object",
        ),
        pytest.param(
            [(0, "x", "a", ""), (1, None, None, ONE)],
            [("x", "a", "{"), ("", "", ONE)],
            id="arguments gone astray",
        ),
    ],
)
def test_chat_calls_from_careless_servers(read, fragments, expected):
    items = read(chat(*(fragment(*f) for f in fragments), reason="stop"))
    assert items == [*(ToolCall(*call) for call in expected), Finish("tool_calls")]


@pytest.mark.parametrize("protocol", ["chat"])
def test_equal_calls_in_one_chunk_are_two_though_the_chunk_comes_twice(read):
    entries = [fragment(0, call_id, "roll", "{}")["tool_calls"][0] for call_id in "xy"]
    assert runnable(read(chat(*[{"tool_calls": entries}] * 2))) == [("roll", {})] * 2


@pytest.mark.parametrize("protocol", ["chat"])
@pytest.mark.parametrize(
    ("delta", "reason"),
    [({}, "tool_calls"), ({"function_call": {"name": "a", "arguments": ONE}}, "function_call")],
)
def test_a_reply_whose_calls_never_came_is_no_empty_answer(read, delta, reason):
    with pytest.raises(ModelError, match="held none"):
        read(chat(delta, reason=reason))


@pytest.mark.parametrize(
    ("part", "whole"),
    [
        ({"to": {"a": 1}, "k": 1}, {"to": {"a": 1, "b": 2}, "k": 1}),
        ({"to": [1]}, {"to": [1, 2]}),
        ({"to": "an"}, {"to": "anna"}),
        ({"amount": 5}, {"amount": 50}),
    ],
)
def test_a_call_whose_arguments_grew_runs_on_the_whole_of_them(read, protocol, part, whole):
    server = SENDERS[protocol]
    first, second = (Wire(n, "x", "pay", (json.dumps(a),)) for n, a in enumerate([part, whole]))
    events = [*server.send(first), *server.send(second), *server.end([])]
    assert runnable(read(events)) == [("pay", whole)]


@pytest.mark.parametrize("protocol", ["chat"])
@pytest.mark.parametrize(("ids", "amounts"), [((None, None), [50]), ("xy", [5, 50])])
def test_only_its_own_id_tells_a_call_from_the_start_of_the_next(read, ids, amounts):
    fragments = [fragment(0, ids[0], "pay", '{"k": 5}'), fragment(0, ids[1], "pay", '{"k": 50}')]
    assert runnable(read(chat(*fragments))) == [("pay", {"k": amount}) for amount in amounts]


@pytest.mark.parametrize("protocol", ["messages"])
@pytest.mark.parametrize(("reason", "expected"), [(None, []), ("tool_use", [("pay", {})])])
def test_a_block_without_arguments_or_a_stop_needs_a_reason_to_run(read, reason, expected):
    events = list(Messages().send(replace(PAY, pieces=(), finished=False)))
    events += [{"type": "message_delta", "delta": {"stop_reason": reason}}]
    items = read([*events, {"type": "message_stop"}])
    assert (len(only(ToolCall, items)), runnable(items)) == (1, expected)


@pytest.mark.parametrize("protocol", ["responses"])
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("announced", "deltas", "expected"),
    [
        (PAY.text, (), [PAY.call]),
        ("", PAY.pieces, [PAY.call]),
        ("", PAY.pieces[:1], []),
        ("", (), []),
    ],
)
def test_responses_calls_that_are_never_done(read, listed, announced, deltas, expected):
    event = Responses().event
    item = {"type": "function_call", "call_id": "x", "name": "pay", "status": "in_progress"}
    events = [event("output_item.added", 0, item=item | {"arguments": announced})]
    events += [event("function_call_arguments.delta", 0, delta=delta) for delta in deltas]
    response = {"status": "completed", "output": [item] if listed else []}
    items = read([*events, {"type": "response.completed", "response": response}])
    assert (len(only(ToolCall, items)), runnable(items)) == (1, expected)


def test_a_second_message_replaces_the_calls_of_the_first(read, protocol):
    server, other = SENDERS[protocol], Wire(0, "y", "pay", ('{"order": "7"}',))
    events = server.message("m", server.send(PAY))
    events += server.message("other", [*server.send(other), *server.end([other])])
    assert runnable(read(events)) == [other.call]


def test_a_call_that_a_second_message_cut_before_its_arguments_does_not_run(read, protocol):
    server = SENDERS[protocol]
    events = server.message("m", server.send(replace(PAY, pieces=(), finished=False)))
    assert (
        runnable(read(events + server.message("other", server.text("No.") + server.end([])))) == []
    )


@pytest.mark.parametrize("protocol", ["messages", "responses"])
@pytest.mark.parametrize("second_id", ["m", "other"])
def test_a_message_that_starts_over_after_text_is_an_error(read, protocol, second_id):
    server = SENDERS[protocol]
    events = server.message("m", server.text("The ans"))
    events += server.message(second_id, server.text("The answer.") + server.end([]))
    with pytest.raises(ModelError, match="a second time"):
        read(events)


@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_a_copy_of_a_finished_message_adds_nothing(read, protocol):
    server = SENDERS[protocol]
    events = server.message("m", [*server.text("Hi"), *server.send(PAY), *server.end([PAY])])
    assert read(events * 2) == read(events)


@pytest.mark.parametrize("protocol", ["messages"])
@pytest.mark.parametrize("pieces", [(), PAY.pieces])
def test_a_block_that_is_called_incomplete_does_not_run(read, pieces):
    events = list(Messages().send(replace(PAY, pieces=pieces)))
    events[-1]["incomplete"] = True
    items = read(events + Messages().end([]))
    assert (len(only(ToolCall, items)), runnable(items)) == (1, [])


@pytest.mark.parametrize("protocol", ["messages"])
def test_the_calls_of_a_model_that_declined_give_way_to_its_fallback(read):
    server, again = Messages(), replace(PAY, index=2, id="y")
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    start = {"type": "content_block_start", "index": 1, "content_block": fallback}
    events = [*server.send(PAY), start, {"type": "content_block_stop", "index": 1}]
    assert read([*events, *server.send(again), *server.end([])]) == [
        Opaque("anthropic", fallback),
        ToolCall("y", "pay", PAY.text),
        Finish("tool_calls"),
    ]


@pytest.mark.parametrize("protocol", ["responses"])
def test_responses_calls_that_the_final_event_lists_in_its_own_way(read):
    server, ship = Responses(), Wire(1, "y", "pay", ('{"order": 8}',))
    both, expected = [*server.send(PAY), *server.send(ship)], [PAY.call, ship.call]
    renamed = [replace(ship, id="p"), replace(PAY, id="q")]
    assert runnable(read(both + server.end(renamed) * 2)) == expected
    only_second = [*server.send(ship), *server.end([PAY, ship])]
    assert runnable(read(only_second)) == expected[::-1]


@pytest.mark.parametrize("protocol", ["responses"])
def test_responses_arguments_that_came_in_the_deltas_alone(read):
    *events, done = Responses().send(PAY)
    done["item"]["arguments"] = ""
    end = Responses().end([replace(PAY, pieces=())])
    assert runnable(read([*events, done, *end])) == [PAY.call]


@pytest.mark.parametrize("protocol", ["responses"])
def test_responses_items_that_are_mixed_and_done_twice_come_once(read):
    event = Responses().event
    reasoning = {"type": "reasoning", "id": "r", "encrypted_content": "e"}
    deltas = [event("output_text.delta", index, delta=word) for index, word in enumerate("AB")]
    done = [
        event("output_item.done", index, item={"type": "message", "content": [{"text": word}]})
        for index, word in enumerate("AB")
    ] + [event("output_item.done", 2, item=reasoning)]
    assert read(deltas + done * 2 + Responses().end([])) == [
        TextDelta("A"),
        TextDelta("B"),
        Opaque("openai-responses", reasoning),
        Finish("stop"),
    ]
