"""The bodies of the letters in a run's inbox. spec/journal.md says what each means."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from safepoint._journal import codec
from safepoint._journal.records import Record

# A release that knows only format 1 copies any JSON from a letter into the journal. This comes
# before the JSON of a message with media, so that it stops at the letter and writes nothing.
_FORMAT_2 = b"format 2 "


class Letter(Protocol):
    """What is read of a store's `Letter`."""

    @property
    def id(self) -> str: ...
    @property
    def queue(self) -> str: ...
    @property
    def body(self) -> bytes: ...


def message(fields: Mapping[str, Any], cuts: bool = False) -> bytes:
    prefix = _FORMAT_2 if "media" in fields else b""
    return codec.encode({**fields, "cut": True} if cuts else fields, prefix)


def counted_size(body: Mapping[str, Any]) -> int:
    """The bytes of a message that count towards an inbox's limit. Its media have their own."""
    return len(codec.encode({name: value for name, value in body.items() if name != "media"}))


def cancel(
    mode: int, timeout: float | None, recursive: bool, cancels: bool, address: Sequence[str]
) -> bytes:
    fields = {"mode": mode, "timeout": timeout, "recursive": recursive, "cancels": cancels}
    return codec.encode({"op": "cancel", **fields, "address": list(address)})


def loop_command(command: Mapping[str, Any], grant_id: str) -> bytes:
    return codec.encode({"op": "loop", "command": command, "grant_id": grant_id})


def signal(signal_id: str, name: str, value: str) -> bytes:
    return codec.encode({"op": "signal", "id": signal_id, "name": name, "value": value})


def answers(given: Mapping[str, Any], sent: int) -> bytes:
    return codec.encode({"op": "answer", "answers": given, "sent": sent})


def read_body(letter: Letter) -> Record:
    body: Record = codec.decode(letter.body, f"message {letter.id!r}", _FORMAT_2)
    return body


def messages_in(letters: Iterable[Letter]) -> list[Record]:
    """The waiting messages, as a checkpoint holds them."""
    return [
        {"id": letter.id, "queue": letter.queue, "body": read_body(letter)}
        for letter in letters
        if letter.queue != "control"
    ]
