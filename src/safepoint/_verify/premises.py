"""Finds the properties of a composition that hold only because their situation never arises."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from safepoint._verify.explorer import Model, Step, name_of

Premise = Callable[[Any, Any, Any, Any], object]  # of a step: before, event, after, effects


class ModelWithPremises(Model):
    """A model in which each property must meet a step that its premise is true of."""

    def __init__(self, premises: Mapping[Callable[..., bool], Premise]) -> None:
        self._unmet = dict(premises)
        self._met: set[Callable[..., bool]] = set()

    def moves(self, state: Any) -> Iterable[Step]:
        """The steps from a state."""
        raise NotImplementedError

    def steps(self, state: Any) -> Iterator[Step]:
        for step in self.moves(state):
            if self._unmet:
                for claim in [claim for claim, met in self._unmet.items() if met(state, *step)]:
                    del self._unmet[claim]
                    self._met.add(claim)
            yield step

    def gaps(self) -> list[str]:
        untested = [name_of(claim) for claim in self.properties if claim[1] not in self._met]
        return [f"{name} is never put to the test" for name in untested]
