"""safepoint's own errors. Each message names the cause and the way out."""

from collections.abc import Iterator
from contextlib import contextmanager


class SafepointError(Exception):
    """The base of every error that safepoint raises on its own account."""


class Refused(SafepointError):
    """The request cannot be carried out, and nothing was changed."""


class UnknownRun(Refused):
    """The store holds no run with this id."""


class RunExists(Refused):
    """A run with this id has already been started."""


class RunBusy(Refused):
    """The run has a live owner."""


class NotOpen(Refused):
    """The question is unknown, or has been answered or closed."""


class InvalidCursor(Refused):
    """The cursor is damaged, is another run's, or is from before a restore."""


class StoreError(SafepointError):
    """The store could not be opened, read or written."""


class DamagedData(StoreError):
    """Stored data is damaged, or comes from a newer format."""


class OwnershipLost(StoreError):
    """The run is no longer this owner's, so it can save nothing."""


class ModelError(SafepointError):
    """A model's stream broke its protocol, or ended before its reply did."""


def recurring_error(message: str) -> ModelError:
    """A `ModelError` that a retry of the same request would meet, and pay for, again."""
    error = ModelError(message)
    vars(error)["will_recur"] = True
    return error


def will_recur(error: BaseException) -> bool:
    """Whether `recurring_error` made this error."""
    return "will_recur" in vars(error)


class StreamCancelled(SafepointError):
    """The interrupt aborted a stream."""


class OutcomeUnknown(SafepointError):
    """Raised by a tool that cannot tell whether its effect took place."""


class MissingExtra(SafepointError, ImportError):
    """A feature needs an optional dependency that is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into a message with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed. In a checkout of safepoint, "
            f'run: pip install ".[{extra}]" (the extra is safepoint[{extra}])'
        ) from error
