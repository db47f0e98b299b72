"""Binds the managed loop to a run: the journal holds its events, and the turn asks it (L1-L11)."""

import uuid
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from safepoint._driver.events import IterationStarted
from safepoint._engine import loop_commands
from safepoint._errors import Refused
from safepoint._runtime.batch import settle_at_once
from safepoint._runtime.conversation import Call, Record
from safepoint._tools.tool import OwnTool
from safepoint.machines import _old_turn as turn
from safepoint.machines import loop_events as events
from safepoint.machines import loop_manager, loop_state, plan
from safepoint.machines.loop_manager import Verdict

if TYPE_CHECKING:
    from safepoint._runtime.activation import Activation
    from safepoint._runtime.runner import Runner


class LoopTool(OwnTool):
    def __init__(self) -> None:
        super().__init__(loop_commands.NAME, loop_commands.DESCRIPTION, loop_commands.SCHEMA)

    def apply(self, runner: "Runner", one: Call, arguments: dict[str, Any]) -> None:
        verdict = runner.activation.managed_loop().command(arguments, events.MODEL)
        settle_at_once(runner, one, verdict.text, ok=verdict.refusal is None)


class ManagedLoop:
    def __init__(self, activation: "Activation", iterations: int | None) -> None:
        self._activation = activation
        self._options = options = activation.agent._loop
        if options is not None:
            ceilings = events.Activate(options.max_iterations, options.max_total_rounds)
        elif iterations is not None:
            ceilings = events.Activate(iterations, events.MAX_ROUNDS)
        else:
            ceilings = self.state.ceilings
        self._take(ceilings)

    @property
    def state(self) -> loop_state.State:
        return self._activation.ledger.loop or loop_manager.initial

    def _take(self, event: events.Event) -> Any:
        before = self.state
        after, reply = loop_manager.step(before, event)
        record: Record = {"k": "loop", "event": events.encode_event(event)}
        root = self._activation.root
        if isinstance(event, events.Round):
            root.scribe.add(record | {"admitted": reply.admitted})
        elif after is not before:
            root.scribe.add(record)
        root.counts_rounds = True
        root.loop_goes_on = loop_manager.work_follows(after)
        return reply

    def start(self, objective: str, iterations: int) -> None:
        """The host's own start, before any round."""
        command = loop_manager.host_start(
            self.state,
            objective,
            max_iterations=iterations,
            max_total_rounds=self.state.ceilings.max_total_rounds,
            operation_id=str(uuid.uuid4()),
            new_generation=str(uuid.uuid4()),
        )
        verdict = self._take(command)
        if verdict.refusal is not None:
            reason = verdict.document.get("detail", verdict.refusal)
            raise Refused(
                f"a loop of {iterations} iterations cannot start ({reason}); it must fit the "
                "agent's LoopControl, and the run's last loop must have ended"
            )

    def charge_round(self) -> None:
        root = self._activation.root
        talk = root.talk
        admission = self._take(events.Round(talk.prompted or root.steering, talk.unanswered))
        if admission.objective is not None:
            root.scribe.user(admission.objective, "objective")
            core = self.state.core
            news = IterationStarted(core.started, core.max_iterations, admission.objective)
            self._activation.journal.announce(news)

    def note_reply(self) -> None:
        if self._activation.root.talk.turn.tail is turn.Tail.ANSWER:
            self._take(events.Answer())

    def command(self, arguments: object, origin: events.Origin) -> Verdict:
        request = loop_commands.parse(arguments)
        if isinstance(request, Verdict):
            return request
        ledger = self._activation.ledger
        verdict: Verdict = self._take(
            events.Command(
                request,
                origin,
                new_generation=str(uuid.uuid4()),
                plan_mode=plan.gates(ledger.plan, harmless=False),
                work_open=ledger.has_open_work,
                output_limit=None if self._options is None else self._options.output_limit,
            )
        )
        return verdict

    async def apply_commands(self) -> None:
        mailbox, journal = self._activation.mailbox, self._activation.journal
        letter_id = next(iter(mailbox.commands))
        body = mailbox.commands.pop(letter_id)
        mailbox.tell_root()
        origin = events.Origin(events.Sender.SUPERVISOR, body["grant_id"])
        verdict = self.command(body["command"], origin)
        self._activation.root.scribe.add(
            {"k": "verdict", "id": letter_id, "reply": verdict.document}
        )
        if not await journal.commit((), take=[letter_id]):  # its sender has given up on it
            await journal.save(journal.added)

    def stop(self) -> None:
        self._take(events.HostStop())

    def grant(self, actions: Iterable[str], iterations: int | None, rounds: int | None) -> None:
        ceilings = self.state.ceilings
        self._take(
            events.Grant(
                str(uuid.uuid4()),
                tuple(map(events.Action, actions)),
                ceilings.max_iterations if iterations is None else iterations,
                ceilings.max_total_rounds if rounds is None else rounds,
            )
        )

    def revoke(self) -> None:
        self._take(events.Revoke())

    def completion(self) -> Record:
        return {"k": "loop", "event": events.encode_event(events.Complete())}
