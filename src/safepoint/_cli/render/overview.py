"""Where a stored run stands: its tree of agents, its questions, its inbox and its loop."""

from dataclasses import asdict, replace
from typing import Any

from safepoint._api.results import Question, result_of
from safepoint._api.state import state_of
from safepoint._api.waiting import as_message, waiting_in
from safepoint._cli.render import reports
from safepoint._cli.render.screen import Screen
from safepoint._engine.ledger import Ledger
from safepoint._runtime.conversation import Conversation, total_usage
from safepoint.machines import lifecycle, plan
from safepoint.stores import Snapshot


class Standing:
    def __init__(self, ledger: Ledger, snapshot: Snapshot) -> None:
        self._ledger = ledger
        self._has_owner = snapshot.info.owner is not None
        status = lifecycle.as_seen(ledger.status, self._has_owner)
        self._owner_lost = status is not ledger.status
        self._result = replace(result_of(ledger, snapshot.info.run_id), status=status)
        self._waiting = [as_message(one, {}) for one in waiting_in(snapshot.inbox)]
        self._questions: dict[tuple[str, ...], list[Question]] = {}
        for question in self._result.questions:
            self._questions.setdefault(question.address, []).append(question)
        self.is_live = status in lifecycle.ACTIVE

    def as_json(self) -> dict[str, Any]:
        state = state_of(self._ledger, self._result.run_id, has_owner=self._has_owner)
        return reports.result_json(self._result) | {
            "owner_lost": self._owner_lost,
            "model": str(self._ledger.root.model),
            "children": [self._child_json(child) for child in self._ledger.root.children],
            "waiting": [reports.waiting_json(one) for one in self._waiting],
            "state": state.model_dump(mode="json"),
        }

    def _child_json(self, talk: Conversation) -> dict[str, Any]:
        return {
            "address": talk.address,
            "status": self._status(talk),
            "background": talk.background,
            "model": str(talk.model),
            "usage": asdict(total_usage(talk.subtree_spent())),
            "questions": [question.id for question in self._questions.get(talk.address, ())],
            "children": [self._child_json(child) for child in talk.children],
        }

    def _status(self, talk: Conversation) -> str:
        if talk.parent is None:
            return self._result.status.value
        if talk.end is not None:
            return str(talk.end["status"])
        if talk.address in self._questions:
            return "suspended"
        if self.is_live:
            return "running"
        return "suspended" if talk.open_questions else "unfinished"

    def show(self, screen: Screen) -> None:
        self._show_agent(screen, self._ledger.root, "", "")
        if self._owner_lost:
            screen.line(("Its process was lost while it ran. It can be resumed.", "yellow"))
        if self._ledger.plan.phase is not plan.Phase.OFF:
            screen.line((f"Plan mode: {self._ledger.plan.phase.replace('_', ' ')}", "cyan"))
        if (loop := self._result.loop) is not None:
            screen.line((reports.loop_progress(loop), "magenta"))
            for name, key in (("objective", "objective"), ("next", "pending_objective")):
                if loop[key]:
                    screen.line((f"  {name}: ", "dim"), screen.brief(loop[key], less=14))
        if self._waiting:
            screen.line((f"{reports.count(len(self._waiting), 'message')} waiting", "blue"))
        for one in self._waiting:
            head = f"  {one.queue.replace('_', '-')} {screen.brief(one.id)}: "
            text = one.text or f"({one.custom and one.custom.type})"
            screen.line((head, "dim"), screen.brief(text, less=len(head)))

    def _show_agent(self, screen: Screen, talk: Conversation, branch: str, margin: str) -> None:
        status, dot, bar = self._status(talk), screen.mark("dot"), screen.mark("bar")
        spent = list(talk.subtree_spent())
        facts = [reports.count(len(spent), "model call"), reports.tokens(total_usage(spent))]
        facts += ["background"] * talk.background
        screen.line(
            (branch, "dim"),
            (talk.address[-1] if talk.address else screen.brief(self._result.run_id), "bold"),
            (f"  {status}", reports.status_style(status)),
            (f"  {f' {dot} '.join(facts)}", "dim"),
        )
        inner = margin + (f"{bar}  " if talk.children else "   ")
        for question in self._questions.get(talk.address, ()):
            for line in f"? {question.question}".splitlines():
                screen.line((inner, "dim"), (line, "yellow"))
            screen.line((inner, "dim"), f"  {reports.ways_to_answer(question)}")
        for child in talk.children:
            is_last = child is talk.children[-1]
            twig = screen.mark("last" if is_last else "branch")
            self._show_agent(
                screen, child, margin + twig, margin + ("   " if is_last else f"{bar}  ")
            )
