"""Stop hooks: what they see, and the built-in ones (S1, S3)."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from decimal import Decimal

from safepoint._checks import check_count
from safepoint._errors import MissingExtra
from safepoint._journal import codec, limits
from safepoint._journal.models import Spent, total_usage
from safepoint._messages import Message, ToolCall, Usage
from safepoint._prices import Money, Price, cost_of, money


class Tally:
    """The usage and the cost of a list of model calls that only grows (S2)."""

    def __init__(self, spent: Sequence[Spent], prices: Mapping[str, Price]) -> None:
        self._spent = spent
        self._prices = prices
        self._usage, self._counted = Usage(), 0
        self._cost, self._priced = Decimal(0), 0  # pricing is slow, so it waits until a hook asks

    def usage(self) -> Usage:
        self._usage = total_usage(self._spent[self._counted :], self._usage)
        self._counted = len(self._spent)
        return self._usage

    def cost(self) -> Decimal | None:
        try:
            for spent in self._spent[self._priced :]:
                self._cost += cost_of(spent, self._prices)
                self._priced += 1
        except (LookupError, MissingExtra):
            return None
        return self._cost


class Progress:
    """What a stop hook sees. The counts span its agent's subtree, and the run's whole life."""

    __slots__ = ("_tally", "calls", "max_rounds", "messages", "model", "usage")

    def __init__(
        self, tally: Tally, calls: int, max_rounds: int, model: str, messages: Sequence[Message]
    ) -> None:
        self._tally = tally
        self.calls: int = calls
        """Model calls made, those in flight included."""
        self.max_rounds: int = max_rounds
        self.usage: Usage = tally.usage()
        self.model: str = model
        """The name of the model that has just replied, or is about to be called."""
        self.messages: Sequence[Message] = messages
        """The history of the agent that uses that model."""

    @property
    def cost(self) -> Decimal | None:
        """The money spent, or None if a model that was used has no known price."""
        return self._tally.cost()


StopHook = Callable[[Progress], str | Awaitable[str | None] | None]
"""A sync or async callable that returns the reason to stop, or None to go on."""


class Budget:
    """Stops at or above a cap on tokens (input plus output) or on money.

    `prices` maps a model's name to its price. Other models' come from genai-prices, in dollars.
    """

    def __init__(
        self,
        *,
        tokens: int | None = None,
        cost: Money | None = None,
        prices: Mapping[str, Price] | None = None,
    ) -> None:
        if tokens is None and cost is None:
            raise ValueError("a Budget needs tokens, cost or both")
        self.tokens = None if tokens is None else check_count("tokens", tokens)
        self.cost = None if cost is None else money("cost", cost)
        self.prices = dict(prices or {})
        if self.cost == 0:
            raise ValueError("cost must be above zero")
        if not all(isinstance(price, Price) for price in self.prices.values()):
            raise TypeError("prices must map each model's name to a safepoint.Price")

    def __call__(self, progress: Progress) -> str | None:
        tokens = progress.usage.input_tokens + progress.usage.output_tokens
        if self.tokens is not None and tokens >= self.tokens:
            return f"{tokens} tokens are spent, and the cap is {self.tokens}"
        if self.cost is None:
            return None
        if (spent := progress.cost) is None:
            return "the cost is unknown, for a model has no price"
        if spent >= self.cost:
            return f"{spent.normalize():f} is spent, and the cap is {self.cost:f}"
        return None


class MaxCalls:
    """Allows exactly this many model calls."""

    def __init__(self, calls: int) -> None:
        self.calls = check_count("calls", calls)

    def __call__(self, progress: Progress) -> str | None:
        if progress.calls >= self.calls:
            return f"{progress.calls} model calls are made, and the cap is {self.calls}"
        return None


class MaxRepeats:
    """Stops when this many replies in a row make the same calls with the same arguments."""

    def __init__(self, repeats: int = 5) -> None:
        self.repeats = check_count("repeats", repeats)

    def __call__(self, progress: Progress) -> str | None:
        repeated, count = None, 0
        for message in reversed(progress.messages):
            if message.role == "tool":
                continue
            calls = sorted(map(_signature, message.tool_calls))
            if not calls or calls != (repeated or calls):
                return None
            repeated, count = calls, count + 1
            if count >= self.repeats:
                return f"the same call to {calls[0][0]} came {count} times in a row"
        return None


def _signature(call: ToolCall) -> tuple[str, str]:
    """Equal for two calls that differ only in how their JSON is written."""

    def number(text: str) -> int | float:
        return int(value) if (value := float(text)).is_integer() else value

    if codec.is_deeper_than(limits.ARGUMENT_DEPTH, call.arguments):  # from before that limit
        return call.name, call.arguments
    return call.name, json.dumps(json.loads(call.arguments, parse_float=number), sort_keys=True)


def given_prices(hooks: Iterable[StopHook]) -> dict[str, Price]:
    budgets = [hook for hook in hooks if isinstance(hook, Budget)]
    return {name: price for budget in budgets for name, price in budget.prices.items()}


def caps_money(hooks: Iterable[StopHook]) -> bool:
    return any(isinstance(hook, Budget) and hook.cost is not None for hook in hooks)


def may_wait(hook: Callable[..., object]) -> bool:
    return inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(type(hook).__call__)
