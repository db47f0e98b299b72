"""One response of server-sent events: which part of a run it holds, and how it ends."""

import json
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from itertools import chain

from safepoint._errors import Refused, StoreError
from safepoint.adapters.web._conversation import Change, Opened, Said, Turn, replay
from safepoint.adapters.web._errors import explain
from safepoint.adapters.web._input import Json
from safepoint.adapters.web._protocol import ChatProtocol
from safepoint.adapters.web._reader import Reader
from safepoint.machines.lifecycle import ACTIVE, Status

Body = AsyncGenerator[bytes]


class Stream:
    """Each public method gives a whole body. It reads on only as its client takes the bytes."""

    def __init__(self, protocol: ChatProtocol, reader: Reader, request: Json) -> None:
        self._protocol, self._reader, self._conversation = protocol, reader, reader.conversation
        self._writer = protocol.writer(reader.conversation, reader.run_id, request)
        self._turn: Turn | None = None  # the last that the stream is to hold
        self._awaited: str | None = None  # the id of the message with which it is to begin
        self._shows_earlier = False

    def from_now(self) -> Body:
        return self._body(self._writer.catch_up())

    def from_cursor(self) -> Body:
        self._writer.take_over(mid_reply=True)
        return self._body(())

    def after_answers(self) -> Body:
        if self._conversation.turns:
            self._writer.take_over(mid_reply=False)
            self._turn = self._conversation.turns[-1] if self._protocol.holds_one_turn else None
        return self._body(())

    def of_message(self, message_id: str) -> Body:
        if found := self._conversation.find(message_id):
            self._turn = turn = found[0]
            return self._body(self._frames((Opened(turn), *replay(turn))))
        self._awaited = message_id
        # The message closes the calls of a run at rest, and the client has been shown those.
        self._shows_earlier = all(turn.status for turn in self._conversation.turns[-1:])
        return self._body(())

    async def _body(self, first: Iterable[Json]) -> Body:
        try:
            if data := self._encode(chain(self._writer.begin(), first)):
                yield data
            if not self._is_over():
                async with aclosing(self._reader.follow()) as updates:
                    async for changes in updates:
                        if self._is_over():
                            break
                        if data := self._encode(self._frames(changes)):
                            yield data
            last = await self._ending()
        except (Refused, StoreError) as error:
            last = [*self._writer.fail(explain(error)[1])]
        yield self._encode(last, with_id=False) + self._protocol.trailer

    def _is_over(self) -> bool:
        return self._turn is not None and self._turn is not self._conversation.turns[-1]

    def _frames(self, changes: Iterable[Change]) -> Iterable[Json]:
        for change in changes:
            if self._awaited is None:
                yield from self._writer.write(change)
            elif isinstance(change, Said) and change.message.id == self._awaited:
                self._awaited, self._turn = None, self._conversation.turns[-1]
                yield from self._frames((Opened(self._turn), *replay(self._turn)))
            elif isinstance(change, Opened):
                self._shows_earlier = False
            elif self._shows_earlier:
                yield from self._writer.write_earlier(change)

    async def _ending(self) -> list[Json]:
        if self._turn is not None and self._is_over():
            return [*self._writer.finish(self._turn.status or Status.COMPLETED, ())]
        result = await self._reader.runs.result(self._reader.run_id)
        status, questions = result.status, result.questions
        if status is Status.IDLE or status in ACTIVE:  # somebody has just set it going again
            turns = self._conversation.turns
            status = (turns[-1].status if turns else None) or Status.SUSPENDED
        return [*self._writer.finish(status, questions)]

    def _encode(self, frames: Iterable[Json], *, with_id: bool = True) -> bytes:
        """JSON in ASCII has no line break and no lone surrogate, whatever it holds."""
        events = [f"data: {json.dumps(frame, separators=(',', ':'))}\n" for frame in frames]
        is_place = with_id and self._awaited is None and not self._is_over()
        if events and is_place and (event_id := self._reader.event_id):
            events[-1] += f"id: {event_id}\n"
        return "".join(f"{event}\n" for event in events).encode()
