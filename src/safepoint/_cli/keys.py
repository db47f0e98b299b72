"""Masks API keys on the terminal and in the journal, but never in what a tool receives."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from safepoint._journal import codec, letters
from safepoint.adapters._keys import keys_in_use
from safepoint.stores._overrides import may_share_live
from safepoint.stores._protocol import Claim, Letter, Store, Write, Written
from safepoint.stores._serving import LiveSource, LiveUpdate, Piece, Sending, must_serve

MASK = "***"
_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_KEPT = 3  # characters of a key that stay, so that a stream need not hold back every "s"
_UNMISTAKABLE = 16  # a shorter key may be a part of other text, as "sk-1234" is of "task-12345"

# The field of each kind of record that only people and the model read. A resumed tool is given
# its arguments, its answers and the host's data from the journal, so all else is saved as it is.
_PROSE_FIELDS = {
    "instructions": "text",
    "user": "text",
    "custom": "text",
    "result": "text",
    "child_end": "text",
    "end": "detail",
    "loop": "event",
}


class Keys:
    """A set of API keys, and their masking in text."""

    def __init__(self, keys: Iterable[str]) -> None:
        secret = {key for key in map(str.strip, keys) if _is_secret(key)}
        self.known = sorted(secret, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(_pattern_for, self.known)) or "(?!)")

    @classmethod
    def of_this_process(cls) -> "Keys":
        """The keys in the environment, and those of the models that exist now."""
        return cls([*(os.environ.get(name, "") for name in _KEY_VARIABLES), *keys_in_use()])

    def mask(self, text: str) -> str:
        return self.pattern.sub(_masked, text) if self.known else text

    def mask_json(self, value: Any) -> Any:
        """Mask every string of a JSON value."""
        if isinstance(value, dict):
            return {self.mask(name): self.mask_json(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask_json(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value


def _is_secret(key: str) -> bool:
    """False for a local server's placeholder, such as "anything", which is an ordinary word."""
    return len(key) >= (6 if key.startswith("sk-") else 8 if any(map(str.isdigit, key)) else 12)


def _pattern_for(key: str) -> str:
    if len(key) >= _UNMISTAKABLE:
        return re.escape(key)
    return rf"(?<![A-Za-z0-9_-]){re.escape(key)}(?![A-Za-z0-9_-])"


def _masked(match: re.Match[str]) -> str:
    return match[0][:_KEPT] + MASK


class StreamMasker:
    """Masks keys in text that comes in pieces, by holding back what may become one."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._before = " "  # the character before the held text, which tells if a word begins
        self._held = ""  # its first characters have been shown, for a mask keeps them
        self.length = 0  # of all that was fed

    def feed(self, piece: str) -> str:
        """The text that can be shown now."""
        self.length += len(piece)
        return self._release(self._before + self._held + piece, is_last=False)

    def finish(self) -> str:
        """The text that was still held back."""
        return self._release(self._before + self._held, is_last=True)

    def _release(self, text: str, *, is_last: bool) -> str:
        pieces: list[str] = []
        position = 1
        while True:
            held_from = len(text) if is_last else self._start_of_unfinished_key(text, position)
            match = self._keys.pattern.search(text, position)
            if match is None or match.start() >= held_from:
                break
            pieces += text[position : match.start()], _masked(match)
            position = match.end()
        pieces.append(text[position : held_from + _KEPT])
        shown = len(self._held[:_KEPT])
        self._before, self._held = text[held_from - 1], text[held_from:]
        return "".join(pieces)[shown:]

    def _start_of_unfinished_key(self, text: str, position: int) -> int:
        """Where the text's end may turn out to be a key, or else the text's length."""
        starts = (
            start
            for key in self._keys.known
            for start in range(max(position, len(text) - len(key)), len(text))
            if text[start] == key[0] and key.startswith(text[start:])
        )
        return min(starts, default=len(text))


class _MaskedSource:
    """Live text, which a store keeps on its disk just as it does the journal."""

    def __init__(self, source: LiveSource, keys: Keys) -> None:
        self._source = source
        self._keys = keys
        self._streams: dict[str, tuple[StreamMasker, int]] = {}  # with the length that is given

    def take(self) -> LiveUpdate | None:
        if (update := self._source.take()) is None:
            return None
        pieces = []
        for stream, _, text in update.pieces:
            masker, offset = self._streams.get(stream) or (StreamMasker(self._keys), 0)
            if masked := masker.feed(text):
                pieces.append(Piece(stream, offset, masked))
            self._streams[stream] = (masker, offset + len(masked))
        for stream in update.dropped:
            self._streams.pop(stream, None)
        return LiveUpdate(pieces, update.dropped)


class MaskingStore:
    """Wraps a store, and masks keys in the prompts, replies and results that it saves."""

    def __init__(self, store: Store, keys: Keys) -> None:
        self.wrapped = store
        self._keys = keys
        self._encoded_keys = [json.dumps(key)[1:-1].encode() for key in keys.known]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    async def append(self, claim: Claim, write: Write) -> Written:
        if self._holds_a_key(write.entry):
            records = codec.decode(write.entry, "a write")
            for record in records:
                self._mask_record(record)
            write = replace(write, entry=codec.encode(records))
        return await self.wrapped.append(claim, write)

    async def post(self, run_id: str, letter: Letter) -> bool:
        return await self.wrapped.post(run_id, self._masked_letter(letter))

    async def _send_letter(self, run_id: str, sending: Sending) -> bool:
        masked = sending._replace(letter=self._masked_letter(sending.letter))
        return await must_serve(self.wrapped, "sending").send_letter(run_id, masked)

    def _share_live(self, claim: Claim, source: LiveSource) -> None:
        if may_share_live(serving := must_serve(self.wrapped, "live text")):
            serving.share_live(claim, _MaskedSource(source, self._keys))

    def _masked_letter(self, letter: Letter) -> Letter:
        if self._holds_a_key(letter.body):
            body = letters.read_body(letter)
            self._mask_field(body, "text")
            letter = replace(letter, body=letters.message(body))
        return letter

    def _holds_a_key(self, document: bytes) -> bool:
        return any(key in document for key in self._encoded_keys)

    def _mask_record(self, record: dict[str, Any]) -> None:
        if record["k"] == "reply":
            self._mask_parts(record["parts"])
        elif record["k"] == "view":  # a summary, or what the host's own function has made
            for message in record["messages"]:
                if isinstance(message, dict):
                    self._mask_parts(message["parts"])
        elif record["k"] in _PROSE_FIELDS and record.get("via") != "task":  # a call's argument
            self._mask_field(record, _PROSE_FIELDS[record["k"]])
            self._mask_parts(record.get("content", []))

    def _mask_parts(self, parts: list[Any]) -> None:
        """Text and results. The other parts are calls, files, and blocks that may be signed."""
        for position, part in enumerate(parts):
            if isinstance(part, str):
                parts[position] = self._keys.mask(part)
            elif part[0] == "result":
                part[3] = self._keys.mask(part[3])

    def _mask_field(self, document: dict[str, Any], field: str) -> None:
        if field in document:
            document[field] = self._keys.mask_json(document[field])
