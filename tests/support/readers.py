"""What a reader of `Runs.events` comes to, and what it should."""

from collections import defaultdict

import safepoint as sp
from safepoint._api.following import Follower
from safepoint._engine.ledger import load
from safepoint.testing import ScriptedModel

DELTAS = (sp.TextDelta, sp.ThinkingDelta, sp.ReplyDiscarded)
COMPLETED, FAILED = sp.RunEnded(sp.Status.COMPLETED), sp.RunEnded(sp.Status.FAILED)


def in_turn(*replies):
    """A model that gives the next reply to each request, so also to a retry."""
    remaining = iter(replies)
    return ScriptedModel(lambda request: next(remaining))


async def read_all(runs, after=None, run_id="r", **options):
    return [item async for item in runs.events(run_id, after=after, **options)]


async def read_now(store, after=None, **options):
    return [item async for item in Follower(store, "r", {}, after=after, follow=False, **options)]


async def read_until(reader, text):
    """Goes on until the text and thinking that it has read end with this."""
    items = []
    while not "".join(e.text for _, e in items if isinstance(e, DELTAS[:2])).endswith(text):
        items.append(await anext(reader))
    return items


def events_of(items):
    return [event for _, event in items]


def text_of(items):
    """By address, with each `ReplyDiscarded` applied."""
    texts = defaultdict(str)
    for _, event in items:
        if isinstance(event, sp.TextDelta):
            assert event.text
            texts[event.address] += event.text
        elif isinstance(event, sp.ReplyDiscarded):
            assert event.text
            assert texts[event.address].endswith(event.text)
            texts[event.address] = texts[event.address].removesuffix(event.text)
    return {address: text for address, text in texts.items() if text}


def thinking_of(items):
    texts = defaultdict(str)
    for _, event in items:
        if isinstance(event, sp.ThinkingDelta):
            texts[event.address] += event.text
    return dict(texts)


def others_of(items):
    return [event for _, event in items if not isinstance(event, DELTAS)]


async def saved_text(store, run_id="r"):
    histories = load((await store.read(run_id)).entries, run_id).transcript.histories
    texts = {
        each.address: "".join(m.text for m in each.messages if m.role == "assistant")
        for each in histories
    }
    return {address: text for address, text in texts.items() if text}
