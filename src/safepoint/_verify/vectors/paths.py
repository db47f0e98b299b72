"""Seeded paths through the explorer's scenarios, with all that the engine was told on the way."""

import importlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, get_args

from safepoint._engine.commands import Command, Offer, Write
from safepoint._engine.inputs import Input, Now, Open
from safepoint._engine.rules import AgentRules
from safepoint._errors import SafepointError
from safepoint._journal.records import Record
from safepoint._verify import registry, subjects
from safepoint._verify.engine.environment import Environment
from safepoint._verify.engine.forks import Forks
from safepoint._verify.engine.scenario import Scenario
from safepoint._verify.explorer import Refusal

PATHS_PER_SCENARIO = 12
CHANCE_OF_A_DISTURBANCE = 0.15


class Exchange(NamedTuple):
    told: Any  # an input, or the offer of a `begin`. The state of an `Open` is its journal
    now: Now
    begins: bool | None  # None for an input
    commands: Sequence[Command]


class Activation(NamedTuple):
    rules: AgentRules
    exchanges: list[Exchange]


class Path(NamedTuple):
    name: str
    activations: list[Activation]
    journal: list[Record]


class _Recorder(Forks):
    def __init__(self) -> None:
        super().__init__()
        self.path = Path("", [], [])

    def new_engine(self, rules: AgentRules) -> int:
        self.path.activations.append(Activation(rules, []))
        return super().new_engine(rules)

    def handle(self, number: int, event: Input, now: Now) -> tuple[int, Sequence[Command]]:
        after, commands = super().handle(number, event, now)
        journal: Any = list(self.path.journal) if isinstance(event, Open) else None
        told = event._replace(state=journal) if isinstance(event, Open) else event
        self.path.activations[-1].exchanges.append(Exchange(told, now, None, commands))
        return after, commands

    def begin(self, number: int, offer: Offer, now: Now) -> tuple[int, bool, Sequence[Command]]:
        after, begins, commands = super().begin(number, offer, now)
        self.path.activations[-1].exchanges.append(Exchange(offer, now, begins, commands))
        return after, begins, commands

    def fold(self, state: int, batch: int) -> int:
        self.path.journal.extend(self.batch(batch).records)
        return super().fold(state, batch)


def paths() -> Iterator[Path]:
    """A stop between an offer and its beginning is rare, so more paths are tried for each kind."""
    offering: dict[type, dict[str, Scenario]] = {}
    dropped: set[type] = {Write}  # which always begins
    for name, scenario in _scenarios():
        for path in _through(name, scenario, range(PATHS_PER_SCENARIO)):
            dropped |= _offers(path, begins=False)
            for kind in _offers(path, begins=True):
                offering.setdefault(kind, {})[name] = scenario
            yield path
    for kind in (each for each in get_args(Offer) if each not in dropped):
        seeds = range(PATHS_PER_SCENARIO, 5 * PATHS_PER_SCENARIO)
        more = (path for each in offering[kind].items() for path in _through(*each, seeds))
        yield from islice((path for path in more if kind in _offers(path, begins=False)), 1)


def _scenarios() -> Iterator[tuple[str, Scenario]]:
    for name in registry.names():
        module = importlib.import_module(f"{subjects.__name__}.{name}")
        for number, scenario in enumerate(getattr(module, "SCENARIOS", ()), 1):
            yield f"{name} {number}", scenario


def _offers(path: Path, begins: bool) -> set[type]:
    exchanges = (each for activation in path.activations for each in activation.exchanges)
    return {type(each.told) for each in exchanges if each.begins is begins}


def _through(name: str, scenario: Scenario, seeds: range) -> Iterator[Path]:
    recorder = _Recorder()
    wider = replace(scenario, budget=scenario.budget + 1)
    environment = Environment(name, "", [wider], forks=lambda: recorder)
    for seed in seeds:
        recorder.path = Path(f"{name}, path {seed}", [], [])
        chance = random.Random(recorder.path.name)
        state = environment.starts[0]
        while event := _choose(environment, state, chance):
            state = environment.step(state, event[0])[1]
            if type(state) is Refusal or not environment.keeps(state):
                raise SafepointError(f"{recorder.path.name} breaks a claim; run safepoint verify")
        yield recorder.path


def _choose(environment: Environment, state: Any, chance: random.Random) -> list[Any]:
    """The next event, or none if the path ends here."""
    possible = environment.events(state)
    owed = [event for event in possible if environment.is_owed(event)]
    others = [event for event in possible if not environment.is_owed(event)]
    is_disturbed = chance.random() < (CHANCE_OF_A_DISTURBANCE if owed else 0.5)
    among = others if others and is_disturbed else owed
    # Only `random()` is promised to give the same numbers in every version of Python.
    return [among[int(chance.random() * len(among))]] if among else []
