"""What is known of an MCP call that gave no result.

A model repeats a call that did not run, so that verdict needs proof, and the SDK's error is none:
it gives the same for a request that was never sent as for a stream that could not be resumed, and
the same for HTTP 401 as for 504. The proof is in the HTTP responses to the call's own requests.
"""

from contextvars import ContextVar
from typing import Self

import httpx2
from mcp import MCPError

from safepoint._tools.results import leaves
from safepoint.adapters._mcp_errors import is_rejection

# Said before a request is acted on. A timeout, a conflict or any 5xx may come after.
_REFUSALS = (401, 402, 403, 405, 406, 407, 411, 413, 414, 415, 421, 429, 431)
# The protocol says 404 for a session that is gone, and many servers say 400.
_NO_SESSION = (400, 404)
_SENT_ON = (307, 308)
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)

# The SDK sends a request in the context of the task that made it.
_current: ContextVar["Evidence"] = ContextVar("mcp_evidence")


async def note_response(response: httpx2.Response) -> None:
    """The HTTP client's hook."""
    if response.request.method == "POST" and (evidence := _current.get(None)) is not None:
        evidence.add(response)


class Evidence:
    """Collects the responses to the requests that are made inside its `with` block."""

    def __init__(self) -> None:
        self._last: httpx2.Response | None = None
        self._answers = 0  # a call may take several requests, and any of them may act

    def add(self, response: httpx2.Response) -> None:
        self._last = response
        self._answers += response.status_code not in _SENT_ON

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *details: object) -> None:
        _current.reset(self._token)

    def shows_not_sent(self, error: Exception) -> bool:
        """No connection was made for the call's first request."""
        cause = error.__cause__
        is_request = isinstance(cause, _NEVER_CONNECTED) and cause.request.method == "POST"
        return is_request and not self._answers

    def shows_refusal(self) -> bool:
        """The server, or a gateway before it, turned the call's first request away."""
        return self._is_only_answer(_REFUSALS)

    def shows_lost_session(self) -> bool:
        """The call's first request named a session that the server does not have."""
        has_session = self._last is not None and "mcp-session-id" in self._last.request.headers
        return has_session and self._is_only_answer(_NO_SESSION)

    def shows_rejection(self, error: Exception) -> bool:
        """The server itself answered that it has no such tool, or that the arguments are wrong."""
        return isinstance(error, MCPError) and is_rejection(error) and self._answers <= 1

    def cause(self, error: Exception) -> str:
        """What went wrong, in one line."""
        first = next(leaves(error))
        words = " ".join(str(first).split()).rstrip(".") or type(first).__name__
        last = self._last
        if last is None or last.is_success or first.__cause__ is not None:
            return words
        status = f"HTTP {last.status_code} {last.reason_phrase}".strip()
        if last.has_redirect_location:  # without its query, which may hold a token
            return f"{status} to {last.headers['location'].partition('?')[0]}"
        return f"{status}: {words}" if "json" in last.headers.get("content-type", "") else status

    def _is_only_answer(self, statuses: tuple[int, ...]) -> bool:
        return self._answers == 1 and self._last is not None and self._last.status_code in statuses
