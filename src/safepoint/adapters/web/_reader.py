"""Reads a run into a `Conversation`, and follows it from there."""

import re
import zlib
from collections.abc import AsyncGenerator

from safepoint._api import following, remote
from safepoint._api.runs import Runs
from safepoint._api.seam import store_of
from safepoint._errors import InvalidCursor
from safepoint._events import Event, Question, ToolFinished
from safepoint.adapters.web._conversation import Change, Conversation, UserMessage, is_child_step

_EVENT_ID = re.compile(r"([0-9]{1,12})\." * 3 + r"(.+)\.[0-9a-f]{8}")


class Reader:
    def __init__(self, runs: Runs, run_id: str) -> None:
        self.runs, self.run_id = runs, run_id
        self.conversation = Conversation()
        self.waiting: list[UserMessage] = []
        self.questions: list[Question] = []
        self._cursor: str | None = None
        self._arguments: dict[str, str] = {}

    @property
    def event_id(self) -> str | None:
        """The run's cursor, and with it the place in the conversation, which it does not tell."""
        if self._cursor is None:
            return None
        now = self.conversation
        return _with_checksum(f"{now.boundaries}.{now.child_steps}.{now.length}.{self._cursor}")

    async def is_at_rest(self) -> bool:
        return following.is_at_rest((await remote.glance(store_of(self.runs), self.run_id)).info)

    async def read(self) -> None:
        """Read all that there is now."""
        queued = await self.runs.waiting(self.run_id)  # first, lest one be delivered in between
        async for cursor, event in self._events(None, follow=False):
            self._cursor = cursor
            await self._apply(event)
        self.waiting = [
            UserMessage(each.id, [*filter(None, [each.text]), *each.media])
            for each in queued
            if each.custom is None and self.conversation.find(each.id) is None
        ]
        if any(call.question for call in self.conversation.calls.values()):
            self.questions = (await self.runs.result(self.run_id)).questions
            self.conversation.keep_questions({question.id for question in self.questions})

    async def read_up_to(self, event_id: str) -> None:
        """Read what the client that got this id has."""
        match = _EVENT_ID.fullmatch(event_id)
        if match is None or _with_checksum(event_id.rpartition(".")[0]) != event_id:
            raise InvalidCursor("the cursor is damaged")
        boundaries, child_steps, length = map(int, match.groups()[:3])
        self._cursor = match[4]
        await anext(self._events(self._cursor, follow=False), None)  # which checks the cursor
        conversation = self.conversation
        async for _, event in self._events(None, follow=False):
            if conversation.boundaries == boundaries and conversation.is_boundary(event):
                break
            if conversation.child_steps < child_steps or not is_child_step(event):
                await self._apply(event)
        if not conversation.turns or conversation.boundaries != boundaries:
            raise InvalidCursor("the cursor is not this run's")
        conversation.rewind_text(length)

    async def follow(self) -> AsyncGenerator[list[Change]]:
        """The changes of each further event, until the run is at rest."""
        async for cursor, event in self._events(self._cursor, follow=True):
            self._cursor = cursor
            yield await self._apply(event)

    def _events(self, after: str | None, *, follow: bool) -> following.Follower:
        store = store_of(self.runs)
        return following.Follower(store, self.run_id, {}, after=after, children=True, follow=follow)

    async def _apply(self, event: Event) -> list[Change]:
        if isinstance(event, ToolFinished) and not event.address:
            call_id = event.result.call_id
            if call_id not in self.conversation.calls and call_id not in self._arguments:
                messages = (await self.runs.result(self.run_id)).messages
                self._arguments = {c.id: c.arguments for m in messages for c in m.tool_calls}
        return self.conversation.apply(event, self._arguments)


def _with_checksum(text: str) -> str:
    return f"{text}.{zlib.crc32(text.encode()):08x}"
