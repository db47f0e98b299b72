"""What an error means for another attempt: as the SDKs raise it, and as a user's model does."""

import socket
import ssl
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import httpx
import httpx2
import pytest

import safepoint as sp
from safepoint._errors import recurring_error
from safepoint._failures import Failure, classify
from tests.adapters.helpers import ask, assistant, raw, user
from tests.support.provider_server import Drop, ErrorEvent, Status, Think

pytestmark = pytest.mark.anyio

PASSES, RECURS, TOO_LONG = Failure(may_pass=True), Failure(), Failure(too_long=True)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def own(status, text="", headers=None):
    error = Exception(text)
    error.status_code, error.response = status, SimpleNamespace(headers=headers or {})
    return error


def caused(error, cause):
    error.__cause__ = cause
    return error


async def failure_of(model, *messages):
    try:
        await ask(model, *messages)
    except Exception as error:
        return classify(error)
    pytest.fail("The call did not fail.")


async def test_the_errors_of_each_sdk(server, model, protocol):
    model._client().max_retries = 0
    window = "Your input exceeds the context window of this model."
    cases = [
        (Status(429, headers={"Retry-After": "7"}), Failure(True, False, 7)),
        (Status(529, headers={}), PASSES),
        (Status(503, headers={"X-Should-Retry": "false"}), RECURS),
        (Status(429, kind="insufficient_quota"), RECURS),
        (Status(401), RECURS),
        (Status(413), TOO_LONG),
        (Status(400, "No.", kind="context_length_exceeded"), TOO_LONG),
        (["So", Drop()], PASSES),
        (["So", Drop(clean=True)], PASSES),
        (["So", ErrorEvent()], PASSES),
        (ErrorEvent("Try again in 250ms.", "rate_limit_exceeded"), Failure(True, False, 0.25)),
        (ErrorEvent("No.", "invalid_request_error"), RECURS),
        (ErrorEvent("No.", "insufficient_quota"), RECURS),
        (ErrorEvent("No.", 402), RECURS),
        (ErrorEvent("No.", 502), PASSES),
        (ErrorEvent("No.", "context_length_exceeded"), TOO_LONG),
        (ErrorEvent(window, "invalid_request_error"), TOO_LONG),
    ]
    for reply, expected in cases:
        server.script(reply)
        assert await failure_of(model) == expected, reply


@pytest.mark.parametrize(
    ("code", "expected"),
    [("server_error", PASSES), ("invalid_prompt", RECURS), ("context_length_exceeded", TOO_LONG)],
)
async def test_a_response_that_failed(server, connect, code, expected):
    response = {"status": "failed", "error": {"code": code, "message": "No."}}
    server.script(raw({"type": "response.failed", "response": response}))
    assert await failure_of(connect("responses")) == expected


async def test_a_window_that_has_no_room_for_a_first_word(server, connect):
    ending = {"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}}
    server.script(raw({"type": "message_start", "message": {}}, ending, {"type": "message_stop"}))
    assert await failure_of(connect("messages")) == TOO_LONG


SIZE_REFUSALS = [
    (400, "This model's maximum context length is 8192 tokens. However, your messages resulted"),
    (400, "Input tokens exceed the configured limit of 272000 tokens."),
    (400, "Invalid 'input[2].output': string too long. Expected a string with maximum length"),
    (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 61337."),
    (400, "prompt is too long: 213462 tokens > 200000 maximum"),
    (400, "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000"),
    (400, "too many total text bytes: 9100000 > 9000000"),
    (400, "Input is too long for requested model."),
    (400, "request (4010 tokens) exceeds the available context size (512 tokens)"),
    (500, "Context size has been exceeded."),
    (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
    (400, "max_tokens must be at least 1, got -808."),
    (400, "The input token count (2845475) exceeds the maximum number of tokens allowed"),
    (400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
    (400, "This endpoint's maximum context length is 8192 tokens. However, you requested about"),
    (400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens."),
    (400, "Please reduce the length of the messages or completion."),
    (400, "The number of tokens to keep is greater than the context length"),
    (400, "prompt token count of 140000 exceeds the limit of 128000"),
    (400, "Your request exceeded model token limit: 262144"),
    (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096."),
]


def test_the_wordings_of_a_request_that_is_too_long():
    assert [case for case in SIZE_REFUSALS if classify(own(*case)) != TOO_LONG] == []


def test_wordings_that_only_look_like_it():
    cases = [
        (400, "max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens"),
        (400, "max_tokens is too large: 90000. This model supports at most 16384 tokens"),
        (400, "Invalid 'tools[0].function.description': string too long."),
        (400, "image exceeds 5 MB maximum: 9427836 bytes > 5242880 bytes"),
        (403, "Your plan does not allow this maximum context length."),
        (429, "Too many tokens, please wait before trying again."),
        (429, "Input tokens exceed your rate limit. Reduce the prompt length or try again later."),
        (504, "The request took too long."),
    ]
    assert [case for case in cases if classify(own(*case)).too_long] == []


async def test_no_repair_is_tried_on_a_request_that_is_too_long(server, connect):
    model = connect("messages")
    model._client().max_retries = 0
    server.script([Think(), "One."])
    thinking = next(item for item in await ask(model) if isinstance(item, sp.Opaque))
    history = [user("Go"), assistant(thinking, "One."), user("More")]
    for count, case in enumerate(SIZE_REFUSALS, 2):
        server.script(Status(*case))
        assert (await failure_of(model, *history), len(server.requests)) == (TOO_LONG, count)


class Hostile(Exception):
    def __getattr__(self, name):
        raise RuntimeError(name)

    def __str__(self):
        raise RuntimeError


class ContextWindowExceededError(Exception):
    pass


def test_the_errors_of_a_model_of_the_users_own():
    request = httpx.Request("POST", "http://127.0.0.1")
    busy = httpx.Response(503, headers={"retry-after": "2"}, request=request)
    large = httpx.Response(400, text="prompt is too long", request=request)
    unread = httpx.Response(500, content=iter([b"x"]), request=request)
    circle = ValueError()
    cases = [
        *((own(status), PASSES) for status in (408, 409, 429, 500, 502, 529)),
        *((own(status), RECURS) for status in (307, 400, 401, 402, 403, 404, 422, 501)),
        (own(400, headers={"X-Should-Retry": "true"}), PASSES),
        (ConnectionResetError(), PASSES),
        (TimeoutError("The input is too long in coming."), PASSES),
        (socket.gaierror(), PASSES),
        (sp.ModelError("It broke off."), PASSES),
        (httpx.ReadTimeout(""), PASSES),
        (httpx2.RemoteProtocolError(""), PASSES),
        (httpx2.LocalProtocolError(""), RECURS),
        (caused(httpx.ConnectError(""), ssl.SSLCertVerificationError()), RECURS),
        (httpx.HTTPStatusError("", request=request, response=busy), Failure(True, False, 2)),
        (httpx.HTTPStatusError("", request=request, response=large), TOO_LONG),
        (httpx.HTTPStatusError("", request=request, response=unread), PASSES),
        (caused(RuntimeError(), caused(OSError(), own(503))), PASSES),
        (caused(sp.ModelError("It failed."), own(401)), RECURS),
        (caused(own(401), ConnectionError()), RECURS),
        (caused(TypeError(), ConnectionError()), RECURS),
        (caused(recurring_error("No."), ConnectionError()), RECURS),
        (caused(circle, circle), RECURS),
        (ExceptionGroup("", [own(413)]), TOO_LONG),
        (ExceptionGroup("", [TimeoutError(), own(503)]), PASSES),
        (ExceptionGroup("", [TimeoutError(), TypeError()]), RECURS),
        (RuntimeError("prompt is too long"), TOO_LONG),
        (ContextWindowExceededError(), TOO_LONG),
        (KeyError("context_length_exceeded"), RECURS),
        (FileNotFoundError(), RECURS),
        (KeyboardInterrupt(), RECURS),
        (Hostile(), RECURS),
        (caused(Hostile(), TimeoutError()), PASSES),
    ]
    assert [(i, got) for i, (e, want) in enumerate(cases) if (got := classify(e)) != want] == []


def test_the_wait_that_a_provider_asks_for():
    def wait(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        failure = classify(own(429, headers=headers))
        assert failure.may_pass
        return failure.retry_after

    assert wait(Retry_After="1.5") == wait(retry_after="9", retry_after_ms="1500") == 1.5
    assert wait(retry_after=3, retry_after_ms="soon") == 3
    for nonsense in ("-1", "nan", "inf", "1e999", "", "soon", None, "Mon, 99 Jan 2020 00:00:00"):
        assert wait(retry_after=nonsense) is None
    then = "Wed, 01 Jan 2020 00:00:30 GMT"
    assert wait(retry_after=then) == wait(retry_after="Wed Jan  1 00:00:30 2020") == 0
    assert wait(retry_after=then, date="Wed, 01 Jan 2020 00:00:00 GMT") == 30
    assert 3000 < wait(retry_after=format_datetime(datetime.now(UTC) + timedelta(hours=1))) <= 3600
