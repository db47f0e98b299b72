"""The names of live streams, by which a reader matches one with its `reply` record (V3)."""

from typing import NamedTuple, Self

_SALT_KEPT = 8


class Attempt(NamedTuple):
    """One model call. It has a stream of text and one of thinking, and leaves one record."""

    activation: str
    number: int  # of the conversation
    ordinal: int  # the conversation's replies before it

    def stream(self, is_thinking: bool) -> str:
        kind = "thinking" if is_thinking else "text"
        return f"{self.activation}.{self.number}.{self.ordinal}.{kind}"

    @classmethod
    def of(cls, stream: str) -> tuple[Self, bool]:
        """The inverse of `stream`."""
        activation, number, ordinal, kind = stream.rsplit(".", 3)
        return cls(activation, int(number), int(ordinal)), kind == "thinking"


def activation_name(salt: str, token: int) -> str:
    """The token alone would not do: a fork's journal has the tokens of another run too."""
    return f"{salt[:_SALT_KEPT]}-{token}"
