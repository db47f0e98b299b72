"""What the jobs of one activation share: the run's text, its readers, and its agents' code."""

import logging
from dataclasses import dataclass, field
from typing import Any

from safepoint._driver.definition import Definition, Role
from safepoint._driver.entry import EntryQueue, log
from safepoint._driver.feed import Feed
from safepoint._driver.live import Live
from safepoint._driver.observing import Observer
from safepoint._engine.commands import CHOSEN_MODEL
from safepoint._engine.inputs import DataChanged, Failed
from safepoint._hooks import Tally
from safepoint._journal import data
from safepoint._journal.history import History
from safepoint._journal.records import Record
from safepoint._journal.transcript import Transcript
from safepoint._messages import Model
from safepoint._tools.tool import Implementation, Tool


@dataclass(slots=True)
class Member:
    """One conversation, with the code of its agent."""

    history: History
    definition: Definition
    role: Role
    tools: dict[str, Tool]  # a session adds to these two the tools that it meets
    implementations: dict[str, Implementation]
    output: Any = None  # what its own loop last returned
    tally: Tally | None = None
    checked: dict[int, dict[str, Any]] = field(default_factory=dict)  # calls' values, by slot

    @property
    def fixed_size(self) -> int:
        """What each request holds besides the messages, in characters."""
        return len(self.history.instructions or "") + self.role.size


class Setting:
    def __init__(self, definition: Definition, run_id: str, chosen_model: Model | None) -> None:
        self.definition = definition
        self.run_id = run_id
        self.chosen_model = chosen_model
        self.deps: Any = None
        self.observer: Observer | None = None
        self.transcript = Transcript(definition.message_types)
        self.entry = EntryQueue()
        self.feed = Feed()
        self.live: Live | None = None  # if the store can show text to other readers
        self._members: dict[int, Member] = {}
        self._host_data: dict[str, Any] | None = None  # copied only if the host looks
        self._saved_as: object = None  # its fingerprint, when it was last found unchanged
        self._snapshot: tuple[object, dict[str, Any]] | None = None  # with its fingerprint

    def member(self, number: int) -> Member:
        member = self._members.get(number)
        if member is None:
            history = self.transcript.histories[number]
            definition = self._definition_of(history)
            role = definition.as_root if history.parent is None else definition.as_child
            tables = role.tools, definition.implementations
            if definition.session is not None:
                tables = dict(role.tools), dict(definition.implementations)
            member = self._members[number] = Member(history, definition, role, *tables)
        return member

    def _definition_of(self, history: History) -> Definition:
        if history.parent is None:
            return self.definition
        return self._definition_of(history.parent).sub_agents[history.name]

    def model(self, member: Member, choice: int, fallback: int | None = None) -> Model:
        if fallback is not None:
            return member.definition.fallbacks[fallback]
        if choice == CHOSEN_MODEL and self.chosen_model is not None:
            return self.chosen_model
        return member.definition.models[choice]

    def transcribe(self, record: Record) -> None:
        self.transcript.apply(record)
        if record["k"] == "reply" and self.live is not None:
            self.live.on_reply(record)
        if "changes" in record:
            self._snapshot = self._saved_as = None
            if self._host_data is not None and record["k"] == "result":
                data.apply(self._host_data, record["changes"])

    def host_data(self) -> dict[str, Any]:
        """The host's own copy of `data`, whose changes join the next write."""
        if self._host_data is None:
            self._host_data = data.copy_stored(self.transcript.data)
        return self._host_data

    def current_data(self) -> dict[str, Any]:
        return self.transcript.data if self._host_data is None else self._host_data

    def snapshot_of_data(self) -> dict[str, Any]:
        """The current data, in a copy that nobody changes, and that calls can therefore share."""
        mark = None if self._host_data is None else data.fingerprint(self._host_data)
        if self._snapshot is None or self._snapshot[0] != mark:
            self._snapshot = mark, data.copy_json(self.current_data(), "data")
        return self._snapshot[1]

    def host_changes(self) -> DataChanged | Failed | None:
        if self._host_data is None or (mark := data.fingerprint(self._host_data)) == self._saved_as:
            return None
        try:
            changes = data.changes(self.transcript.data, self._host_data)
        except ValueError as error:  # all else is still saved
            self._host_data = None
            return Failed(ValueError(f"run.{error}"))
        self._saved_as = None if changes else mark
        return DataChanged(changes) if changes else None

    def log(
        self, level: int, message: str, *args: object, error: BaseException | None = None
    ) -> None:
        if log.isEnabledFor(level):
            extra = {"run_id": self.run_id}
            log.log(level, f"run %r {message}", self.run_id, *args, exc_info=error, extra=extra)

    def warn(self, what: str, error: BaseException) -> None:
        """An error's message may quote a key, so only its type is logged."""
        self.log(logging.WARNING, "%s (%s)", what, type(error).__name__)
