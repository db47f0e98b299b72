"""What a model's error means for another attempt, and what an adapter is told of one (E4, M2).

Errors are read by their attributes, their classes' names and their words, so that no SDK is
imported and a user's own model is understood too.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple

from safepoint._errors import ModelError, will_recur


class Failure(NamedTuple):
    may_pass: bool = False  # the same request may well succeed later
    too_long: bool = False  # the provider refused the request for its size
    retry_after: float | None = None  # the seconds that the provider asked for


on_content: ContextVar[Callable[[], None] | None] = ContextVar("on_content", default=None)
"""Set around a model call that safepoint itself retries. An adapter then turns its SDK's retries
off, and calls it for content that yields no item yet, such as a piece of a call's arguments."""

_LONGEST_CHAIN = 8
_MOST_CHARACTERS = 10_000  # of each text that is searched: a server may quote the whole request
_BUGS = (TypeError, AttributeError, NameError, LookupError, AssertionError, NotImplementedError)

# Names of classes: Python's own, the SDKs', and those of httpx, aiohttp, requests, pydantic-ai.
_CONNECTION_LOST = {
    *("ConnectionError", "TimeoutError", "gaierror", "IncompleteRead", "IncompleteReadError"),
    *("APIConnectionError", "RetryableError", "TransportError", "DecodingError"),
    *("ClientConnectionError", "ClientPayloadError", "ChunkedEncodingError", "Timeout"),
    *("ModelConnectionError", "ModelRequestTimeout"),
}
_MISCONFIGURED = {"SSLCertVerificationError", "UnsupportedProtocol", "LocalProtocolError"}

_TOO_LONG = "|".join(
    (
        r"context.?(length|window|size|limit)?.?(has been |is |was )?(exceed|overflow)",
        r"(exceed\w*|(greater|longer|larger) than).{0,40}context.(length|window|size|limit)",
        r"maximum (context|prompt|model|input) length",
        r"(prompt|input|request|payload|body|entity|conversation).(is |was )?too.(long|large)",
        r"(input|prompt) (tokens?|length).{0,30}exceed",
        r"exceeded model token limit|reduce the length of the messages|too many total text bytes",
        r"(content|output|text)\W+string too long",  # OpenAI's limit on one message
        r"max_tokens must be at least 1, got -",  # vLLM, when the prompt leaves no room
        r"tokens \+ \W?max_new_tokens",  # Text Generation Inference
    )
)
_NO_CREDIT = r"insufficient_quota|billing_(error|hard_limit|not_active)"
_REFUSED_IN_A_STREAM = (
    r"invalid_(request|prompt|argument|api_key|image|base64)|(authentication|permission)_error"
    r"|not_found|bad_?request|_policy|content_filter|data_residency|image_(too|file|parse)"
)


def classify(error: BaseException) -> Failure:
    """Of any model's error, a user's own included. It never raises."""
    try:
        return _classify(error)
    except Exception:  # an error's own attributes and methods may raise anything
        return Failure()


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and then each that it was raised from."""
    for _ in range(_LONGEST_CHAIN):
        yield error
        if error.__cause__ is None:
            return
        error = error.__cause__


def is_lasting(status: int) -> bool:
    """Whether an HTTP status blames the request, so that sending it again is of no use."""
    return 400 <= status < 500 and status not in (408, 409, 429)


def words_of(error: BaseException) -> str:
    """The error's name and message, and what its server said, in lower case."""
    texts = [type(error).__name__]
    for source in (error, _get(error, "body") or _get(_get(error, "response"), "text") or ""):
        with suppress(Exception):
            texts.append(str(source)[:_MOST_CHARACTERS])
    return " ".join(texts).lower()


def _classify(error: BaseException) -> Failure:
    """The first error of the chain that tells decides. A broken stream's cause may overrule it."""
    is_broken_off = False
    for cause in causes(error):
        if isinstance(cause, BaseExceptionGroup):
            return _combined(list(map(classify, cause.exceptions)))
        if isinstance(cause, _BUGS):
            break
        names, words, status = _names(cause), words_of(cause), _status(cause)
        if will_recur(cause):
            return Failure(too_long="context_window_exceeded" in words)
        if status is not None and status >= 300:
            return _of_an_answer(status, words, _headers(cause))
        if names & _CONNECTION_LOST:
            return Failure(may_pass=not any(_names(c) & _MISCONFIGURED for c in causes(cause)))
        answer = _of_an_answer(429 if re.search("rate.?limit", words) else None, words, {})
        if answer.too_long or status is not None or "APIError" in names or _get(cause, "body"):
            return answer
        is_broken_off = is_broken_off or isinstance(cause, ModelError)
    return Failure(may_pass=is_broken_off)


def _of_an_answer(status: int | None, words: str, headers: Mapping[str, str]) -> Failure:
    """Of an error that a server sent. It has no status if it came inside a stream."""
    if status == 429:  # a limit on tokens a minute, which this one request is past
        too_long = "request too large" in words
    else:
        too_long = status == 413 or (status not in (401, 403) and bool(re.search(_TOO_LONG, words)))
    if too_long or re.search(_NO_CREDIT, words):
        return Failure(too_long=too_long)
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        may_pass = advice == "true"
    elif status is None:
        may_pass = not re.search(_REFUSED_IN_A_STREAM, words)
    else:
        may_pass = status >= 400 and status != 501 and not is_lasting(status)
    return Failure(True, retry_after=_retry_after(headers, words)) if may_pass else Failure()


def _combined(failures: list[Failure]) -> Failure:
    waits = [failure.retry_after for failure in failures if failure.retry_after is not None]
    may_pass = all(failure.may_pass for failure in failures)
    return Failure(may_pass, all(f.too_long for f in failures), max(waits, default=None))


def _get(holder: object, name: str) -> Any:
    try:
        return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    except Exception:  # as the text of a response that was not read
        return None


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _status(error: BaseException) -> int | None:
    """The HTTP status. After a 200, a gateway gives its own provider's as the error's code."""
    body = _get(error, "body")
    found = (
        _get(error, "status_code"),
        _get(error, "status"),
        _get(_get(error, "response"), "status_code"),
        _get(_get(body, "error") or body, "code"),
    )
    statuses = [status for status in found if isinstance(status, int) and 200 <= status < 600]
    return next((status for status in statuses if status >= 300), 200 if statuses else None)


def _headers(error: BaseException) -> dict[str, str]:
    with suppress(Exception):
        headers = _get(_get(error, "response"), "headers") or _get(error, "headers")
        return {str(name).lower(): str(value).strip().lower() for name, value in headers.items()}
    return {}


def _retry_after(headers: Mapping[str, str], words: str) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (number := float(headers[name])) < math.inf:
                return number / per_second
    if then := _date(headers.get("retry-after")):
        now = _date(headers.get("date")) or datetime.now(UTC)  # the server's clock, if it tells
        return max((then - now).total_seconds(), 0.0)
    if said := re.search(r"try again in (\d{1,6}(?:\.\d+)?) ?(ms|s)", words):
        return float(said[1]) / (1000 if said[2] == "ms" else 1)
    return None


def _date(text: str | None) -> datetime | None:
    from email.utils import parsedate_to_datetime  # slow to import, and seldom needed

    try:
        date = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
