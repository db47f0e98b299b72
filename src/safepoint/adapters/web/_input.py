"""Reads what clients send, and refuses what is malformed."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn
from urllib.parse import unquote_to_bytes

from starlette.exceptions import HTTPException
from starlette.requests import Request

from safepoint._api.messages import message_body
from safepoint._engine.requests import SAFE_POINTS, Mode
from safepoint._journal import letters
from safepoint._messages import Media
from safepoint._tools.policies import Deny, Edit
from safepoint.adapters.web._conversation import UserMessage
from safepoint.adapters.web._errors import bad_request
from safepoint.machines import inbox

Json = dict[str, Any]
Answer = str | bool | Deny | Edit

ID_CHARACTERS = 200
MODES = {
    "immediate": Mode.IMMEDIATE,
    "after_model": Mode.AFTER_MODEL,
    "after_tools": Mode.AFTER_TOOLS,
    "safe_point": SAFE_POINTS,
}


@dataclass(frozen=True, slots=True)
class Submission:
    """All that is taken from a chat request. The rest of the client's history is not read."""

    message: UserMessage | None
    answers: dict[str, Answer] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    """Text that came with a yes. It is the answer, if the question asks for text."""
    abandoned: list[str] = field(default_factory=list)
    """The questions that the client gives up on."""


async def read_body(request: Request, limit: int) -> Json:
    # A page on another site can send this type only after the browser has asked the server.
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send JSON, with Content-Type: application/json")
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > limit:
            raise HTTPException(413, f"the body is larger than the limit of {limit:,} bytes")
    try:
        body = json.loads(data, parse_constant=_refuse_constant)
    except ValueError as error:
        raise bad_request(f"the body is not JSON: {error}") from None
    except RecursionError:
        raise bad_request("the body is nested too deeply") from None
    if not isinstance(body, dict):
        raise bad_request("the body must be a JSON object")
    return body


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it holds {name}")


def read_id(what: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip() or len(value) > ID_CHARACTERS:
        raise bad_request(f"{what} must be a string of 1 to {ID_CHARACTERS} characters")
    return value


def read_run_id(what: str, value: object) -> str:
    """Only an id that can stand in a path, for else the run could never be stopped."""
    if not (run_id := read_id(what, value)).isprintable() or run_id in (".", ".."):
        raise bad_request(f'{what} must be printable, and not "." or ".."')
    return run_id


def read_objects(what: str, value: object) -> list[Json]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise bad_request(f"{what} must be a list of objects")
    return value


def read_message(message_id: object, parts: Iterable[str | Media]) -> UserMessage:
    kept = [part for part in parts if isinstance(part, Media) or part.strip()]
    if not kept:
        raise bad_request("the message is blank")
    try:
        size = letters.counted_size(message_body(kept))
    except ValueError as error:
        raise HTTPException(413, str(error)) from None
    if size > inbox.MAX_BYTES:
        raise HTTPException(413, f"the text is larger than the limit of {inbox.MAX_BYTES:,} bytes")
    return UserMessage(read_id("a message's id", message_id), kept)


def read_data_url(url: str, media_type: object) -> Media:
    header, comma, data = url.partition(",")
    if not comma or not header.lower().startswith("data:"):
        raise bad_request("send a file as a data URL: the server fetches no address")
    own_type = header[len("data:") :].split(";")[0] or str(media_type)
    if header.lower().endswith(";base64"):
        return read_base64(data, own_type)
    return _media(unquote_to_bytes(data.encode(errors="replace")), own_type)


def read_base64(data: str, media_type: str) -> Media:
    try:
        return _media(base64.b64decode(data, validate=True), media_type)
    except ValueError:
        raise bad_request("a file's data is not base64") from None


def _media(data: bytes, media_type: str) -> Media:
    try:
        return Media(data, media_type.lower())
    except ValueError as error:
        raise bad_request(str(error)) from None


def read_answer(value: object) -> Answer:
    match value:
        case bool() | str():
            return value
        # An edit that went unnoticed would approve the very arguments that it was to replace.
        case {"approved": True, **rest} if not rest:
            return True
        case {"approved": True, "editedArgs": dict(arguments)}:
            return Edit(arguments)
        case {"approved": False, "reason": str(reason)} if reason.strip():
            return Deny(reason)
        case {"approved": False}:
            return False
    raise bad_request(
        'an answer is text, true, false, {"approved": true}, '
        '{"approved": true, "editedArgs": {...}} or {"approved": false, "reason": "..."}'
    )


def read_answers(body: Json) -> dict[str, Answer]:
    _check_keys(body, "answers")
    if not isinstance(answers := body.get("answers"), dict) or not answers:
        raise bad_request("answers must be an object, with an answer under each question's id")
    return {question_id: read_answer(each) for question_id, each in answers.items()}


def read_withdrawal(body: Json) -> str:
    _check_keys(body, "id")
    return read_id("id", body.get("id"))


def read_stop(body: Json) -> tuple[Mode, float | None]:
    _check_keys(body, "mode", "timeout")
    mode, timeout = body.get("mode", "immediate"), body.get("timeout")
    if not isinstance(mode, str) or mode not in MODES:
        raise bad_request(f"mode must be one of: {', '.join(MODES)}")
    if timeout is not None and (type(timeout) not in (int, float) or not 0 <= timeout <= 1e9):
        raise bad_request("timeout must be from zero to a billion seconds")
    return MODES[mode], timeout


def read_steering(body: Json) -> tuple[UserMessage, bool]:
    """The message, and whether it interrupts."""
    _check_keys(body, "text", "id", "interrupt")
    text, message_id, interrupt = body.get("text"), body.get("id"), body.get("interrupt", False)
    if not isinstance(text, str):
        raise bad_request("text must be a string")
    if not isinstance(interrupt, bool):
        raise bad_request("interrupt must be true or false")
    return read_message(message_id, [text]), interrupt


def _check_keys(body: Json, *known: str) -> None:
    if unknown := sorted(body.keys() - known):
        raise bad_request(f"{unknown[0]!r:.60} is not one of the fields: {', '.join(known)}")
