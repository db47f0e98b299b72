"""Runs a loop that is not ours, and lends its functions to the jobs that the engine offers (X1).

A model call or a body runs in a task of the driver, in the context of the task that asked for it.
So whether it is cut is for the engine to say, and not for whatever cancels the loop.
"""

import contextvars
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from safepoint._driver import streams
from safepoint._driver.bodies import Attempt
from safepoint._driver.entry import Work
from safepoint._driver.setting import Setting
from safepoint._engine import inputs
from safepoint._engine.commands import AnswerSession, CallModel
from safepoint._errors import Refused
from safepoint._eventloop import in_own_context
from safepoint._failures import on_content
from safepoint._journal.models import ModelRef
from safepoint._messages import ModelItem, Request, ToolCall
from safepoint._tools.foreign import Validate, with_validator
from safepoint._tools.results import sole
from safepoint._tools.tool import Tool
from safepoint._waiting import Promise


@dataclass(slots=True)
class Errand:
    """A function of the loop, which the engine may have run once."""

    live: Callable[..., Any]
    context: contextvars.Context
    answer: Promise[AnswerSession]
    model: ModelRef | None = None
    emit: Callable[[ModelItem], None] | None = None  # while its reply streams
    is_approved: bool = False
    native: str | None = None
    defers: str | None = None

    async def run(self, *arguments: Any) -> Any:
        async def call() -> Any:
            value = self.live(*arguments)
            return await value if inspect.isawaitable(value) else value

        return await in_own_context(call(), self.context)


class Link:
    """One session's way to the engine."""

    def __init__(self, setting: Setting, agent: int, tell: Callable[[inputs.Input], None]) -> None:
        self.setting, self.agent, self.member = setting, agent, setting.member(agent)
        self.errands: dict[str | None, Errand] = {}  # by the call's id; the model's under None
        self.kept: str | None = None  # for the end of the turn
        self._tell, self._is_over = tell, False

    async def run(self, work: Work) -> inputs.SessionEnded:
        loop = self.member.definition.session
        assert loop is not None
        ended = inputs.SessionEnded(self.agent)
        try:
            with work.scope:
                ended = await in_own_context(loop.run(self))
        except BaseException as error:
            ended = ended._replace(error=sole(error))
        self._is_over = True
        return ended

    def add_tool(self, tool: Tool, validate: Validate | None) -> None:
        self.member.tools[tool.name] = tool
        self.member.implementations[tool.name] = with_validator(tool, validate)

    async def ask(
        self, asked: inputs.ModelAsked | inputs.ToolAsked, errand: Errand
    ) -> AnswerSession:
        key = asked.call.id if isinstance(asked, inputs.ToolAsked) else None
        if self._is_over:
            raise Refused("this session is over: the loop that was given it has ended")
        if key in self.errands and self.errands[key].answer.value is None:
            raise Refused("a session makes one model call at a time, and each call once at a time")
        self.errands[key] = errand
        self._tell(asked)
        try:
            return await errand.answer.wait()
        except BaseException:  # also if the answer came just too late to be heard
            errand.answer.set(AnswerSession(self.agent, key, is_put_off=True))
            if not self._is_over:
                self._tell(inputs.AskDropped(self.agent, key))
            raise

    def on_answer(self, answer: AnswerSession) -> None:
        self.errands[answer.call_id].answer.set(answer)

    async def read_reply(self, offer: CallModel, work: Work) -> inputs.Replied:
        errand = self.errands[None]
        try:
            make_model = partial(_Live, errand, work)
            replied = await streams.read_reply(self.setting, offer, work, make_model)
        finally:
            errand.emit = None
        return replied._replace(by=errand.model)

    async def run_body(self, call: ToolCall, is_approved: bool, of: Attempt) -> inputs.ToolEnded:
        errand = self.errands[call.id]
        errand.is_approved, errand.native, errand.defers = is_approved, None, None
        ended = await of.run(None if call.name in self.member.role.tools else errand.run)
        return ended._replace(native=errand.native, defers=errand.defers)


class _Live:
    """A model call of the loop, as a model. What it emits goes straight into the reply."""

    def __init__(self, errand: Errand, work: Work, reply: streams.Reply) -> None:
        self._errand, self._work, self._reply = errand, work, reply
        self.provider, self.name = errand.model or ("", "")

    async def stream(self, request: Request) -> AsyncIterator[ModelItem]:
        self._errand.emit = partial(self._emit, on_content.get(None))
        items: Iterable[ModelItem] | None = await self._errand.run()
        self._errand.emit = None
        for item in items or ():
            yield item

    def _emit(self, feed_watchdog: Callable[[], object] | None, item: ModelItem) -> None:
        if not self._work.aborted:
            if feed_watchdog is not None:
                feed_watchdog()
            self._reply.push(item)
