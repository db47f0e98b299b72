"""What a model, a hook or a session is given in place of a copy of the messages."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import overload

from safepoint._messages import Message


class MessagePrefix(Sequence[Message]):
    """A read-only view of the first messages of a list that only grows."""

    __slots__ = ("_length", "_messages")

    def __init__(self, messages: list[Message], length: int | None = None) -> None:
        self._messages = messages
        self._length = len(messages) if length is None else length

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if len(self._messages) == self._length:
            return self._messages[index]
        chosen = range(self._length)[index]
        if isinstance(chosen, int):
            return self._messages[chosen]
        return [self._messages[position] for position in chosen]

    def __iter__(self) -> Iterator[Message]:
        return islice(self._messages, self._length)

    def __repr__(self) -> str:
        return f"MessagePrefix({list(self)!r})"
