"""The owner's view of its inbox: what waits, and moving it into the history (Q1-Q3, O4)."""

from contextlib import suppress
from typing import TYPE_CHECKING

from safepoint._api.messages import MessageQueue, read_body
from safepoint._engine.requests import Mode, demand
from safepoint._errors import DamagedData, Refused
from safepoint._runtime.conversation import Record
from safepoint.machines import _old_turn as turn
from safepoint.stores._protocol import Inbox

if TYPE_CHECKING:
    from safepoint._runtime.activation import Activation


class Mailbox:
    __slots__ = ("_activation", "_bodies", "_stamp", "commands", "queues")

    def __init__(self, activation: "Activation") -> None:
        self._activation = activation
        self._stamp = -1
        self._bodies: dict[str, Record] = {}  # of each waiting letter
        self.queues: dict[str, list[str]] = {}
        self.commands: dict[str, Record] = {}  # a supervisor's, not yet applied

    def update(self, inbox: Inbox) -> None:
        if inbox.stamp <= self._stamp:
            return  # the watcher's news was overtaken by a write's
        activation = self._activation
        self._stamp = activation.journal.stamp = inbox.stamp
        seen, self._bodies, self.queues = self._bodies, {}, {}
        for letter in inbox.letters:
            try:
                body = self._bodies[letter.id] = seen.get(letter.id) or read_body(letter)
            except DamagedData as error:
                activation.fail(error)
                return
            self.queues.setdefault(letter.queue, []).append(letter.id)
            if letter.queue == "control" and letter.id not in seen:
                self._obey(letter.id, body)
        self.commands = {key: body for key, body in self.commands.items() if key in self._bodies}
        self.tell_root()

    def _obey(self, letter_id: str, body: Record) -> None:
        if body["op"] == "loop":
            self.commands[letter_id] = body
        elif body["op"] == "cancel":
            request = demand(
                Mode(body["mode"]), body["timeout"], body["recursive"], body["cancels"]
            )
            with suppress(Refused):  # no such child: the sender learns that from the journal
                self._activation.request(request, tuple(body["address"]))

    def tell_root(self) -> None:
        root, steering = self._activation.root, self.queues.get("steer", ())
        root.steering = bool(steering)
        root.cutting = any("cut" in self._bodies[letter_id] for letter_id in steering)
        root.follow_ups = "follow_up" in self.queues
        root.commands = bool(self.commands)
        root.signals.chores.drain()  # a cancel that came first must win
        root.on_mail()

    async def deliver(self, queue: MessageQueue) -> None:
        """The history gains the messages in the very write in which the inbox loses them."""
        activation, waiting = self._activation, self.queues[queue]
        cutting = ["cut" in self._bodies[letter_id] for letter_id in waiting]
        due = waiting[: turn.due(cutting, activation.agent._drains_singly[queue])]
        records = []
        for letter_id in due:
            if letter_id in activation.ledger.delivered:
                continue  # before the run moved to this store, which had never seen the id
            body = {key: value for key, value in self._bodies[letter_id].items() if key != "cut"}
            kind = "custom" if "type" in body else "user"
            records.append({"k": kind, **body, "via": queue, "id": letter_id})
        await activation.journal.commit(records, take=due)
