"""The routes. Each one begins with `_admit`, and has only the run's id that it was admitted to."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from safepoint._api import remote
from safepoint._api.host import Host
from safepoint._api.seam import name_of, store_of
from safepoint._errors import NotOpen, Refused, UnknownRun
from safepoint._events import Question
from safepoint._tools.policies import Edit
from safepoint.adapters.web import _input
from safepoint.adapters.web._ag_ui import AgUi
from safepoint.adapters.web._ai_sdk import AiSdk
from safepoint.adapters.web._conversation import UserMessage
from safepoint.adapters.web._errors import bad_request, json_response
from safepoint.adapters.web._input import Answer, Json, Submission
from safepoint.adapters.web._protocol import ChatProtocol, describe
from safepoint.adapters.web._reader import Reader
from safepoint.adapters.web._stream import Body, Stream
from safepoint.machines.call import QuestionKind
from safepoint.stores._serving import ServedInfo

T = TypeVar("T")

_NOT_OPEN = "the question is not open: it is unknown, or has been answered or closed"
_SPENT = "a message with this id was withdrawn or rewound: send it under a new id"
_UNFIT_EDIT = "an edit needs valid values for all arguments, and a call that has not begun"
_UNFIT = "a tool's own question takes text, and an approval takes yes or no"


class Endpoints:
    def __init__(
        self,
        host: Host,
        authorize: Callable[[Request, str], bool | Awaitable[bool]],
        labels: Callable[[Request], Mapping[str, str] | Awaitable[Mapping[str, str]]] | None,
        max_body: int,
        keep_alive: float,
    ) -> None:
        self._host, self._authorize, self._labels = host, authorize, labels
        self._max_body, self._keep_alive = max_body, keep_alive

    def routes(self) -> list[Route]:
        routes = [
            Route("/runs/{run_id:path}/stop", self._stop, methods=["POST"]),
            Route("/runs/{run_id:path}/steer", self._steer, methods=["POST"]),
            Route("/runs/{run_id:path}/withdraw", self._withdraw, methods=["POST"]),
            Route("/runs/{run_id:path}/answer", self._answer, methods=["POST"]),
        ]
        protocols: list[ChatProtocol] = [AgUi(), AiSdk(6), AiSdk(7)]
        for each in protocols:
            routes += [
                Route(each.path, partial(self._chat, each), methods=["POST"]),
                Route(each.path + "/{run_id:path}/stream", partial(self._attach, each)),
                Route(each.path + "/{run_id:path}/messages", partial(self._messages, each)),
            ]
        return routes

    async def _admit(self, request: Request, id_field: str | None = None) -> tuple[str, Json]:
        # The body comes first, so that a slow one cannot put off what has been allowed.
        body = await _input.read_body(request, self._max_body) if request.method == "POST" else {}
        given = body.get(id_field) if id_field else request.path_params["run_id"]
        run_id = _input.read_run_id(id_field or "the run's id", given)
        try:
            verdict = await _value_of(self._authorize(request, run_id))
        except UnknownRun:  # from a look at the labels; a 404 would tell which runs exist
            verdict = False
        if verdict is not True:
            raise HTTPException(403, "this request is not allowed")
        with suppress(UnknownRun):
            info = (await remote.glance(store_of(self._host.runs), run_id)).info
            if isinstance(info, ServedInfo) and info.agent not in (None, name_of(self._host)):
                raise HTTPException(409, "this run is another agent's")
        return run_id, body

    async def _chat(self, protocol: ChatProtocol, request: Request) -> Response:
        run_id, body = await self._admit(request, protocol.id_field)
        submission = protocol.read(body)
        message = submission.message
        if not (message or submission.answers or submission.abandoned):
            raise bad_request("the request ends with no message of the user's, and has no answer")
        reader, labels = Reader(self._host.runs, run_id), None
        try:
            await reader.read()
        except UnknownRun:
            if message is None:
                raise
            # Only now, so that a further user who is admitted does not take the run over.
            labels = await _value_of(self._labels(request)) if self._labels else None
        is_new = message is not None and _is_new(message, reader)
        if answers := _open_answers(submission, reader.questions, closes_the_rest=is_new):
            await self._give(run_id, answers)
        elif submission.answers and message is None:
            raise HTTPException(409, _NOT_OPEN)
        if message and is_new:
            await self._send(run_id, message, labels=labels)
        stream = Stream(protocol, reader, body)
        if message is None or (answers and not protocol.holds_one_turn):
            return self._respond(protocol, stream.after_answers())
        return self._respond(protocol, stream.of_message(message.id))

    async def _attach(self, protocol: ChatProtocol, request: Request) -> Response:
        run_id, _ = await self._admit(request)
        reader = Reader(self._host.runs, run_id)
        stream = Stream(protocol, reader, {})
        if event_id := request.headers.get("last-event-id"):
            await reader.read_up_to(event_id)
            return self._respond(protocol, stream.from_cursor())
        if not protocol.attaches_at_rest and await reader.is_at_rest():
            return Response(status_code=204, headers={"Cache-Control": "no-store"})
        await reader.read()
        return self._respond(protocol, stream.from_now())

    async def _messages(self, protocol: ChatProtocol, request: Request) -> Response:
        run_id, _ = await self._admit(request)
        reader = Reader(self._host.runs, run_id)
        # Asked first: if the run then ends, the client learns that it may lack something.
        at_rest = await reader.is_at_rest()
        await reader.read()
        return json_response(
            {
                "messages": protocol.messages(reader.conversation, reader.waiting),
                "active": not at_rest,
                "questions": [*map(describe, reader.questions)],
                "waiting": [{"id": each.id, "text": each.text} for each in reader.waiting],
            }
        )

    async def _stop(self, request: Request) -> Response:
        run_id, body = await self._admit(request)
        mode, timeout = _input.read_stop(body)
        return json_response(
            {"outcome": await self._host.runs.cancel(run_id, mode, timeout=timeout)}
        )

    async def _steer(self, request: Request) -> Response:
        run_id, body = await self._admit(request)
        message, interrupt = _input.read_steering(body)
        reader = Reader(self._host.runs, run_id)
        await reader.read()
        if _is_new(message, reader):
            await self._send(run_id, message, steer=True, interrupt=interrupt)
        return json_response({"id": message.id})

    async def _send(self, run_id: str, message: UserMessage, **how: Any) -> None:
        await self._host.send(run_id, message.parts, id=message.id, **how)
        if all(each.id != message.id for each in await self._host.runs.waiting(run_id)):
            await (reader := Reader(self._host.runs, run_id)).read()
            if _is_new(message, reader):
                raise HTTPException(409, _SPENT)

    async def _withdraw(self, request: Request) -> Response:
        run_id, body = await self._admit(request)
        was_waiting = await self._host.runs.withdraw(run_id, _input.read_withdrawal(body))
        return json_response({"withdrawn": was_waiting})

    async def _answer(self, request: Request) -> Response:
        run_id, body = await self._admit(request)
        answers = _input.read_answers(body)
        await self._give(run_id, answers)
        return json_response({"answered": [*answers]})

    async def _give(self, run_id: str, answers: Mapping[str, Answer]) -> None:
        try:
            await self._host.answer(run_id, answers)
        except NotOpen:
            raise HTTPException(409, _NOT_OPEN) from None
        except UnknownRun:
            raise
        except (Refused, ValueError):  # its text may quote an exception of the tool's validator
            has_edit = any(isinstance(each, Edit) for each in answers.values())
            rule = _UNFIT_EDIT if has_edit else _UNFIT
            raise HTTPException(422, f"the question is still open: {rule}") from None

    def _respond(self, protocol: ChatProtocol, body: Body) -> Response:
        # The official AG-UI client splits events at "\n\n" alone.
        return EventSourceResponse(body, headers=protocol.headers, ping=self._keep_alive, sep="\n")


async def _value_of(returned: T | Awaitable[T]) -> T:
    return await returned if inspect.isawaitable(returned) else returned


def _is_new(message: UserMessage, reader: Reader) -> bool:
    found = reader.conversation.find(message.id)
    known = found[1] if found else next((m for m in reader.waiting if m.id == message.id), None)
    if known is not None and known.text != message.text:
        raise HTTPException(409, "a message with this id has other text: send it under a new id")
    return known is None


def _open_answers(
    submission: Submission, questions: Sequence[Question], *, closes_the_rest: bool
) -> dict[str, Answer]:
    """Those to questions that are open. A client sends an answer until it sees the result."""
    kinds = {question.id: question.kind for question in questions}
    answers = {key: answer for key, answer in submission.answers.items() if key in kinds}
    answers |= {
        k: text for k, text in submission.remarks.items() if kinds.get(k) is QuestionKind.ASK
    }
    if answers or not closes_the_rest:
        abandoned = [key for key in submission.abandoned if key in kinds]
        answers |= {key: False for key in abandoned if kinds[key] is not QuestionKind.ASK}
    return answers
