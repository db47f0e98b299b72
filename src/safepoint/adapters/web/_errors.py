"""The status and the message that a client gets for each error."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from safepoint._errors import DamagedData, InvalidCursor, Refused, StoreError, UnknownRun

logger = logging.getLogger("safepoint")


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    """In ASCII, for UTF-8 cannot hold a lone surrogate."""
    headers = {"Cache-Control": "no-store", **headers}
    return Response(json.dumps(body), status, headers, "application/json")


def bad_request(message: str) -> HTTPException:
    return HTTPException(400, message)


def explain(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case ClientDisconnect():
            return 400, "the connection ended before the body did"
        case InvalidCursor():
            return 400, "this cursor is not one of this run's: attach without Last-Event-ID"
        case UnknownRun():
            return 404, "there is no run with this id"
        case Refused():
            return 409, str(error)
        case StoreError():  # whose own message may name a file or a server
            logger.error("the store failed during a chat request", exc_info=error)
            if isinstance(error, DamagedData):
                return 500, "the server cannot read this run"
            return 503, "the store is not available: try again"
    return 500, "the server failed"


async def _respond(request: Request, error: Exception) -> Response:
    status, message = explain(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    return json_response({"error": message}, status, headers or {})


# Starlette raises again what only `Exception` has caught, for the server to log.
HANDLERS = dict.fromkeys(
    (HTTPException, ClientDisconnect, Refused, StoreError, Exception), _respond
)
