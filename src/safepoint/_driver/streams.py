"""Reads one reply from a model. No chunk enters the engine: it hears of the reply at its end."""

import anyio.lowlevel

from safepoint._driver.entry import CHUNKS_BETWEEN_YIELDS, Work, close_source
from safepoint._driver.setting import Setting
from safepoint._engine.commands import CallModel
from safepoint._engine.inputs import Replied
from safepoint._errors import ModelError, recurring_error
from safepoint._journal import codec, limits
from safepoint._journal.data import copy_json
from safepoint._journal.transcript import MessageView, counts_of
from safepoint._messages import Finish, Opaque, Request, TextDelta, ToolCall, Usage
from safepoint._tools.results import sole


class _Parts:
    """The items of a stream so far."""

    __slots__ = ("calls", "chunks", "finish", "overlong", "parts", "taken", "usage")

    def __init__(self, chunks: list[str]) -> None:
        self.chunks = chunks  # of text, shared with the run's readers
        self.taken = 0  # how many of them are in `parts`
        self.parts: list[str | ToolCall | Opaque] = []
        self.calls = 0
        self.usage: Usage | None = None
        self.finish: str | None = None
        self.overlong = False

    def take_text(self) -> None:
        if len(self.chunks) > self.taken and (text := "".join(self.chunks[self.taken :])):
            self.parts.append(text)
        self.taken = len(self.chunks)

    def take(self, item: object) -> int:
        """Returns the item's length in characters."""
        if isinstance(item, ToolCall):
            self.take_text()
            self.parts.append(item)
            self.calls += 1
            if self.calls > limits.CALLS_IN_A_REPLY:
                raise self.past(limits.CALLS_IN_A_REPLY, "calls")
            # One call that is too long is refused alone, and does not fail its reply.
            arguments = min(len(str(item.arguments)), limits.ARGUMENT_CHARACTERS)
            return len(str(item.id)) + len(str(item.name)) + arguments
        if isinstance(item, Opaque):
            self.take_text()
            self.parts.append(
                part := Opaque(str(item.provider), copy_json(item.data, "Opaque.data"))
            )
            return len(part.provider) + len(codec.encode(part.data))
        if isinstance(item, Usage):
            counts_of(item)  # a count that is no number is the model's error
            self.usage = item
        elif isinstance(item, Finish):
            self.finish = str(item.reason)
            return len(self.finish)
        else:
            raise ModelError(
                f"a model's stream yielded {type(item).__name__}; it may yield only TextDelta "
                "(with a string), ToolCall, Usage, Opaque and Finish"
            )
        return 0

    def past(self, limit: int, unit: str) -> ModelError:
        self.overlong = True
        return recurring_error(
            f"the model's reply is past the limit of {limit:,} {unit}, so it was cut off; "
            "the run can be resumed"
        )


async def read_reply(setting: Setting, offer: CallModel, work: Work) -> Replied:
    member, feed, entry = setting.member(offer.agent), setting.feed, setting.entry
    history = member.history
    if not member.has_called_model:
        member.has_called_model = True
        history.hide_foreign_parts()
    text_stream = feed.open(history.address)
    reply, whole, error = _Parts(text_stream.chunks), False, None
    items = characters = 0
    try:
        with work.scope:
            request = Request(
                history.instructions, member.role.offered, MessageView(history.visible)
            )
            stream = setting.model(member, offer.model).stream(request)
            try:
                async for item in stream:
                    if entry.callbacks:
                        entry.drain()
                    if work.aborted:
                        break
                    if isinstance(item, TextDelta) and isinstance(item.text, str):
                        feed.write(text_stream, item.text)
                        characters += len(item.text)
                    else:
                        characters += reply.take(item)
                    if characters > limits.REPLY_CHARACTERS:
                        raise reply.past(limits.REPLY_CHARACTERS, "characters")
                    items += 1
                    if not items % CHUNKS_BETWEEN_YIELDS:
                        if items >= limits.REPLY_ITEMS:
                            raise reply.past(limits.REPLY_ITEMS, "chunks")
                        await anyio.lowlevel.checkpoint()
                else:
                    whole = not work.aborted  # a source may swallow its cancellation
            finally:
                if not whole:
                    await close_source(stream)
    except BaseException as caught:
        error = sole(caught)
    reply.take_text()
    feed.close(text_stream)
    sent = history.characters + len(history.instructions or "") + member.role.size
    return Replied(
        offer.agent, reply.parts, whole, reply.usage, reply.finish, error, reply.overlong, sent
    )
