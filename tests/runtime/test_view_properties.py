"""Whatever is said, and however the view is shortened, it stays what M1 promises."""

import json
from dataclasses import replace

import hypothesis.strategies as st
from hypothesis import given, settings

import safepoint as sp
from safepoint._journal import compaction, records
from safepoint._journal.content import Encoder, check_history, media_record
from safepoint._journal.transcript import Transcript
from safepoint._journal.view import CLIP_ON_OVERFLOW, size_of
from tests.support.runs import rule

PICTURE = media_record(sp.Media(b"picture", "image/png"))
OWN = sp.Message("user", [sp.Text("The function's own words.")])

results = st.tuples(
    st.sampled_from([0, 9, 60, 400, CLIP_ON_OVERFLOW, 3 * CLIP_ON_OVERFLOW]),
    st.sampled_from(["ok", "ok", "failed", "unknown"]),
    st.booleans(),
)
talk = st.one_of(
    st.tuples(st.just("steer"), st.sampled_from(["Go.", "Yes.", "Left."])),
    st.tuples(st.just("answer"), st.booleans(), st.booleans()),
    st.tuples(st.just("calls"), st.booleans(), st.lists(results, min_size=1, max_size=4)),
)
shortening = st.one_of(
    st.tuples(st.just("clip"), st.sampled_from([None, 1, 50, 300, 20_000])),
    st.tuples(st.just("overflow"), st.booleans()),
    st.tuples(st.just("summarize"), st.integers(0, 6), st.booleans()),
    st.tuples(st.just("keep_last"), st.integers(0, 6), st.sampled_from(["", "before", "after"])),
    st.tuples(
        st.just("keep_turns"), st.lists(st.booleans(), min_size=1, max_size=5), st.booleans()
    ),
)


class Conversation:
    """Adds records as the engine and the driver do. Each method leaves the model owed a reply."""

    def __init__(self):
        self.journal, self.transcript = [], Transcript()
        self.history, self.view = self.transcript.root, self.transcript.root.view
        self.add(PICTURE)
        self.steer("Go.")

    def add(self, record):
        self.journal.append(json.dumps(record))
        self.transcript.apply(record)

    def reply(self, thinks, *parts, cut=False):
        parts = [*[["opaque", "", len(self.journal)]] * thinks, *parts]
        self.add({"k": "reply", "parts": parts, "usage": [0] * 5} | ({"cut": True} if cut else {}))

    def steer(self, text):
        self.add(records.user(0, text, "steer"))

    def answer(self, thinks, is_cut):
        self.reply(thinks, "Done.", cut=is_cut)
        self.add(records.user(0, "Yes.", "nudge" if is_cut else "follow_up"))

    def calls(self, thinks, batch):
        ids = [f"{len(self.journal)}.{slot}" for slot in range(len(batch))]
        self.reply(thinks, *(["call", each, "pay", json.dumps({"order": each})] for each in ids))
        for slot, (length, outcome, has_media) in enumerate(batch):
            text, media = f"<{ids[slot]}".ljust(length, ".")[:length], [PICTURE["digest"]]
            self.add(records.result(0, slot, text, outcome, media=media * has_media))

    def clip(self, limit):
        before = self.view.characters
        self.add(records.clip(0, limit))
        assert self.view.characters <= before

    def overflow(self, drops_media):
        before, (expected, _) = self.view.characters, self.view.after_an_overflow()
        self.add(records.overflow(0, 0, drops_media))
        assert drops_media or (self.view.characters < before) == (expected < before)
        for result in results_in(self.view.messages):
            assert len(result.text) <= CLIP_ON_OVERFLOW and not (drops_media and result.media)

    def summarize(self, keep, was_refused):
        old = self.view.messages
        start = compaction.tail_start(old, keep, was_refused)
        if was_refused and any(each.role == "assistant" for each in old):
            assert compaction.droppable(self.view, start)
            beyond = old[start + 1 : len(old) - max(len(old) // 2, len(unanswered(old))) + 1]
            assert all(each.role == "tool" for each in beyond)
        if compaction.droppable(self.view, start):
            self.replace(old[start:], f"Summary {len(self.journal)}.")
            again = compaction.tail_start(self.view.messages, keep, False)
            assert not compaction.droppable(self.view, again)

    def keep_last(self, count, own):
        kept = self.view.messages[-count:] if count else []
        self.replace([OWN] * (own == "before") + kept + [OWN] * (own == "after"))

    def keep_turns(self, pattern, copies):
        """Each message is kept or dropped together with the results that follow it."""
        kept, turn = [], -1
        for message in self.view.messages:
            turn += message.role != "tool"
            if pattern[turn % len(pattern)]:
                kept.append(replace(message) if copies else message)
        if not kept or kept[-1].role != "assistant":
            self.replace(kept)

    def replace(self, proposed, summary=""):
        old = self.view.messages
        new = compaction.completed(old, proposed, self.history.unknown, summary)
        if new != old:
            self.add(records.view(0, 0, compaction.encoded(old, new, Encoder())))
            assert list(map(without_thinking, self.view.messages)) == list(
                map(without_thinking, new)
            )


def results_in(messages):
    return [each.content[0] for each in messages if each.role == "tool"]


def unanswered(messages):
    last = max((at for at, each in enumerate(messages) if each.role != "user"), default=-1)
    return [each for each in messages[last + 1 :] if not is_a_mark(each)]


def is_a_mark(message):
    return message.synthetic and message.text.startswith(compaction.LEFT_OUT)


def without_thinking(message):
    return message.role, [part for part in message.content if not isinstance(part, sp.Opaque)]


def is_subsequence(few, many):
    left = iter(many)
    return all(each in left for each in few)


def check(view, whole):
    check_history(view, "the view")
    assert view[-1].role != "assistant"
    assert view[0] == whole[0]
    assert is_subsequence(unanswered(whole), view)
    marks = "".join(each.text for each in view if is_a_mark(each))
    shown = {result.call_id: result for result in results_in(view)}
    for result in results_in(whole):
        seen = shown.get(result.call_id)
        if seen is None:
            assert result.outcome != "unknown" or f'"{result.call_id}"}}): outcome unknown' in marks
        else:
            assert seen.outcome == result.outcome
            assert seen == result or "left out" in seen.text
    if not marks:  # the function's own words may stand in for a user's
        assert len(view) >= len(whole) and len(shown) == len(results_in(whole))
        needed = [each for each in whole if each.role == "assistant" or OWN not in view]
        said = [without_thinking(each) for each in needed if each.role != "tool"]
        assert is_subsequence(said, map(without_thinking, view))


@rule("M1", "M2", "M3")
@settings(max_examples=300, report_multiple_bugs=False)
@given(st.lists(talk, max_size=5), st.lists(talk | shortening | shortening, max_size=12))
def test_a_view_keeps_what_it_must(opening, steps):
    conversation = Conversation()
    view, whole = conversation.view, conversation.history.messages
    for name, *arguments in opening + steps:
        before, said = list(view.messages), list(whole)
        getattr(conversation, name)(*arguments)
        check(view.messages, whole)
        assert whole[: len(said)] == said
        assert view.characters == sum(map(size_of, view.messages))
        if view.messages[: len(before)] != before:
            assert set(map(id, before)).isdisjoint(map(id, view.messages))
            for at, message in enumerate(view.messages):
                has_thinking = any(isinstance(part, sp.Opaque) for part in message.content)
                assert not has_thinking or view.messages[: at + 1] == before[: at + 1]
    resumed = Transcript()
    for line in conversation.journal:
        resumed.apply(json.loads(line))
    assert resumed.root.view.messages == view.messages
