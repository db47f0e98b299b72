"""Which failed attempts Temporal makes again, and how often.

An error that is sure to recur fails the workflow at once. An outage costs nothing, so it is waited
out. Any other failure may have been billed, and only so many are allowed in a row.
"""

import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from safepoint._api.remote import glance
from safepoint._engine.fold import is_progress
from safepoint._errors import DamagedData, Refused, will_recur
from safepoint._failures import causes, is_lasting
from safepoint._journal.codec import records_in
from safepoint.stores import RunInfo, Store

_TIMEOUTS = (408, 504, 524)  # the model may have worked, and been billed, all the same
_CONNECT_ERRORS = ("ConnectError", "ConnectTimeout")  # by name, as SDKs differ in HTTP client


@dataclass
class Attempts:
    """Counts the attempts in a row that made no progress.

    The count travels in the activity's heartbeats, so it outlives a worker, and needs no write to
    a store that may itself be what fails. An attempt counts from its start, as its worker may die.
    """

    count: int = 0
    position: int | None = None  # how much of the journal has been searched for progress

    @classmethod
    def from_last_heartbeat(cls) -> Self:
        return cls(*activity.info().heartbeat_details[:2])

    def heartbeat(self) -> None:
        activity.heartbeat(self.count, self.position)

    def add(self, number: int) -> None:
        self.count = max(self.count + number, 0)
        self.heartbeat()

    async def reset_on_progress(self, store: Store, run_id: str) -> RunInfo:
        """Start the count again if the run has got further since the last look."""
        if self.position is None:
            snapshot = await glance(store, run_id)
        else:
            snapshot = await store.read(run_id, after=self.position)
        if any(map(is_progress, records_in(snapshot.entries, run_id))):
            self.count = 0
        self.position = snapshot.info.length
        return snapshot.info


def is_final(error: Exception) -> bool:
    """Whether another attempt would fail in the same way."""
    if (status := _http_status(error)) is not None and 400 <= status < 500:
        return is_lasting(status)
    return isinstance(error, Refused | DamagedData) or will_recur(error)


def is_outage(error: Exception) -> bool:
    """Whether the model's server turned the request away, or could not be reached."""
    if (status := _http_status(error)) is not None:
        return status >= 400 and status not in _TIMEOUTS
    return any(
        isinstance(cause, ConnectionRefusedError | socket.gaierror)
        or type(cause).__name__ in _CONNECT_ERRORS
        for cause in causes(error)
    )


def _http_status(error: Exception) -> int | None:
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else None


def failure(error: Exception, *, after_attempts: int | None = None) -> ApplicationError:
    """The error for Temporal, which is not retried if it is final or the attempts are used up.

    Only safepoint's own refusals keep their message. Others may quote the conversation or a key.
    """
    if isinstance(error, Refused | DamagedData):
        message = str(error)
    elif will_recur(error):
        message = (
            "the model refused, or reached its token limit before it said anything; "
            "change the prompt or the limit, and submit the run again"
        )
    elif after_attempts is not None:
        message = _no_progress(after_attempts)
    else:
        message = "the activation failed, and the run can be resumed"
    if (status := _http_status(error)) is not None:
        message += f" (HTTP {status})"
    non_retryable = is_final(error) or after_attempts is not None
    return ApplicationError(message, type=type(error).__name__, non_retryable=non_retryable)


def out_of_attempts(count: int) -> ApplicationError:
    """The failure of a run whose last attempt ended without a word, as when its worker died."""
    return ApplicationError(_no_progress(count), type="NoProgress", non_retryable=True)


def _no_progress(count: int) -> str:
    attempts = "1 attempt" if count == 1 else f"{count} attempts in a row"
    return f"{attempts} made no progress; mend the cause, and submit the run again"


def try_again(reason: str, *, seconds: float) -> ApplicationError:
    """Ends an attempt with nothing wrong, and asks for the next one."""
    benign = ApplicationErrorCategory.BENIGN
    return ApplicationError(reason, next_retry_delay=timedelta(seconds=seconds), category=benign)
