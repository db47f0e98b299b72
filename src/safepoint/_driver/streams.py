"""Reads one reply from a model. No chunk enters the engine: it hears of the reply at its end."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio.lowlevel

from safepoint._driver.definition import reference
from safepoint._driver.entry import CHUNKS_BETWEEN_YIELDS, Work, close_source
from safepoint._driver.feed import Feed
from safepoint._driver.live import Segment
from safepoint._driver.setting import Setting
from safepoint._engine.commands import CallModel, Compact
from safepoint._engine.inputs import Replied
from safepoint._errors import ModelError, recurring_error
from safepoint._eventloop import EventLoop
from safepoint._failures import Failure, classify, on_content
from safepoint._journal import codec, limits
from safepoint._journal.data import copy_json
from safepoint._journal.models import counts_of
from safepoint._journal.prefix import MessagePrefix
from safepoint._messages import (
    Address,
    Finish,
    Model,
    Opaque,
    Request,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    Usage,
)
from safepoint._tools.results import sole

_NO_FAILURE = Failure()


class Reply:
    """The items of a stream so far."""

    __slots__ = (
        "calls",
        "feed",
        "finish",
        "overlong",
        "parts",
        "pushed",
        "segments",
        "shown",
        "taken",
        "usage",
    )

    def __init__(self, feed: Feed, address: Address) -> None:
        self.feed = feed
        self.shown = feed.open(address)  # its chunks are shared with the run's readers
        self.segments: list[Segment] = [(False, self.shown.chunks)]  # and with the store
        self.taken = 0  # how many of them are in `parts`
        self.parts: list[str | ToolCall | Opaque] = []
        self.calls = self.pushed = 0
        self.usage: Usage | None = None
        self.finish: str | None = None
        self.overlong = False

    def take_text(self) -> None:
        chunks = self.shown.chunks
        if len(chunks) > self.taken and not self.shown.is_thinking:
            text = "".join(chunks[self.taken :])
            if self.parts and isinstance(self.parts[-1], str):  # thinking came between
                self.parts[-1] += text
            elif text:
                self.parts.append(text)
        self.taken = len(chunks)

    def switch(self) -> None:
        """From text to thinking, or back."""
        last = self.shown
        self.take_text()
        self.feed.close(last)
        self.shown, self.taken = self.feed.open(last.address), 0
        self.shown.is_thinking = not last.is_thinking
        self.segments.append((self.shown.is_thinking, self.shown.chunks))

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
        if isinstance(item, ThinkingDelta) and isinstance(item.text, str):
            if not self.shown.is_thinking:
                self.switch()
            self.feed.write(self.shown, item.text)
            return len(item.text)
        if isinstance(item, Usage):
            counts_of(item)  # a count that is no number is the model's error
            self.usage = item
        elif isinstance(item, Finish):
            self.finish = str(item.reason)
            return len(self.finish)
        else:
            raise recurring_error(
                f"a model's stream yielded {type(item).__name__}; it may yield only TextDelta "
                "or ThinkingDelta (with a string), ToolCall, Usage, Opaque and Finish"
            )
        return 0

    def push(self, item: object) -> None:
        """From a model call that is no stream."""
        if isinstance(item, TextDelta) and isinstance(item.text, str):
            if self.shown.is_thinking:
                self.switch()
            self.feed.write(self.shown, item.text)
            self.pushed += len(item.text)
        else:
            self.pushed += self.take(item)
        if self.pushed > limits.REPLY_CHARACTERS:
            raise self.past(limits.REPLY_CHARACTERS, "characters")

    def past(self, limit: int, unit: str) -> ModelError:
        self.overlong = True
        return recurring_error(
            f"the model's reply is past the limit of {limit:,} {unit}, so it was cut off; "
            "the run can be resumed"
        )


class _Watchdog:
    """Aborts a stream that has sent no content for too long (E4)."""

    def __init__(self, loop: EventLoop, seconds: float | None, work: Work) -> None:
        self._loop, self._seconds, self._work = loop, seconds, work
        self.error: ModelError | None = None
        self.stop: Callable[[], object] = lambda: None
        self.feed()
        self._look()

    def feed(self) -> None:
        self._fed_at = self._loop.now()

    def see(self, item: object) -> None:
        if isinstance(item, ToolCall | Opaque) or getattr(item, "text", None):
            self.feed()

    def _look(self, fed_at: float | None = None) -> None:
        if fed_at == self._fed_at:
            self.error = ModelError(f"the model sent no content for {self._seconds:g} s")
            self._work.abort()
        elif self._seconds is not None:
            due = self._fed_at + self._seconds
            self.stop = self._loop.call_at(due, partial(self._look, self._fed_at))


def read_reply(
    setting: Setting, offer: CallModel, work: Work, lent: Callable[[Reply], Model] | None = None
) -> Awaitable[Replied]:
    member = setting.member(offer.agent)
    history, model = member.history, setting.model(member, offer.model, offer.fallback)
    view = history.view.for_model(history.model if offer.fallback is None else reference(model))
    request = Request(history.instructions, member.role.offered, MessagePrefix(view))
    sent = history.view.characters + member.fixed_size
    reply = Reply(setting.feed, history.address)
    if setting.live is not None:
        setting.live.begin(offer.agent, reply.segments)
    if lent is not None:  # whose framework makes the spans
        return _read(setting, offer, work, lent(reply), request, reply, sent)
    return read(setting, offer, work, model, request, reply, sent)


def read(
    setting: Setting,
    offer: CallModel | Compact,
    work: Work,
    model: Model,
    request: Request,
    reply: Reply,
    sent: int,
) -> Awaitable[Replied]:
    reading = _read(setting, offer, work, model, request, reply, sent)
    if setting.observer is None:
        return reading
    return setting.observer.model_call(offer.agent, model, request, reading)


async def _read(
    setting: Setting,
    offer: CallModel | Compact,
    work: Work,
    model: Model,
    request: Request,
    reply: Reply,
    sent: int,
) -> Replied:
    feed, entry, whole, error = reply.feed, setting.entry, False, None
    watchdog = None if offer.retry is None else _Watchdog(entry.loop, offer.retry.stall, work)
    token = None if watchdog is None else on_content.set(watchdog.feed)
    items = characters = 0
    try:
        with work.scope:
            stream = model.stream(request)
            try:
                async for item in stream:
                    if entry.callbacks:
                        entry.drain()
                    if work.aborted:
                        break
                    if watchdog is not None:
                        watchdog.see(item)
                    if isinstance(item, TextDelta) and isinstance(text := item.text, str):
                        if reply.shown.is_thinking:
                            reply.switch()
                        feed.write(reply.shown, text)
                        characters += len(text)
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
    if watchdog is not None and token is not None:
        watchdog.stop()
        on_content.reset(token)
        error = watchdog.error or error
    reply.take_text()
    feed.close(reply.shown)
    facts = (reply.usage, reply.finish, error, reply.overlong, sent)
    failure = classify(error) if isinstance(error, Exception) else _NO_FAILURE
    return Replied(offer.agent, reply.parts, whole, *facts, failure)
