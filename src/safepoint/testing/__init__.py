"""For users' tests: a scripted model, a history validator, and checkers for implementations."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from safepoint.testing._history import check_history
from safepoint.testing._scripted import ScriptedModel, call

__all__ = [
    "ControllerMachine",
    "RunMachine",
    "ScriptedModel",
    "StoreChecker",
    "call",
    "check_history",
]

# These need pytest or Hypothesis.
_LAZY = {
    "ControllerMachine": "_controller_machine",
    "RunMachine": "_run_machine",
    "StoreChecker": "_store_checker",
}

if _TYPE_CHECKING:
    from safepoint.testing._controller_machine import ControllerMachine
    from safepoint.testing._run_machine import RunMachine
    from safepoint.testing._store_checker import StoreChecker
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(f"{__name__}.{_LAZY[name]}"), name)
