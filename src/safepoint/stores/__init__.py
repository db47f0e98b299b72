"""Where runs are kept: the protocol that a store implements, and the three that ship."""

from importlib import import_module
from typing import TYPE_CHECKING

from safepoint.stores._memory import MemoryStore
from safepoint.stores._protocol import (
    Claim,
    Inbox,
    Letter,
    RunInfo,
    Snapshot,
    Store,
    Watcher,
    Write,
    Written,
)

__all__ = [
    "Claim",
    "Inbox",
    "Letter",
    "MemoryStore",
    "PostgresStore",
    "RunInfo",
    "Snapshot",
    "SqliteStore",
    "Store",
    "Watcher",
    "Write",
    "Written",
]

_LAZY = {"SqliteStore": "_sqlite", "PostgresStore": "_postgres"}

if TYPE_CHECKING:
    from safepoint.stores._postgres import PostgresStore
    from safepoint.stores._sqlite import SqliteStore
else:

    def __getattr__(name: str) -> type:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
