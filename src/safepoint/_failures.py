"""What a model's error means for another attempt, and what an adapter is told of one (E4, M2)."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from safepoint._errors import ModelError, will_recur


class Failure(NamedTuple):
    may_pass: bool = False  # the same request may well succeed later
    too_long: bool = False  # the provider refused the request for its size
    retry_after: float | None = None  # the seconds that the provider asked for


on_content: ContextVar[Callable[[], None] | None] = ContextVar("on_content", default=None)
"""Set around a model call that safepoint itself retries. An adapter then turns its SDK's retries
off, and calls it for content that yields no item yet, such as a piece of a call's arguments."""


def classify(error: BaseException) -> Failure:
    """Of any model's error, a user's own included. It never raises."""
    is_broken_off = isinstance(error, ModelError) and not will_recur(error)
    return Failure(may_pass=is_broken_off or isinstance(error, ConnectionError | TimeoutError))
