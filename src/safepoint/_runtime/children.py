"""An agent's sub-agents: starting them, stopping them, and recording their ends (T1, T3, T5-T7)."""

from functools import partial
from typing import TYPE_CHECKING

from safepoint._engine.requests import SAFE_POINTS, demand
from safepoint._runtime.control import Control
from safepoint._runtime.conversation import Call, Conversation
from safepoint._runtime.scribe import Scribe
from safepoint.machines import _old_turn as turn
from safepoint.machines import tree
from safepoint.machines._old_turn import Cause
from safepoint.machines.call import Outcome

if TYPE_CHECKING:
    from safepoint._api.agent import Agent
    from safepoint._runtime.runner import Runner


class Children:
    __slots__ = ("_parent", "_stopping", "_torn_down", "dormant", "in_background", "live")

    def __init__(self, parent: "Runner") -> None:
        self._parent = parent
        self.live: dict[Conversation, Runner] = {}
        self.in_background: set[Conversation] = set()  # of those
        self.dormant = self._open_in_background()
        self._stopping: set[Conversation] = set()
        self._torn_down = False

    def _open_in_background(self) -> list[Conversation]:
        return [c for c in self._parent.talk.children if c.background and c.end is None]

    def any_open(self) -> bool:
        return bool(self.in_background or self._open_in_background())

    def create(self, one: Call, agent: "Agent", task: str, background: bool) -> Conversation:
        scribe = self._parent.scribe
        scribe.add({"k": "child", "i": one.index} | ({"background": True} if background else {}))
        assert one.child is not None
        child_scribe = Scribe(scribe.journal, one.child)
        if agent._instructions is not None:
            child_scribe.add({"k": "instructions", "text": agent._instructions})
        child_scribe.user(task, "task")
        if background:
            self.dormant.append(one.child)
        return one.child

    async def run(self, one: Call, talk: Conversation) -> None:
        """Run the child of this call until the call has its result, or is left open."""
        parent = self._parent
        child = self._wake(talk) if talk.end is None else None
        stopped_by = None if child is None else await self._drive(child)
        if talk.end is None:
            parent.scribe.abort(one)
        else:
            outcome = Outcome.OK if talk.end["status"] == "completed" else Outcome.FAILED
            parent.scribe.finish(one, talk.end["text"], outcome)
        if child is not None:
            await self._retire(child, stopped_by)

    def start(self) -> None:
        dormant, self.dormant = self.dormant, []
        for talk in dormant:
            self.in_background.add(talk)
            self._parent.signals.loop.spawn(partial(self._run_in_background, self._wake(talk)))

    async def _run_in_background(self, child: "Runner") -> None:
        try:
            await self._retire(child, await self._drive(child))
        except BaseException as error:
            self._parent.activation.fail(error)
        finally:
            self.in_background.discard(child.talk)
            if child.talk in self._stopping:  # it goes on if its parent does after all
                self._stopping.discard(child.talk)
                self.dormant += [child.talk] if child.talk.end is None else []
            self._parent.changed.ring()

    async def stop(self, timeout: float | None) -> None:
        """Stop the background children, unless a new request to the parent comes first."""
        request = demand(SAFE_POINTS, timeout, recursive=True, cancels=False)
        for talk, child in self.live.items():
            if talk.background:
                child.signals.request(request)
        self._stopping |= self.in_background
        control = self._parent.control
        while self.in_background and self._parent.control is control:
            await self._parent.changed.wait()

    def rouse(self) -> None:
        """Have every open background child started again."""
        self.dormant = [c for c in self._open_in_background() if c not in self.in_background]

    def tear_down(self, background_too: bool) -> None:
        if not self._torn_down:
            self._torn_down = background_too
            for talk, child in self.live.items():
                if background_too or not talk.background:
                    child.signals.send(tree.TearDown())

    def _wake(self, talk: Conversation) -> "Runner":
        parent = self._parent
        agent = parent.agent._sub_agents[talk.name]
        talk.turn = turn.activated(talk.turn)
        signals = Control(parent.signals.grace, parent.signals)
        child = type(parent)(parent.activation, agent, talk, signals, parent)
        self.live[talk] = child
        parent.activation.controls[talk.address] = signals
        parent.activation.stopped.discard(talk)
        return child

    async def _drive(self, child: "Runner") -> Cause | None:
        stopped_by = await child.drive()
        child.signals.ending = True
        if stopped_by is None:
            child.scribe.end_child("completed", child.talk.last_text)
        elif child.error is not None:
            # An error's message may quote a key, so only its type is kept.
            child.scribe.end_child("failed", f"The sub-agent failed: {type(child.error).__name__}")
        elif turn.gives_result(stopped_by):
            child.scribe.end_child(*_early_end(child, stopped_by))
        else:
            child.activation.stopped.add(child.talk)
            del child.activation.controls[child.talk.address]  # a cancel now finds it idle
        return stopped_by

    async def _retire(self, child: "Runner", stopped_by: Cause | None) -> None:
        journal = child.scribe.journal
        await journal.save(journal.added)
        del self.live[child.talk]
        child.activation.controls.pop(child.talk.address, None)
        child.signals.end(stopped_early=stopped_by not in (None, Cause.ERROR))
        child.signals.on_change = None


def _early_end(child: "Runner", stopped_by: Cause) -> tuple[str, str]:
    if stopped_by is Cause.CANCEL:
        status, why = ("timed_out" if child.control.asked.timed_out else "cancelled"), "a cancel"
    elif stopped_by is Cause.HOOK and child.watch is not None and child.watch.reason is not None:
        status, why = "stopped", "{}: {}".format(*child.watch.reason)
    else:
        status, why = "stopped", f"its limit of {child.max_rounds} rounds"
    said = f" Its last reply: {child.talk.last_text}" if child.talk.last_text else ""
    return status, f"The sub-agent was stopped before it finished, by {why}.{said}"
