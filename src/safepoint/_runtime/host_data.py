"""`run.data`: the host's own copy of its JSON, whose changes join the next write."""

from typing import Any

from safepoint._journal import data
from safepoint._runtime.journal import Journal


class HostData:
    __slots__ = ("_copy", "_journal")

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._copy: dict[str, Any] | None = None  # made only if the host looks

    def for_host(self) -> dict[str, Any]:
        if self._copy is None:
            self._copy = data.copy_json(self._journal.ledger.data, "data")
            self._journal.before_write = self.record_changes
        return self._copy

    def replace(self, value: dict[str, Any]) -> None:
        value = checked(value)
        self.for_host().clear()
        self.for_host().update(value)

    def current(self) -> dict[str, Any]:
        return self._journal.ledger.data if self._copy is None else self._copy

    def mirror(self, changes: list[data.Change]) -> None:
        """Take in a tool's changes, which are about to reach the ledger with its result."""
        self.record_changes()
        if self._copy is not None:
            data.apply(self._copy, changes)

    def record_changes(self) -> None:
        if self._copy is None:
            return
        try:
            changes = data.changes(self._journal.ledger.data, self._copy)
        except ValueError as error:  # all else is still saved
            self._copy = None
            self._journal.on_error(ValueError(f"run.{error}"))
        else:
            if changes:
                self._journal.add({"k": "data", "changes": changes})


def checked(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"data must be a dict, not {type(value).__name__}")
    copy: dict[str, Any] = data.copy_json(value, "data")
    return copy
