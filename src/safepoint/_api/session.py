"""`Session`: the engine, for a loop that is not ours (X1, X2)."""

import contextvars
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pydantic_core

from safepoint._driver.sessions import Errand, Link
from safepoint._engine import inputs, wording
from safepoint._errors import Refused
from safepoint._journal import limits
from safepoint._journal.models import ModelRef
from safepoint._journal.prefix import MessagePrefix
from safepoint._journal.turns import Turns
from safepoint._messages import Address, Message, ModelItem, TextDelta, ToolCall, ToolResult
from safepoint._tools.context import Asked, ToolContext
from safepoint._tools.foreign import ForeignTools
from safepoint._tools.results import as_text
from safepoint._tools.tool import Tool
from safepoint._waiting import Promise
from safepoint.machines.call import Outcome

_running: contextvars.ContextVar[ToolContext] = contextvars.ContextVar("safepoint.call")


@dataclass(frozen=True, slots=True)
class SessionResult(ToolResult):
    """What the model is to be told about one call."""

    native: Any = field(default=None, kw_only=True)
    """What the body gave to `Session.keep`, if it returned or failed."""
    is_pending: bool = field(default=False, kw_only=True)
    """The call waits for a person or a signal. Go on as usual: no model will see this text."""


class Session:
    """One turn of a loop of your own, which asks before each model call and each tool call.

    After a stop or a crash the loop runs again from its top, and is given what is saved. Whenever
    it may not go on, its task is cancelled.
    """

    def __init__(self, link: Link, tools: ForeignTools) -> None:
        history = link.member.history
        assert history.turns is not None
        self._link, self._tools, self._turns = link, tools, history.turns
        self._messages = MessagePrefix(history.visible, history.turns.start)

    @staticmethod
    def current_call() -> ToolContext:
        """Within a protected tool: its idempotency key, `deps` and the rest."""
        try:
            return _running.get()
        except LookupError:
            raise Refused("this code does not run in a tool of a protected agent") from None

    @property
    def run_id(self) -> str:
        return self._link.setting.run_id

    @property
    def address(self) -> Address:
        return self._link.member.history.address

    @property
    def deps(self) -> Any:
        return self._link.setting.deps

    @property
    def tools(self) -> Sequence[Tool]:
        """safepoint's own tools, such as sub-agents, which the loop must offer its model too."""
        return self._link.member.role.offered

    @property
    def messages(self) -> Sequence[Message]:
        """The history, which ends with the user message that this turn answers."""
        return self._messages

    @property
    def kept(self) -> list[Any]:
        """What each earlier turn that finished gave to `keep`, oldest first."""
        return [json.loads(each.value) for each in self._turns.kept]

    @property
    def unkept(self) -> Sequence[Message]:
        """The end of `messages`: all that has come since the last of those turns."""
        return self._messages[self._turns.kept[-1].position if self._turns.kept else 0 :]

    def native(self, call_id: str) -> Any:
        """What the body of a call in `messages` gave to `keep`, or None."""
        return json.loads(self._turns.natives.get(call_id, "null"))

    async def model(
        self,
        live: Callable[[], Awaitable[Iterable[ModelItem] | None]],
        *,
        name: str | None = None,
        provider: str = "",
        feedback: str | None = None,
    ) -> Message:
        """The next reply: the saved one, or else what `live` emits and returns.

        Its calls come in the order given, with ids that safepoint may have mended. `name` is the
        model's, if that is not the agent's usual one. `feedback` is what the model is being told,
        if its last reply had no calls and the loop goes on all the same.
        """
        errand = _errand(live)
        errand.model = None if name is None else ModelRef(provider, name)
        answer = await self._link.ask(inputs.ModelAsked(self._link.agent, feedback), errand)
        assert answer.reply is not None
        return self._turns.replies[answer.reply]

    def emit(self, item: str | ModelItem) -> None:
        """Add to the reply that `live` is making. Readers see text now, and a cancel keeps it."""
        errand = self._link.errands.get(None)
        if errand is not None and errand.emit is not None:
            errand.emit(TextDelta(item) if isinstance(item, str) else item)

    async def tool(
        self,
        call: ToolCall,
        live: Callable[[dict[str, Any], ToolContext], Any],
        *,
        parameters: Mapping[str, Any] | None = None,
        validate: Callable[[dict[str, Any]], Any] | None = None,
        needs_approval: bool | str = False,
    ) -> SessionResult:
        """The result of a call of the last reply: the saved one, or else what `live` returns.

        `live` gets the arguments, which a person or a policy may have edited. `parameters` is
        their JSON Schema, by which the repeat guard knows their defaults. `validate` gives the
        values that the tool would get for any arguments, as a mapping or a pydantic model, so that
        the guard can compare those too. `needs_approval` may be the reason, with which the question
        then begins.
        """
        if call.name not in self._link.member.role.tools:
            self._link.add_tool(self._tools.get(call.name, parameters), validate)
        asked = inputs.ToolAsked(self._link.agent, call, needs_approval)
        if (await self._link.ask(asked, _errand(partial(_in_a_call, live)))).is_put_off:
            return SessionResult(
                call.id, call.name, wording.PUT_OFF, Outcome.NOT_RUN, is_pending=True
            )
        saved = self._turns.results[call.id]
        fields = (saved.call_id, saved.name, saved.text, saved.outcome)
        return SessionResult(*fields, media=saved.media, native=self.native(call.id))

    def approve(self, call: ToolCall, reason: str = "") -> None:
        """Within a body: return if a person has approved the call, or else unwind and ask.

        The body then runs again from its top, so ask first, and act after.
        """
        errand = self._link.errands[call.id]
        if not errand.is_approved:
            errand.defers = reason
            raise Asked

    def is_approved(self, call: ToolCall) -> bool:
        """Within a body: whether a person has approved the call."""
        return self._link.errands[call.id].is_approved

    def keep(self, value: Any, call: ToolCall | None = None) -> None:
        """Save the loop's own JSON with the end of this turn, or from a body with its result."""
        try:
            text = _as_json(value)
        except ValueError as error:
            if call is None:
                raise
            # The tool has acted, so its result must be saved all the same (H12).
            self._link.setting.log(logging.WARNING, "tool %s: %s", call.name, error)
        else:
            if call is None:
                self._link.kept = text
            else:
                self._link.errands[call.id].native = text


def answered_by(session: Session, provider: str, name: str) -> None:
    """While a reply is being made: its model is not the one that was named, but a fallback."""
    session._link.errands[None].model = ModelRef(provider, name)  # noqa: SLF001


def has_run(session: Session, call_id: str) -> bool:
    """Whether the loop had let this call of the turn through, and its result is saved."""
    result = turns_of(session).results.get(call_id)
    return result is not None and result.outcome is not Outcome.NOT_RUN


def turns_of(session: Session) -> Turns:
    return session._turns  # noqa: SLF001


@dataclass(frozen=True, eq=False)
class ForeignLoop:
    kind: str
    function: Callable[[Session], Awaitable[Any]]
    tools: ForeignTools
    read_output: Callable[[Any], Any]

    async def run(self, link: Link) -> inputs.SessionEnded:
        output = await self.function(Session(link, self.tools))
        is_plain = output is None or isinstance(output, str)
        saved = None if is_plain else _as_json(output, fallback=repr)
        text = None if output is None else as_text(output)
        link.member.output = output
        return inputs.SessionEnded(link.agent, text, saved, link.kept)


def _errand(live: Callable[..., Any]) -> Errand:
    return Errand(live, contextvars.copy_context(), Promise())


def _in_a_call(live: Callable[..., Any], arguments: dict[str, Any], ctx: ToolContext) -> Any:
    _running.set(ctx)
    return live(arguments, ctx)


def _as_json(value: Any, fallback: Callable[[Any], Any] | None = None) -> str:
    try:
        plain = pydantic_core.to_jsonable_python(
            value, bytes_mode="base64", inf_nan_mode="null", fallback=fallback
        )
        text = json.dumps(plain, ensure_ascii=False, allow_nan=False)
    except Exception as error:  # a value's own serializer may raise anything
        raise ValueError(f"what a session keeps must be JSON ({type(error).__name__})") from error
    if len(text) > limits.DATA_CHARACTERS:
        raise ValueError(
            f"what a session keeps is limited to {limits.DATA_CHARACTERS:,} characters"
        )
    return text
