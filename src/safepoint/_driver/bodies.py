"""Runs a tool's body, and reports the facts of what happened (H8, A2, E2, K8)."""

import logging
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import anyio

from safepoint._driver.entry import Work
from safepoint._driver.feed import TextStream
from safepoint._driver.setting import Setting
from safepoint._engine.commands import CountThreads, RunTool
from safepoint._engine.inputs import ThreadsCounted, ToolEnded
from safepoint._errors import OutcomeUnknown
from safepoint._journal import data
from safepoint._journal.content import media_record
from safepoint._messages import Media
from safepoint._tools.context import Asked, ToolContext
from safepoint._tools.results import describe, leaves, with_media
from safepoint._tools.steps import Channel, Steps

Body = Callable[[dict[str, Any], ToolContext], Awaitable[Any]]
Owner = tuple[object, ...]  # a store, a run, and the parts of an agent's address

# A thread outlives the activation that abandoned it.
_abandoned: weakref.WeakKeyDictionary[threading.Thread, Owner] = weakref.WeakKeyDictionary()


def count_threads(setting: Setting, asked: CountThreads) -> ThreadsCounted:
    """Those of the agent's sub-agents count too."""
    owner = _owner(setting, asked.agent)
    threads = [thread for thread, of in _abandoned.copy().items() if of[: len(owner)] == owner]
    return ThreadsCounted(asked.agent, sum(thread.is_alive() for thread in threads))


def _owner(setting: Setting, agent: int) -> Owner:
    return id(setting.definition.store), setting.run_id, *setting.member(agent).history.address


class Attempt:
    """One run of a body. Its `ToolContext` is the user's view of it."""

    __slots__ = (
        "_asked",
        "_base",
        "_data",
        "_is_over",
        "_offer",
        "_output",
        "_question",
        "_setting",
        "_steps",
        "_work",
        "address",
        "key",
        "run_id",
    )

    def __init__(self, setting: Setting, offer: RunTool, work: Work, channel: Channel) -> None:
        self.key, self.run_id = offer.key, setting.run_id
        member = setting.member(offer.agent)
        self.address = member.history.address
        self._setting, self._offer, self._work = setting, offer, work
        is_resumable = member.role.rules.tools[offer.call.name].resumable
        self._steps = Steps(channel, offer, self) if is_resumable else None
        self._asked = 0
        self._question: tuple[int, str] | None = None  # the first that had no answer
        self._base: dict[str, Any] | None = None  # the run's data, as this call has found it
        self._data: list[dict[str, Any]] = []  # its own copy is the first, whichever thread wins
        self._output: TextStream | None = None
        self._is_over = False

    @property
    def deps(self) -> Any:
        return self._setting.deps

    def steps(self) -> Steps:
        if self._steps is None:
            name = self._offer.call.name
            raise TypeError(f"steps and waits need @tool(resumable=True), which {name} lacks")
        if not self.is_on_loop():
            raise TypeError("steps and waits are awaited on the run's own event loop")
        return self._steps

    def abandon(self, thread: threading.Thread) -> None:
        _abandoned[thread] = _owner(self._setting, self._offer.agent)

    def is_on_loop(self) -> bool:
        return self._setting.entry.is_on_loop()

    def is_interrupted(self) -> bool:
        if self._setting.entry.callbacks:
            self._setting.entry.drain()
        return self._work.aborted

    def pin_data(self) -> dict[str, Any]:
        if self._base is None:
            self._base = self._setting.snapshot_of_data()
        return self._base

    def data(self) -> dict[str, Any]:
        if not self._data:
            self._data.append(data.copy_stored(self.pin_data()))
        return self._data[0]

    def ask(self, question: str) -> str:
        position, self._asked = self._asked, self._asked + 1
        for answered in reversed(self._offer.answers):
            if answered[:2] == (position, question):
                return answered[2]
        self._question = self._question or (position, question)
        raise Asked

    def answers(self) -> dict[str, str]:
        return {question: answer for _, question, answer in self._offer.answers}

    def report(self, text: str) -> None:
        if not self.is_on_loop():
            self._setting.entry.post(partial(self.report, text))
        elif not self._is_over:
            feed = self._setting.feed
            self._output = self._output or feed.open(self.address, self._offer.call)
            feed.write(self._output, text)

    async def run(self, lent: Body | None = None) -> ToolEnded:
        setting, offer = self._setting, self._offer
        member = setting.member(offer.agent)
        call = lent or member.implementations[offer.call.name].call
        setting.log(logging.DEBUG, "tool %s started", offer.call.name)
        text: str | None = None
        files: Sequence[Media] = ()
        error: BaseException | None = None
        try:
            with self._work.scope:
                try:
                    value = await call(member.checked.pop(offer.slot), ToolContext(self))
                    text, files = with_media(value)
                except BaseException as caught:  # the scope swallows its own cancellation
                    error = caught
                    raise
                finally:
                    if self._steps is not None:
                        await self._steps.finish()
        except BaseException as caught:
            error = caught
        ended = ToolEnded(offer.agent, offer.slot, text, self._work.aborted)
        if files:
            ended = ended._replace(media=[media_record(each) for each in files])
        if self._steps is not None:
            self._steps.close()
            ended = ended._replace(awaits=tuple(self._steps.awaits), stopped=self._steps.stopped)
        if setting.entry.callbacks:  # the last reports of a thread
            setting.entry.drain()
        self._is_over = True
        if self._output is not None:
            setting.feed.close(self._output)
        if text is None and error is not None:
            ended = self._with_error(ended, error)
        if self._data:
            ended = self._with_changes(ended, self._base, self._data[0])
            if ended.data_error is not None:  # only an activation's first error is raised
                setting.log(logging.WARNING, "%s", ended.data_error)
        return ended

    def _with_error(self, ended: ToolEnded, error: BaseException) -> ToolEnded:
        causes = list(leaves(error))
        fatal: BaseException | None
        fatal = next((e for e in causes if isinstance(e, SystemExit | KeyboardInterrupt)), None)
        is_cancellation = isinstance(error, anyio.get_cancelled_exc_class())
        if is_cancellation and self._setting.entry.loop.task_is_cancelled():
            fatal = error
        unknown = next((e for e in causes if isinstance(e, OutcomeUnknown)), None)
        if not _unwinds_a_question(error):  # it has gone on past a wait, as after a race of two
            ended = ended._replace(awaits=())
        suspends = self._question is not None or bool(ended.awaits)
        if not (ended.aborted or suspends or ended.stopped or fatal or isinstance(error, Asked)):
            self._setting.log(logging.WARNING, "tool %s raised", self._offer.call.name, error=error)
        return ended._replace(
            failure=describe(error),
            unknown=None if unknown is None else describe(unknown).partition(": ")[2],
            question=self._question,
            unwinds_question=suspends and _unwinds_a_question(error),
            fatal=fatal,
        )

    def _with_changes(self, ended: ToolEnded, base: Any, mine: Any) -> ToolEnded:
        name, current = self._offer.call.name, self._setting.current_data()
        try:
            changes = data.changes(base, mine)
        except ValueError as error:
            return ended._replace(data_error=ValueError(f"tool {name}: ctx.{error}"))
        colliding = [change for change in changes if data.collides(change, base, current)]
        if not colliding:
            return ended._replace(changes=changes)
        places = ", ".join(
            "ctx.data" + "".join(f"[{key!r}]" for key in c[1]) for c in colliding[:5]
        )
        collision = ValueError(
            f"tool {name} changed {places}, which a parallel call or the host had changed "
            "meanwhile. Its result is saved, but not that change; give each call a key of its "
            "own, or append to a list"
        )
        dropped = set(map(id, colliding))
        kept = [change for change in changes if id(change) not in dropped]
        return ended._replace(changes=kept, data_error=collision)


def _unwinds_a_question(error: BaseException | None) -> bool:
    """True also if the interrupt cut short the cleanup that the question set off."""
    while error is not None and not any(isinstance(leaf, Asked) for leaf in leaves(error)):
        error = error.__context__
    return error is not None
