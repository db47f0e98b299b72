"""Runs the stop hooks that see an agent (S1, S3)."""

import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from safepoint._driver.entry import Work
from safepoint._driver.setting import Setting
from safepoint._engine.commands import PollHooks
from safepoint._engine.inputs import Vote, Voted
from safepoint._errors import StoreError
from safepoint._hooks import Progress, StopHook, Tally, given_prices, may_wait
from safepoint._journal.prefix import MessagePrefix
from safepoint._journal.records import Record
from safepoint._tools.results import describe

Save = Callable[[], Awaitable[object]]


async def poll(setting: Setting, offer: PollHooks, work: Work, save: Save) -> Voted:
    polled = setting.member(offer.agent)
    model, messages = setting.model(polled, offer.model).name, MessagePrefix(polled.history.visible)
    votes: list[Vote] = []
    polls: list[Record] = []
    with work.scope:
        for number, calls in offer.owners:
            owner = setting.member(number)
            hooks, max_rounds = owner.definition.hooks, owner.definition.max_rounds
            owner.tally = owner.tally or Tally(owner.history.spent, given_prices(hooks))
            for hook in hooks:
                name, began = (
                    str(getattr(hook, "__name__", type(hook).__name__)),
                    time.perf_counter(),
                )
                progress = Progress(owner.tally, calls, max_rounds, model, messages)
                reason = await _ask(hook, progress, save)
                took, now = round((time.perf_counter() - began) * 1000), time.time_ns() // 1_000_000
                polls.append({"hook": name, "t": now, "stop": bool(reason), "ms": took})
                if reason:
                    votes.append(Vote(number, name, reason))
                    break
    return Voted(offer.agent, votes, polls)


async def _ask(hook: StopHook, progress: Progress, save: Save) -> str | None:
    try:
        vote = hook(progress)
        if inspect.isawaitable(vote):
            if not may_wait(hook):  # a sync wrapper has hidden from the engine that it waits
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await save()
            vote = await vote
        return str(vote) if vote else None
    except Exception as error:
        return f"it raised {describe(error)}"
