"""The present state of a stored run: its tree of agents, its questions, its inbox and its loop."""

from dataclasses import asdict
from typing import Any

from safepoint._api.messages import as_message
from safepoint._api.results import Question
from safepoint._api.runs import stored_result, summary_of
from safepoint._api.state import state_of
from safepoint._cli.render import reports, waits
from safepoint._cli.render.lines import media_json, with_media
from safepoint._cli.render.screen import Screen
from safepoint._engine.ledger import Ledger
from safepoint._engine.state import Conversation
from safepoint._journal.letters import messages_in
from safepoint._journal.models import total_usage
from safepoint.machines import lifecycle, plan
from safepoint.stores import Snapshot


class Overview:
    def __init__(self, ledger: Ledger, snapshot: Snapshot) -> None:
        self._ledger = ledger
        self._state, self._histories = ledger.state, ledger.transcript.histories
        self._has_owner = snapshot.info.owner is not None
        summary = summary_of(snapshot.info)
        self._owner_lost = summary.owner_lost
        self._result = stored_result(ledger, snapshot.info)
        self._waiting = [as_message(letter, {}) for letter in messages_in(snapshot.inbox.letters)]
        self._questions: dict[tuple[str, ...], list[Question]] = {}
        for question in self._result.questions:
            self._questions.setdefault(question.address, []).append(question)
        self._is_live = summary.status in lifecycle.ACTIVE

    def as_json(self) -> dict[str, Any]:
        state = state_of(self._ledger, self._result.run_id, has_owner=self._has_owner)
        return reports.result_json(self._result) | {
            "owner_lost": self._owner_lost,
            "model": str(self._state.root.model),
            "children": [
                self._child_json(child) for child in self._state.children(self._state.root)
            ],
            "waiting": [reports.waiting_json(message) for message in self._waiting],
            "state": state.model_dump(mode="json") | {"status": self._result.status.value},
        }

    def _child_json(self, agent: Conversation) -> dict[str, Any]:
        return {
            "address": agent.address,
            "status": self._status(agent),
            "background": agent.background,
            "model": str(agent.model),
            "usage": asdict(total_usage(self._histories[agent.number].spent)),
            "questions": [question.id for question in self._questions.get(agent.address, ())],
            "children": [self._child_json(child) for child in self._state.children(agent)],
        }

    def _status(self, agent: Conversation) -> str:
        if agent.parent is None:
            return self._result.status.value
        if agent.end is not None:
            return agent.end.status
        if agent.address in self._questions:
            return "suspended"
        if self._is_live:
            return "running"
        return "suspended" if agent.open_questions or agent.parked else "unfinished"

    def show(self, screen: Screen) -> None:
        self._show_agent(screen, self._state.root, "", "")
        for line in *waits.lines(self._result, screen.encoding), *reports.notes(self._result):
            screen.line((line, "yellow"))
        if self._state.plan.phase is not plan.Phase.OFF:
            screen.line((f"Plan mode: {self._state.plan.phase.replace('_', ' ')}", "cyan"))
        if (loop := self._result.loop) is not None:
            screen.line((reports.loop_progress(loop), "magenta"))
            for name, key in (("objective", "objective"), ("next", "pending_objective")):
                if loop[key]:
                    screen.line((f"  {name}: ", "dim"), screen.brief(loop[key], reserved=14))
        if self._waiting:
            screen.line((f"{reports.count(len(self._waiting), 'message')} waiting", "blue"))
        for message in self._waiting:
            head = f"  {message.queue.replace('_', '-')} {screen.brief(message.id)}: "
            text = with_media(message.text or "", media_json(message.media))
            text = text or f"({message.custom and message.custom.type})"
            screen.line((head, "dim"), screen.brief(text, reserved=len(head)))

    def _show_agent(self, screen: Screen, agent: Conversation, branch: str, margin: str) -> None:
        status, dot, bar = self._status(agent), screen.mark("dot"), screen.mark("bar")
        spent = self._histories[agent.number].spent
        facts = [reports.count(len(spent), "model call"), reports.tokens(total_usage(spent))]
        facts += ["background"] * agent.background
        screen.line(
            (branch, "dim"),
            (agent.address[-1] if agent.address else screen.brief(self._result.run_id), "bold"),
            (f"  {status}", reports.status_style(status)),
            (f"  {f' {dot} '.join(facts)}", "dim"),
        )
        inner = margin + (f"{bar}  " if agent.children else "   ")
        for question in self._questions.get(agent.address, ()):
            for line in f"? {question.question}".splitlines():
                screen.line((inner, "dim"), (line, "yellow"))
            for ways in reports.ways_to_answer(question):
                screen.line((inner, "dim"), f"  {ways}")
        for child in self._state.children(agent):
            is_last = child.number == agent.children[-1]
            child_branch = screen.mark("last" if is_last else "branch")
            self._show_agent(
                screen, child, margin + child_branch, margin + ("   " if is_last else f"{bar}  ")
            )
