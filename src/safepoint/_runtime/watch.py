"""One agent's stop hooks in one activation: their latch, and their tally (S1, S2, S4)."""

import inspect
import time
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

import anyio

from safepoint._api.hooks import Budget, Progress, StopHook
from safepoint._errors import MissingExtra
from safepoint._messages import Usage
from safepoint._prices import Price, cost_of
from safepoint._runtime.conversation import Conversation, History, Spent, usage_of
from safepoint._runtime.scribe import now
from safepoint.machines import latch

if TYPE_CHECKING:
    from safepoint._runtime.runner import Runner


def given_prices(hooks: Sequence[StopHook]) -> dict[str, Price]:
    budgets = [hook for hook in hooks if isinstance(hook, Budget)]
    return {name: price for budget in budgets for name, price in budget.prices.items()}


class Watch:
    def __init__(self, hooks: Sequence[StopHook], talk: Conversation, max_rounds: int) -> None:
        self.max_rounds = max_rounds
        self.may_wait = any(
            inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(type(hook).__call__)
            for hook in hooks
        )
        self.reason: tuple[str, str] | None = None  # the hook's name, and its words
        self._hooks = hooks
        self._counts = [0] * 5
        self._estimated = False
        self._cost = Decimal(0)
        self._unpriced: list[Spent] = []  # pricing is slow, so it waits until a hook asks
        for spent in talk.subtree_spent():
            self._tally(spent)
        self.latch = latch.State(calls=len(self._unpriced))

    def reserve(self) -> None:
        self.latch = latch.step(self.latch, latch.Reserve())[0]

    def count(self, spent: Spent) -> None:
        self.latch, effects = latch.step(self.latch, latch.Count())
        if latch.Effect.TALLY in effects:
            self._tally(spent)

    def _tally(self, spent: Spent) -> None:
        self._counts = [a + b for a, b in zip(self._counts, spent.counts, strict=True)]
        self._estimated |= spent.estimated
        self._unpriced.append(spent)

    def usage(self) -> Usage:
        return usage_of(self._counts, self._estimated)

    def cost(self) -> Decimal | None:
        prices = given_prices(self._hooks)
        try:
            while self._unpriced:
                self._cost += cost_of(self._unpriced[-1], prices)
                self._unpriced.pop()
        except (LookupError, MissingExtra):
            return None
        return self._cost

    async def poll(self, runner: "Runner") -> None:
        for hook in self._hooks:
            if latch.is_latched(self.latch):
                return
            name = str(getattr(hook, "__name__", type(hook).__name__))
            began = time.perf_counter()
            try:
                vote = hook(Progress(self, runner.model.name, History(runner.talk.visible)))
                if inspect.isawaitable(vote) and not runner.saved:  # a sync wrapper hid that
                    with anyio.CancelScope(shield=True):
                        await runner.save()
                reason = await vote if inspect.isawaitable(vote) else vote
            except Exception as error:
                reason = f"it raised {type(error).__name__}: {error}"
            took = round((time.perf_counter() - began) * 1000)
            runner.activation.polls.append(
                {"hook": name, "t": now(), "stop": bool(reason), "ms": took}
            )
            if reason:
                self.latch, effects = latch.step(self.latch, latch.Vote())
                if latch.Effect.KEEP_REASON in effects:
                    self.reason = (name, str(reason))
