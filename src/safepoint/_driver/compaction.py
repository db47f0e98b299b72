"""Measures a view, and makes a shorter one: by a summary, or by the user's function (M2, M3)."""

import inspect
import math

from safepoint._driver import streams
from safepoint._driver.entry import Work
from safepoint._driver.feed import Feed
from safepoint._driver.setting import Member, Setting
from safepoint._engine.commands import Compact, Measure
from safepoint._engine.inputs import Compacted, Measured
from safepoint._errors import ModelError
from safepoint._failures import Failure
from safepoint._journal import compaction
from safepoint._journal.content import Encoder
from safepoint._journal.view import clip, size_of, tokens_in
from safepoint._messages import Message, Request, Text, ToolCall
from safepoint._options import Compactor, Summarize

_REFUSALS = ("refusal", "content_filter")


def measure(setting: Setting, asked: Measure) -> Measured:
    member = setting.member(asked.agent)
    view = member.history.view
    start = compaction.tail_start(view.messages, asked.keep, asked.was_refused)
    summarizes = isinstance(member.definition.compact, Summarize)
    droppable = compaction.droppable(view, start) if summarizes else 0
    sizes = (view.characters, droppable, member.fixed_size)
    after_an_overflow = view.after_an_overflow() if asked.was_refused else (0, False)
    return Measured(asked.agent, _tokens(member), *sizes, *after_an_overflow)


def _tokens(member: Member) -> int:
    view = member.history.view
    reported, characters_then = view.reported
    estimated = tokens_in(view.characters + member.fixed_size)
    return max(estimated, reported + tokens_in(view.characters - characters_then))


async def compact(setting: Setting, offer: Compact, work: Work) -> Compacted:
    member = setting.member(offer.agent)
    how = member.definition.compact
    assert how is not None
    if isinstance(how, Summarize):
        return await _summarize(setting, member, how, offer, work)
    try:
        with work.scope:
            return await _run_function(member, how, offer)
    except BaseException as error:
        return Compacted(offer.agent, False, error=error)
    return Compacted(offer.agent, False)


async def _run_function(member: Member, function: Compactor, offer: Compact) -> Compacted:
    view = member.history.view.messages
    proposed = function(list(view), math.inf if offer.was_refused else _tokens(member))
    if inspect.isawaitable(proposed):
        proposed = await proposed
    if proposed is not None and not isinstance(proposed, list | tuple):
        raise TypeError(f"compact must return messages or None, not {type(proposed).__name__}")
    if proposed is None or list(proposed) == view:
        return Compacted(offer.agent, True)
    return _as_input(offer, view, compaction.completed(view, proposed, member.history.unknown))


async def _summarize(
    setting: Setting, member: Member, how: Summarize, offer: Compact, work: Work
) -> Compacted:
    view = member.history.view.messages
    start = compaction.tail_start(view, offer.keep, offer.was_refused)
    text = compaction.as_text(view[:start])
    prompt = Message("user", (Text(clip(text, max(len(text) >> offer.halvings, 1))),))
    model = setting.model(member, offer.model, offer.fallback)
    model = model if how.model is None or offer.fallback is not None else how.model
    request = Request(how.instructions, (), [prompt])
    unseen = streams.Reply(Feed(), ())
    call = await streams.read(setting, offer, work, model, request, unseen, size_of(prompt))
    if not call.whole:
        return Compacted(offer.agent, False, call=call, error=call.error)
    summary = "".join(part for part in call.parts if isinstance(part, str)).strip()
    if not summary or call.finish in _REFUSALS or any(isinstance(p, ToolCall) for p in call.parts):
        error = ModelError("the model gave no summary, so the view is as it was; resume the run")
        call = call._replace(failure=Failure(may_pass=True))
        return Compacted(offer.agent, False, call=call, error=error)
    summary += " [The summary was cut off here.]" * (call.finish == "length")
    shorter = compaction.completed(view, view[start:], member.history.unknown, summary)
    return _as_input(offer, view, shorter)._replace(call=call)


def _as_input(offer: Compact, old: list[Message], new: list[Message]) -> Compacted:
    if new == old:
        return Compacted(offer.agent, True)
    encoder = Encoder()
    return Compacted(offer.agent, True, compaction.encoded(old, new, encoder), encoder.media)
