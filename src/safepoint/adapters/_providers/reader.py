"""What the readers of the three protocols' streams have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from safepoint._errors import ModelError, recurring_error
from safepoint._journal.view import CHARACTERS_PER_TOKEN, tokens_in
from safepoint._messages import Finish, Message, ModelItem, Opaque, TextDelta, ThinkingDelta, Usage
from safepoint.adapters._providers import usage
from safepoint.adapters._providers.calls import Draft, assemble
from safepoint.adapters._providers.jsontext import Json

_THINKING_BETWEEN_ESTIMATES = 2000  # characters

_REASONS = {
    word: reason
    for reason, words in {
        "stop": "stop end_turn stop_sequence eos eos_token complete completed",
        "tool_calls": "tool_calls tool_call tool_use function_call",
        "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
        "refusal": "refusal content_filter safety sensitive recitation prohibited_content",
    }.items()
    for word in words.split()
}
_FAILURE = re.compile(
    "error|fail|abort|cancel|time.?out|interrupt|insufficient|overload|malformed|invalid|unexpected"
)


def finish_reason(word: str) -> str | None:
    """What a server's word for an ending means: a reason of `Finish`, "error", or None."""
    word = word.lower()
    return _REASONS.get(word) or ("error" if _FAILURE.search(word) else None)


class Reader(ABC):
    """Turns the events of one reply into the items of the model protocol."""

    def __init__(self) -> None:
        self.on_content: Callable[[], None] = lambda: None
        """Called for content that completes no item, so that it is not taken for a stall."""
        self._has_given = False
        """Text or an opaque part has been handed on, and cannot be taken back."""
        self._reason: str | None = None
        """Set by the protocol's final event, and by nothing before it."""
        self._explanation = ""
        """What the provider said about a refusal or a failure."""
        self._error: Json | None = None
        """The provider's own account of a failure, if it gave one."""
        self._has_text = False
        self._held: list[Draft | TextDelta | Opaque] = []
        """The first call and all that follows it. Only the end tells which calls stand."""
        self._opaque: list[Json] = []
        self._earlier_usage: Usage | None = None
        self._usage: Usage | None = None
        self._usage_is_final = False
        self._request_size = 0
        self._written = 0
        self._thought = 0

    @property
    def has_content(self) -> bool:
        """Whether the model has written anything, so that the request was not refused."""
        return bool(self._has_given or self._held or self._written or self._thought)

    def read(self, event: Json, request_size: int) -> Sequence[ModelItem]:
        """The items that this event completes. The size, in bytes, serves for estimates."""
        self._request_size = request_size
        return self._read(event)

    @abstractmethod
    def _read(self, event: Json) -> Sequence[ModelItem]: ...

    def go_on(self) -> Message | None:
        """If the server paused, the reply so far, to be sent back; the next stream continues it."""
        return None

    def end(self) -> Iterator[ModelItem]:
        """The last items of a stream that has ended. Raises, before any, unless it is an answer."""
        drafts = [item for item in self._held if isinstance(item, Draft)]
        calls = assemble(drafts, limited=self._reason == "length")
        reason = self._checked_reason(has_calls=bool(calls))
        if self._usage or self._earlier_usage or self._thought:
            yield self._usage_so_far()
        if reason == "refusal":  # it may have cut a call short
            yield from (item for item in self._held if isinstance(item, TextDelta))
        else:
            for item in self._held:
                if not isinstance(item, Draft):
                    yield item
                elif item in calls:
                    yield calls[item]
                    yield from self._after_call(item)
                else:
                    yield from self._in_place_of_call(item)
            yield from self._closing_parts(list(calls))
        yield Finish("tool_calls" if reason == "stop" and calls else reason)

    def salvage(self) -> Iterator[ModelItem]:
        """What is kept of a stream that broke: its usage, and all that was held but the calls."""
        if self._request_size or self._earlier_usage:  # an event has come, so the model has run
            yield self._usage_so_far()
        yield from self._drop_calls()

    def _checked_reason(self, *, has_calls: bool) -> str:
        detail = f" ({self._explanation})" if self._explanation else ""
        if self._reason is None:
            raise ModelError(
                f"The stream ended before the reply did{detail}. Resume the run to go on; "
                "if it happens every time, check that the base URL speaks this protocol."
            )
        if self._reason == "error":
            error = ModelError(f"The provider did not finish the reply{detail}. Resume the run.")
            vars(error)["body"] = self._error  # where the SDKs' errors have it
            raise error
        if self._reason == "refusal" and not self._has_text:
            raise recurring_error(
                f"The model refused to answer{detail}. Resume the run with another prompt or model."
            )
        if self._reason == "length" and not (self._has_text or has_calls):
            raise recurring_error(
                f"The model reached its token limit before it said anything{detail}. "
                "Raise the limit in the model's settings, then resume the run."
            )
        if self._reason == "tool_calls" and not (self._has_text or has_calls):
            raise ModelError(
                "The provider said that the model called a tool, but the stream held none. Resume "
                "the run; if it happens every time, check that the server can stream tool calls."
            )
        return self._reason

    def _after_call(self, draft: Draft) -> Sequence[Opaque]:
        """What the server wants back with this call."""
        return ()

    def _in_place_of_call(self, draft: Draft) -> Sequence[Opaque]:
        """What stays of a call that is dropped."""
        return ()

    def _closing_parts(self, drafts: list[Draft]) -> Sequence[Opaque]:
        """What the server wants back with a whole reply that has these calls."""
        return ()

    def _text(self, text: str | None) -> Sequence[ModelItem]:
        if not text:
            return ()
        self._written += len(text)
        if not self._has_text:
            self._has_text = bool(text.strip())
        return self._give(TextDelta(text))

    def _thinking(self, text: str) -> Sequence[ModelItem]:
        """Hand on thinking, and an estimate now and then, for a cancel leaves no chance for one."""
        if not text:
            return ()
        before, self._thought = self._thought, self._thought + len(text)
        if before // _THINKING_BETWEEN_ESTIMATES == self._thought // _THINKING_BETWEEN_ESTIMATES:
            return (ThinkingDelta(text),)
        return self._usage_so_far(), ThinkingDelta(text)

    def _part(self, provider: str, data: Json) -> Sequence[ModelItem]:
        """An opaque part, unless it came before: a provider refuses a history that has it twice."""
        if data in self._opaque:
            return ()
        self._opaque.append(data)
        return self._give(Opaque(provider, data))

    def _give(self, item: TextDelta | Opaque) -> Sequence[ModelItem]:
        if self._held:
            self._held.append(item)
            self.on_content()
            return ()
        self._has_given = True
        return (item,)

    def _add_piece(self, draft: Draft, piece: str) -> None:
        if piece:
            self._written += len(piece)
            draft.pieces.append(piece)
            self.on_content()

    def _drop_calls(self) -> list[TextDelta | Opaque]:
        """Forget the calls so far, and release what was held behind them."""
        released: list[TextDelta | Opaque] = []
        for item in self._held:
            released += self._in_place_of_call(item) if isinstance(item, Draft) else [item]
        self._has_given = self._has_given or bool(released)
        self._held = []
        return released

    def _start_over(self) -> None:
        """The server began the reply anew, which can be followed until something was handed on."""
        if self._has_given:
            raise ModelError("The provider began its reply a second time. Resume the run.")
        self._held, self._opaque = [], []
        self._reason, self._has_text = None, False

    def _close_account(self) -> None:
        """Another message follows, whose usage adds to that of this one."""
        self._earlier_usage = self._usage_so_far()
        self._usage, self._usage_is_final = None, False
        self._written = self._thought = 0

    def _usage_so_far(self) -> Usage:
        current = self._usage or Usage(self._request_size // CHARACTERS_PER_TOKEN)
        if not self._usage_is_final:
            written = tokens_in(self._written + self._thought)
            output = max(current.output_tokens, written)
            current = replace(current, output_tokens=output, estimated=True)
        return usage.total(self._earlier_usage, current) if self._earlier_usage else current
