"""What the readers of the three protocols' streams have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from safepoint._errors import ModelError, recurring_error
from safepoint._messages import Finish, ModelItem, Opaque, TextDelta, ToolCall, Usage
from safepoint.adapters._history import Json


class Reply(ABC):
    """Folds one stream's events into the items of the model protocol."""

    def __init__(self) -> None:
        self.reason: str | None = None
        """Set by the protocol's final event, and by nothing before it."""
        self.usage: Usage | None = None
        self.explanation = ""
        """What the provider said about a refusal or a failure."""
        self._has_text = False
        self._has_calls = False
        self._held: list[ModelItem] = []
        """A call and what follows it. Only the end tells whether a refusal cut it short."""

    @abstractmethod
    def read(self, event: Json) -> Sequence[ModelItem]:
        """The items that this event completes."""

    def text(self, text: str | None) -> Sequence[ModelItem]:
        if not text:
            return ()
        if not self._has_text:
            self._has_text = bool(text.strip())
        if not self._held:
            return (TextDelta(text),)
        held, self._held = self._held, []
        return (*held, TextDelta(text))

    def part(self, part: ToolCall | Opaque) -> Sequence[ModelItem]:
        if isinstance(part, ToolCall):
            self._has_calls = True
        elif not self._held:
            return (part,)
        self._held.append(part)
        return ()

    def end(self) -> Iterator[ModelItem]:
        """The last items of a stream that has ended. Raises unless it brought an answer."""
        if self.usage is not None:
            yield self.usage
        detail = f" ({self.explanation})" if self.explanation else ""
        if self.reason is None:
            raise ModelError(
                "The stream ended before the reply did. Resume the run to go on; "
                "if it happens every time, check that the base URL speaks this protocol."
            )
        if self.reason == "error":
            raise ModelError(f"The provider did not finish the reply{detail}. Resume the run.")
        if self.reason == "refusal" and not self._has_text:
            raise recurring_error(
                f"The model refused to answer{detail}. Resume the run with another prompt or model."
            )
        if self.reason == "length" and not (self._has_text or self._has_calls):
            raise recurring_error(
                "The model reached its token limit before it said anything. "
                "Raise the limit in the model's settings, then resume the run."
            )
        if self.reason != "refusal":
            yield from self._held
        yield Finish("tool_calls" if self.reason == "stop" and self._has_calls else self.reason)


def openai_usage(usage: Json, input_name: str, output_name: str) -> Usage:
    """The counts of either OpenAI protocol, which differ in their names alone."""
    inputs = usage.get(input_name) or 0
    cache = usage.get(f"{input_name}_details") or {}
    return Usage(
        inputs,
        # Some compatible servers count reasoning in the total alone.
        max(usage.get(output_name) or 0, (usage.get("total_tokens") or 0) - inputs),
        cache_read_tokens=cache.get("cached_tokens") or 0,
        cache_write_tokens=cache.get("cache_write_tokens") or 0,
        reasoning_tokens=(usage.get(f"{output_name}_details") or {}).get("reasoning_tokens") or 0,
    )
