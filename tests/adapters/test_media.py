"""Images and PDFs go in each protocol's form, and one that is refused does not end the run."""

import base64
import json

import anthropic
import openai
import pytest

from safepoint._failures import classify, on_content
from safepoint._messages import Media, Message, Opaque, Request, Text, TextDelta, ToolCall, Usage
from safepoint.adapters._providers import files
from tests.adapters.helpers import ask, assistant, only, result, user
from tests.support.provider_server import Drop, ErrorEvent, Status, Think

pytestmark = pytest.mark.anyio

ERRORS = (openai.APIError, anthropic.APIError)
A, B, C, D = (Media(name * 30, "image/png") for name in (b"a", b"b", b"c", b"d"))
PDF = Media(b"%PDF-1.7", "application/pdf")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_sdk_retries(server):
    server.default = "Done."
    token = on_content.set(lambda: None)
    yield
    on_content.reset(token)


def showing(*parts):
    return Message("user", [Text(p) if isinstance(p, str) else p for p in parts])


def batch(*media):
    """Two calls, of which the first gave files."""
    calls = assistant(ToolCall("x", "look", "{}"), ToolCall("y", "look", "{}"))
    return [calls, result("x", "Shot.", media=media), result("y")]


def sent(server):
    return [Media(data, kind) for kind, data in server.requests[-1].files]


def notes(server):
    return json.dumps(server.requests[-1].history).count("left out")


def refuse(server, words, *media):
    server.objection = lambda seen: any(one in sent(server) for one in media) and words


async def reply(model, history):
    items = only(Opaque | TextDelta, await ask(model, *history))
    history.append(assistant(*(i.text if isinstance(i, TextDelta) else i for i in items)))


async def test_files_go_in_order_with_and_without_text(server, model):
    await ask(
        model, user("Go"), showing(A), showing("This", PDF, " ", B, "or that?"), user("Well?")
    )
    assert sent(server) == [A, PDF, B]
    text = json.dumps(server.requests[-1].history)
    places = [
        text.index(word) for word in ("Go", "YWFh", "This", "JVBE", "YmJi", "or that", "Well")
    ]
    assert places == sorted(places) and "empty" not in text


async def test_a_results_files_go_with_it_or_after_its_batch(server, model, protocol):
    history = [user("Go"), *batch(A, PDF)]
    wordless = [assistant(ToolCall("z", "look", "{}")), result("z", "", media=(B,))]
    for more in ([], [user("And?")], wordless):
        history += more
        await ask(model, *history)
    assert sent(server) == [A, PDF, B]
    first = server.requests[0].history
    if protocol == "chat":
        assert [entry["role"] for entry in first[2:]] == ["tool", "tool", "user"]
        assert "look" in first[-1]["content"][0]["text"]
    else:
        holder = (
            first[-2]["output"] if protocol == "responses" else first[-1]["content"][0]["content"]
        )
        assert [len(holder), holder[0]["text"]] == [3, "Shot."]


async def test_a_file_is_encoded_once(server, model, monkeypatch):
    encoded = []
    monkeypatch.setattr(
        files, "b64encode", lambda data: encoded.append(data) or base64.b64encode(data)
    )
    history = [showing(A), *batch(B)]
    for _ in range(3):
        await reply(model, history)
        history.append(user("More"))
    assert encoded == [A.data, B.data]


async def test_a_server_without_vision_refuses_once(server, model):
    refuse(server, Status(500, "image input is not supported - hint: provide the mmproj"), A, B, C)
    await ask(model, showing(A, PDF), *batch(B))
    assert (sent(server), notes(server)) == ([PDF], 2)
    await ask(model, showing(C))
    assert (len(server.refusals), notes(server)) == (1, 1)


async def test_a_server_without_pdfs_still_gets_images(server, connect):
    model = connect("responses")
    refuse(server, "'input_file' is not supported by llamacpp at this moment", PDF)
    for _ in range(2):
        await ask(model, showing(A, PDF))
    assert (sent(server), len(server.refusals)) == ([A], 1)


async def test_a_server_that_takes_only_text_as_a_result_gets_its_files_after_it(server, connect):
    server.objection = lambda seen: (
        any(isinstance(item.get("output"), list) for item in seen.history)
        and "Output of tool call should be 'Input text'"
    )
    await ask(connect("responses"), user("Go"), *batch(A))
    assert (sent(server), server.requests[-1].history[-1]["role"]) == ([A], "user")


@pytest.mark.parametrize(
    "refusal",
    ["Could not process image", Status(413, "File too large"), ErrorEvent("No.", "invalid_image")],
    ids=["400", "413", "in the stream"],
)
async def test_one_bad_file_is_left_out_for_good_and_alone(server, connect, protocol, refusal):
    server.script([Think("Kept"), "One."])
    model, history = connect(protocol), [showing(A)]
    await reply(model, history)
    history += [user("More"), *batch(B, C, D)]
    refuse(server, refusal, C)
    await reply(model, history)
    assert (sent(server), notes(server), len(server.refusals)) == ([A, B, D], 1, 2)
    before = server.requests[-1].history
    # Only the mark on the reply can tell a new model object.
    await ask(connect(protocol), *history, user("More"))
    assert (server.requests[-1].history[: len(before)], len(server.refusals)) == (before, 2)
    assert protocol == "chat" or "Kept" in json.dumps(before)


async def test_a_file_that_was_left_out_goes_to_another_model_and_when_it_comes_again(
    server, connect
):
    model, history = connect("chat"), [showing(A)]
    refuse(server, "Invalid image.", A)
    await reply(model, history)
    refuse(server, "")
    await ask(connect("chat", "other"), *history, user("More"))
    assert (sent(server), notes(server)) == ([A], 0)
    await ask(model, *history, showing(A))
    assert (sent(server), notes(server)) == ([A], 1)


@pytest.mark.parametrize(
    ("bad", "words", "kept"),
    [
        ((B, C), "Invalid image.", [A]),
        ((A,), "Invalid image.", [B, C]),
        ((B,), "Request contains an invalid argument.", [A]),
        ((A,), "Request contains an invalid argument.", []),
    ],
)
async def test_more_is_left_out_until_the_server_agrees(server, connect, bad, words, kept):
    refuse(server, words, *bad)
    await ask(connect("chat"), showing(A), *batch(B, C))
    assert sent(server) == kept


@pytest.mark.parametrize("refusal", ["At most 2 image(s) may be provided", Status(413)])
async def test_of_too_many_files_the_oldest_go(server, model, refusal):
    large = [Media(one.data * 100, "image/png") for one in (A, B, C, D)]
    server.objection = lambda seen: len(seen.files) > 2 and refusal
    await ask(model, showing(large[0]), *batch(*large[1:]))
    assert (sent(server), len(server.refusals)) == (large[2:], 1)


@pytest.mark.parametrize(
    "refusal", [Status(413), Status(400, "prompt is too long"), Status(500), Status(429, "Images")]
)
async def test_no_file_is_left_out_for_too_much_text_or_an_outage(server, model, refusal):
    server.script(refusal)
    with pytest.raises(ERRORS) as raised:
        await ask(model, showing("Long. " * 100, A))
    assert len(server.requests) == 1 and any(classify(raised.value))


async def test_a_refusal_for_another_cause_is_raised_after_few_requests(server, connect):
    server.objection = lambda seen: "Bad top_k"
    with pytest.raises(ERRORS, match="top_k"):
        await ask(connect("chat"), showing(A), *batch(B, C, D))
    assert len(server.requests) == 3


async def test_a_bad_file_and_stale_thinking_are_both_repaired(server, connect):
    server.script([Think("Stale"), "One."])
    model, history = connect("messages"), [user("Go")]
    await reply(model, history)
    server.objection = lambda seen: (
        (B in sent(server) and "Could not process image")
        or ("Stale" in json.dumps(seen.history) and "Invalid `signature` in `thinking` block")
    )
    await ask(model, *history, showing(A, B))
    assert sent(server) == [A]


async def test_the_estimate_for_a_cut_stream_does_not_count_a_file_as_text(server, connect):
    server.script(["So", Drop()])
    items = []
    with pytest.raises(ERRORS):
        request = Request(None, (), [showing(Media(bytes(300_000), "image/png"))])
        async for item in connect("chat").stream(request):
            items.append(item)
    assert 1000 < only(Usage, items)[-1].input_tokens < 2000
