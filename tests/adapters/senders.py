"""Streams that tell a known list of calls, as a careful server would or as a careless one does."""

import json
from dataclasses import dataclass, replace
from itertools import pairwise

from hypothesis import strategies as st

# Braces, quotes and keys that repeat at depth are what makes one piece look like a new call.
KEYS = st.sampled_from(["a", "b", "{"])
VALUES = st.recursive(
    st.integers(0, 12) | st.sampled_from(["", "{}", '{"a": 1}', "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@dataclass(frozen=True)
class Wire:
    """One sending of a call."""

    index: int
    id: str
    name: str
    pieces: tuple
    finished: bool = True

    @property
    def text(self):
        return "".join(self.pieces)

    @property
    def call(self):
        return self.name, json.loads(self.text)


@st.composite
def pieces_of(draw, text):
    likely = [n for n, character in enumerate(text) if character == "{" or text[n - 1] == "}"]
    cuts = draw(st.sets(st.sampled_from(likely) | st.integers(0, len(text)), max_size=4))
    cuts = sorted({0, len(text), *cuts})
    return tuple(text[start:end] for start, end in pairwise(cuts))


@st.composite
def calls(draw, *, alike=False):
    """Calls in order. Unless `alike`, a serial number sets each one's arguments apart."""
    wires = []
    for index in range(draw(st.integers(1, 3))):
        value = draw(st.dictionaries(KEYS, VALUES, max_size=2))
        text = json.dumps(value if alike else value | {"n": index})
        name = draw(st.sampled_from(["pay", "ship"]))
        wires.append(Wire(index, f"c{index}", name, draw(pieces_of(text))))
    return wires


@st.composite
def with_copies(draw, wire):
    """The sendings of one call, of which the last is whole."""
    habit = draw(st.sampled_from(["once", "again", "in one piece", "restart", "placeholder"]))
    if habit == "again":
        return [wire, replace(wire, pieces=draw(pieces_of(wire.text)))]
    if habit == "in one piece":
        return [wire, replace(wire, pieces=(json.dumps(wire.call[1], separators=(",", ":")),))]
    if habit == "restart":
        start = wire.pieces[: draw(st.integers(0, len(wire.pieces) - 1))]
        return [replace(wire, pieces=start, finished=False), wire]
    return [replace(wire, pieces=("{}",)), wire] if habit == "placeholder" else [wire]


@st.composite
def interleaved(draw, sequences):
    """The sequences as one, each in its own order, and begun in theirs."""
    waiting, begun, merged = [list(sequence) for sequence in sequences], [], []
    while waiting or begun:
        choice = draw(st.integers(0, len(begun) - (not waiting)))
        if choice == len(begun):
            begun.append(waiting.pop(0))
        merged.append(begun[choice].pop(0))
        begun = [sequence for sequence in begun if sequence]
    return merged


class Chat:
    def __init__(self, *, always_named=False):
        self.always_named = always_named

    def start(self, message_id):
        return [self.chunk({"role": "assistant"}), self.chunk({"content": ""})]

    def chunk(self, delta, reason=None):
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    def text(self, words):
        return [self.chunk({"content": words})]

    def send(self, wire):
        for number, piece in enumerate(wire.pieces or ("",)):
            entry = {"index": wire.index, "function": {"arguments": piece}}
            if number == 0 or self.always_named:
                entry["id"], entry["function"]["name"] = wire.id, wire.name
            yield self.chunk({"tool_calls": [entry]})

    def end(self, wires, limited=False):
        return [self.chunk({}, "length" if limited else "tool_calls")]

    def message(self, message_id, events):
        return [event | {"id": message_id} for event in [*self.start(message_id), *events]]


class Messages:
    def text(self, words):
        block = {"type": "text", "text": words}
        return [{"type": "content_block_start", "index": 9, "content_block": block}]

    def send(self, wire):
        block = {"type": "tool_use", "id": wire.id, "name": wire.name, "input": {}}
        yield {"type": "content_block_start", "index": wire.index, "content_block": block}
        for piece in wire.pieces:
            delta = {"type": "input_json_delta", "partial_json": piece}
            yield {"type": "content_block_delta", "index": wire.index, "delta": delta}
        if wire.finished:
            yield {"type": "content_block_stop", "index": wire.index}

    def end(self, wires, limited=False):
        delta = {"stop_reason": "max_tokens" if limited else "tool_use"}
        return [{"type": "message_delta", "delta": delta}, {"type": "message_stop"}]

    def message(self, message_id, events):
        return [{"type": "message_start", "message": {"id": message_id}}, *events]


class Responses:
    def item(self, wire, arguments):
        fields = {"call_id": wire.id, "name": wire.name, "arguments": arguments}
        return {"type": "function_call", **fields}

    def event(self, kind, index, **fields):
        return {"type": f"response.{kind}", "output_index": index, **fields}

    def text(self, words):
        added = self.event("output_item.added", 9, item={"type": "message"})
        return [added, self.event("output_text.delta", 9, delta=words)]

    def send(self, wire):
        yield self.event("output_item.added", wire.index, item=self.item(wire, ""))
        for piece in wire.pieces:
            yield self.event("function_call_arguments.delta", wire.index, delta=piece)
        if wire.finished:
            yield self.event("output_item.done", wire.index, item=self.item(wire, wire.text))

    def end(self, wires, limited=False):
        response = {"output": [self.item(wire, wire.text) for wire in wires]}
        return [
            {"type": f"response.{'incomplete' if limited else 'completed'}", "response": response}
        ]

    def message(self, message_id, events):
        return [{"type": "response.created", "response": {"id": message_id}}, *events]


def sender(protocol):
    if protocol == "chat":
        return st.builds(Chat, always_named=st.booleans())
    return st.just(Messages() if protocol == "messages" else Responses())
