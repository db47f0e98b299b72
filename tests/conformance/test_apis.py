"""Each wire protocol reads into the same history. test_safepoint.py tries the official SDKs."""

import json

import pytest

from safepoint._conformance.apis import CODECS
from safepoint._conformance.apis.common import NotStored, Reply, ToolCall, forbids_several_calls
from safepoint._conformance.cases import Place
from safepoint._conformance.checks import judge
from safepoint._conformance.log import Asked
from safepoint._conformance.protocol import Api

CALL = ToolCall("c1", "charge", '{"mark": "1a"}', "charge", "1a")
REPLY = Reply(1, "[text-1.1]", " [end-1]", (CALL,))
PROMPT = {"role": "user", "content": "[prompt-1]"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "[result-1a]"}
RESULT = {
    "type": "tool_result",
    "tool_use_id": "c1",
    "content": [{"type": "text", "text": "[result-1a]"}],
}
WHOLE_ROUND = "[prompt-1], calls 1a, result 1a"


def next_request(api, answer, results):
    match api:
        case Api.CHAT:
            result = {"role": "tool", "tool_call_id": "c1", "content": "[result-1a]"}
            return {"messages": [PROMPT, answer["choices"][0]["message"], *[result] * results]}
        case Api.RESPONSES:
            return {"input": [PROMPT, *answer["output"], *[OUTPUT] * results]}
    return {"messages": [PROMPT, answer, *[{"role": "user", "content": [RESULT]}] * results]}


def flaws(history):
    return [f.message for f in judge([Asked("A", 1, history, None)]) if f.check.startswith("H1.v")]


@pytest.mark.parametrize("api", Api)
def test_a_reply_that_is_sent_back_is_read_whole_and_needs_one_result(api):
    codec = CODECS[api]()
    codec.read({"messages": [PROMPT], "input": "[prompt-1]"}, 1)
    none, one, two = (
        codec.read(next_request(api, codec.whole(REPLY), n), 2).history for n in range(3)
    )
    assert (str(one), one.words) == (WHOLE_ROUND, {"[text-1]", "[end-1]", "[result-1a]"})
    assert [flaws(history) for history in (none, one, two)] == [
        ["call 1a has no result"],
        [],
        ["a result answers no open call"],
    ]


@pytest.mark.parametrize("api", Api)
def test_a_stream_is_held_before_its_text_and_its_arguments_are_whole(api):
    pieces = list(CODECS[api]().stream(REPLY))

    def sent_before(place):
        return b"".join(p for p in pieces[: pieces.index(place)] if isinstance(p, bytes)).decode()

    assert REPLY.opening in sent_before(Place.IN_TEXT)
    assert REPLY.rest not in sent_before(Place.IN_TEXT)
    assert json.dumps('{"mark": "1') in sent_before(Place.IN_ARGUMENTS)
    assert '1a\\"' not in sent_before(Place.IN_ARGUMENTS)


def test_anthropic_takes_no_text_before_a_result():
    codec = CODECS[Api.MESSAGES]()
    late = {"role": "user", "content": [{"type": "text", "text": "Hi."}, RESULT]}
    assert flaws(codec.read({"messages": [PROMPT, codec.whole(REPLY), late]}, 2).history)


def test_anthropic_asks_for_one_call_a_reply_in_its_tool_choice():
    choices = ["auto", {"type": "auto"}, {"type": "auto", "disable_parallel_tool_use": True}]
    assert [forbids_several_calls({"tool_choice": c}) for c in choices] == [False, False, True]


def test_responses_remembers_only_what_was_finished():
    codec = CODECS[Api.RESPONSES]()
    codec.read({"input": "[prompt-1]"}, 1)
    chained = {"previous_response_id": "resp_1", "input": [OUTPUT]}
    references = [{"type": "item_reference", "id": id} for id in ("msg_1", "fc_c1")]
    referring = {"input": [PROMPT, *references, OUTPUT]}
    for body in chained, referring:
        with pytest.raises(NotStored):
            codec.read(body, 2)
    codec.whole(REPLY)
    assert {str(codec.read(body, 2).history) for body in (chained, referring)} == {WHOLE_ROUND}
