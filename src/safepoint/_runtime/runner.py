"""Drives one agent: asks the turn for the next act, performs it, and asks again.

A runner is the turn's `World`. It decides nothing.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import anyio.lowlevel

from safepoint._runtime import batch
from safepoint._runtime.bell import Bell
from safepoint._runtime.children import Children
from safepoint._runtime.control import Control, Work
from safepoint._runtime.conversation import Conversation
from safepoint._runtime.replies import read_reply
from safepoint._runtime.scribe import NUDGE, Scribe
from safepoint._runtime.watch import Watch
from safepoint.machines import _old_turn as turn
from safepoint.machines import call, latch
from safepoint.machines._old_turn import Act, Cause

if TYPE_CHECKING:
    from safepoint._api.agent import Agent
    from safepoint._runtime.activation import Activation

ROUNDS_BETWEEN_YIELDS = 32  # a model and tools that never wait would starve other tasks

_SAVE, _CALL_MODEL, _JUDGE, _RUN = Act.SAVE, Act.CALL_MODEL, Act.JUDGE, Act.RUN


class Runner:
    # Only the root has an inbox and a loop, which keep these up to date.
    steering = cutting = steers_singly = follow_ups = commands = False
    counts_rounds = loop_goes_on = False

    def __init__(
        self,
        activation: "Activation",
        agent: "Agent",
        talk: Conversation,
        signals: Control,
        parent: "Runner | None" = None,
    ) -> None:
        self.activation = activation
        self.agent = agent
        self.talk = talk
        self.parent = parent
        self.signals = signals
        self.scribe = Scribe(activation.journal, talk)
        self.model = activation.bind_model(agent, self.scribe)
        toolbox = agent._toolbox(is_root=parent is None)
        self.tools, self.offered, self.offered_size = toolbox
        inherited_asking = parent is not None and parent.asks_on_unknown
        self.asks_on_unknown: bool = agent._asks_on_unknown or inherited_asking
        self.max_rounds = agent._max_rounds
        self.control = signals.node
        self.failed: bool = parent is not None and parent.failed
        self.error: BaseException | None = None  # set only on a background child
        self.watch = Watch(agent._hooks, talk, self.max_rounds) if agent._hooks else None
        inherited = () if parent is None else parent.watches
        self.watches: Sequence[Watch] = (self.watch, *inherited) if self.watch else inherited
        self.has_hooks = bool(self.watches)
        self.hooks_may_wait = any(watch.may_wait for watch in self.watches)
        self.changed = Bell()
        self.children = Children(self)
        self._working = False  # a model call or tools are under way
        signals.on_change = self._on_signal

    @property
    def saved(self) -> bool:
        return self.scribe.last <= self.scribe.journal.durable

    @property
    def cancel_asked(self) -> bool:
        return self.signals.cancel_asked

    @property
    def asking(self) -> bool:
        return self.talk.open_questions > 0

    @property
    def latched(self) -> bool:
        return self.watch is not None and latch.is_latched(self.watch.latch)

    @property
    def held(self) -> bool:
        return self.has_hooks and any(
            latch.is_latched(watch.latch) for watch in self.watches if watch is not self.watch
        )

    @property
    def children_open(self) -> bool:
        return self.children.any_open()

    @property
    def children_dormant(self) -> bool:
        return bool(self.children.dormant)

    @property
    def children_live(self) -> bool:
        return bool(self.children.in_background)

    async def drive(self) -> Cause | None:
        """Act until the agent completes, which gives None, or stops."""
        talk, chores, journal = self.talk, self.signals.chores, self.scribe.journal
        jobs: list[batch.Job] = []
        while True:
            if chores.queue:
                chores.drain()
            talk.turn, act = turn.advance(talk.turn, self)
            if act is _SAVE:
                await journal.save(self.scribe.last)
            elif act is _CALL_MODEL:
                await self._call_model()
            elif act is _JUDGE:
                jobs = batch.judge_calls(self)
            elif act is _RUN:
                self._working = True
                await batch.run_calls(self, jobs)
                self._working = False
                jobs = []
                if self.activation.feed.has_readers or not talk.turn.rounds % ROUNDS_BETWEEN_YIELDS:
                    await journal.save(self.scribe.last)
                    await anyio.lowlevel.checkpoint()
            elif act is Act.STOP:
                return turn.cause(talk.turn, self, is_root=self.parent is None)
            elif act is Act.COMPLETE:
                if self.parent is not None or await self.activation.complete():
                    return None
            else:
                await self._perform(act)

    async def _perform(self, act: Act) -> None:
        activation = self.activation
        match act:
            case Act.WITHDRAW:
                batch.withdraw_calls(self)
            case Act.CLOSE:
                self.scribe.close_calls()
            case Act.POLL_HOOKS:
                await self._poll_hooks()
            case Act.DELIVER_STEERING:
                await activation.mailbox.deliver("steer")
            case Act.DELIVER_FOLLOW_UPS:
                await activation.mailbox.deliver("follow_up")
            case Act.NUDGE:
                self.scribe.user(NUDGE, "nudge")
            case Act.CHARGE_ROUND:
                activation.managed_loop().charge_round()
            case Act.APPLY_COMMANDS:
                await activation.managed_loop().apply_commands()
            case Act.START_CHILDREN:
                self.children.start()
            case Act.JOIN_CHILDREN:
                await self.changed.wait()
            case Act.STOP_CHILDREN:
                await self.children.stop(timeout=None)
            case Act.HURRY_CHILDREN:
                await self.children.stop(timeout=self.signals.grace)

    async def save(self) -> None:
        await self.scribe.journal.save(self.scribe.last)

    async def _call_model(self) -> None:
        for watch in self.watches:
            watch.reserve()
        self._working = True
        record, error = await read_reply(self)
        self._working = False
        self.scribe.add(record)
        for watch in self.watches:
            watch.count(self.talk.spent[-1])
        if error is not None:
            self.fail(error)
        elif self.counts_rounds:
            self.activation.managed_loop().note_reply()

    async def _poll_hooks(self) -> None:
        # The lock keeps a sibling from reserving a call between this poll and this reservation.
        work = Work(self.signals.chores)
        self.signals.works[work] = None
        try:
            with work.scope:
                async with self.activation.hook_lock():
                    for watch in self.watches:
                        await watch.poll(self)
        finally:
            del self.signals.works[work]

    def is_cut_short(self) -> bool:
        """Whether work that would begin now is already aborted."""
        return isinstance(turn.launch(self.talk.turn, self), call.Withdraw)

    def on_mail(self) -> None:
        if self._working and turn.cuts(self):
            self.talk.turn = turn.was_cut(self.talk.turn)
            self.signals.abort_works()
            self.children.tear_down(background_too=False)
        self.changed.ring()

    def _on_signal(self) -> None:
        self.control = self.signals.node
        if turn.tears_down_children(self):
            self.children.tear_down(background_too=True)
        self.changed.ring()

    def fail(self, error: BaseException) -> None:
        """A model's error: it ends the background child that it is in, or else the run (T5)."""
        top: Runner | None = self
        while top is not None and not top.talk.background:
            top = top.parent
        if top is None or not isinstance(error, Exception):
            self.activation.fail(error)
        else:
            top.error = top.error or error
            top.each(Runner.halt)

    def forget_ended_children(self) -> None:
        self.children.dormant = [talk for talk in self.children.dormant if talk.end is None]
        self.changed.ring()

    def try_again(self) -> None:
        """What stopped this agent's calls has gone."""
        self.talk.turn = turn.unstalled(self.talk.turn)
        self.children.rouse()

    def halt(self) -> None:
        self.failed = True
        self.changed.ring()

    def each(self, action: Callable[["Runner"], None]) -> None:
        action(self)
        for child in self.children.live.values():
            child.each(action)
