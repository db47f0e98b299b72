"""The chart compiler: what it refuses, and that its tables mean what the library's engine does."""

from collections import defaultdict
from enum import StrEnum
from typing import Any, NamedTuple

import pytest
from statemachine import State as Place
from statemachine import StateChart

from safepoint._verify import registry
from safepoint._verify.explorer import walk
from safepoint.machines import IllegalEvent
from safepoint.machines._chart import Invariant, Legality, Machine, Observation, cached, event_name


class Phase(StrEnum):
    OFF = "off"
    ON = "on"


class State(NamedTuple):
    phase: Phase = Phase.OFF
    flips: int = 0


class Flip(NamedTuple):
    hard: bool = False


def is_hard(state, event):
    return event.hard


def is_worn(state, event):
    return state.flips > 0


def count(state, event):
    return state._replace(flips=state.flips + 1), ("click",)


def compiled(flip=lambda off, on: off.to(on), on_options=(), **attributes):
    off, on = Place(value=Phase.OFF, initial=True), Place(value=Phase.ON, **dict(on_options))
    body = {"off": off, "lit": on, "flip": flip(off, on) | on.to(off), **attributes}
    return Machine("lamp", type(StateChart)("Lamp", (StateChart,), body), State(), [Flip], ())


@pytest.mark.parametrize(
    ("declaration", "named"),
    [
        ({"on_flip": count}, r"found by name \(on_flip\)"),
        ({"before_flip": count}, "found by name"),
        ({"after_transition": count}, "found by name"),
        ({"on_enter_lit": count}, "found by name"),
        ({"on_options": {"enter": count}}, "enter and exit"),
        ({"on_options": {"exit": count}}, "enter and exit"),
        ({"flip": lambda off, on: off.to(on, before=count)}, "before, after and validator"),
        ({"flip": lambda off, on: off.to(on, after=count)}, "before, after and validator"),
        ({"flip": lambda off, on: off.to(on, validators=count)}, "before, after and validator"),
        ({"flip": lambda off, on: off.to(on, cond="is_hard")}, "string callbacks"),
        ({"flip": lambda off, on: off.to(on, on="count")}, "string callbacks"),
        ({"flip": lambda off, on: off.to(on, on=[count, is_hard])}, "several actions"),
        ({"flip": lambda off, on: (on.to(on), off.to(on))[1]}, "without event"),
        ({"flip": lambda off, on: off.to(on, event="kick")}, "no class is given for event kick"),
    ],
)
def test_the_compiler_refuses_what_it_does_not_implement(declaration, named):
    with pytest.raises(TypeError, match=f"Lamp: .*{named}"):
        compiled(**declaration)


def test_the_compiler_refuses_nested_states():
    class Lamp(StateChart[Any]):
        off = Place(initial=True)

        class lit(Place.Compound):
            dim = Place(initial=True)

        flip = off.to(lit) | lit.to(off)

    with pytest.raises(TypeError, match=r"nested states \(lit\)"):
        Machine("lamp", Lamp, State(), [Flip], ())


def test_the_first_transition_whose_guards_all_hold_is_taken():
    step = compiled(
        lambda off, on: off.to(on, cond=is_hard, unless=is_worn, on=count) | off.to(off)
    ).step
    assert step(State(), Flip(hard=True)) == (State(Phase.ON, 1), ("click",))
    assert step(State(), Flip()) == (State(), ())
    assert step(State(flips=1), Flip(hard=True)) == (State(flips=1), ())
    assert type(step(State(Phase.ON), Flip())[0]) is State


def test_an_event_without_a_transition_is_illegal():
    with pytest.raises(IllegalEvent, match=r"lamp: Flip\(hard=False\) cannot happen in State"):
        compiled(lambda off, on: off.to(on, cond=is_hard)).step(State(), Flip())


def test_the_edge_that_a_step_would_take_is_named():
    machine = compiled(lambda off, on: off.to(on, cond=is_hard))
    assert machine.transition(State(), Flip()) is None
    assert machine.transition(State(), Flip(hard=True)).target is Phase.ON
    assert machine.transition(State(Phase.ON), Flip(hard=True)).target is Phase.OFF


def test_the_invariants_leave_out_legality_and_observations():
    properties = (Legality("X", is_hard), Observation("X", bool), Invariant("X", any))
    machine = Machine("lamp", compiled().chart, State(), [Flip], properties)
    assert (machine.invariants, machine.legality) == (properties[2:], properties[0])


def test_a_guards_error_is_not_swallowed():
    with pytest.raises(ZeroDivisionError):
        compiled(lambda off, on: off.to(on, cond=lambda state, event: 1 / 0)).step(State(), Flip())


class Engine:
    """The library's own engine on a machine's chart. It chooses the transition and the target.

    It passes its own `state` and `event` to callbacks, so each is wrapped to be given ours.
    """

    def __init__(self, machine):
        places = {
            p.id: Place(value=p.value, initial=p.initial, final=p.final)
            for p in machine.chart.states
        }
        for place in machine.chart.states:
            for move in place.transitions:
                guards = [spec for spec in move.cond if not spec.is_convention]
                places[place.id].to(
                    places[move.target.id],
                    event=[event.id for event in move.events],
                    cond=[self.guard(spec.func) for spec in guards if spec.expected_value],
                    unless=[self.guard(spec.func) for spec in guards if not spec.expected_value],
                    on=[self.action(spec.func) for spec in move.on if not spec.is_convention],
                    after=self.action(None),
                )
        options = {"catch_errors_as_events": False}
        self.chart = type(StateChart)("Twin", (StateChart,), {**places, **options})

    def guard(self, function):
        def call():
            return function(self.before, self.event)

        call.__name__ = function.__name__
        return call

    def action(self, function):
        def call():
            self.moved = True
            if function is not None:
                self.result = function(self.before, self.event)

        return call

    def step(self, before, event):
        self.before, self.event, self.result, self.moved = before, event, (before, ()), False
        engine = self.chart(start_value=before.phase)
        StateChart.send(engine, event_name(type(event)))  # a chart may have an event of that name
        after, effects = self.result
        return (after._replace(phase=engine.current_state_value), effects) if self.moved else None


@pytest.mark.parametrize("subject", registry.machines(), ids=lambda subject: subject.name)
def test_each_table_agrees_with_the_librarys_engine(subject):
    machine, bounds = subject.machine, subject.bounds(False)
    engine = Engine(machine)
    seen = set()
    rows = defaultdict(list)
    for edge in machine.edges:
        rows[edge.source, edge.event] += [guard for guard, _ in edge.guards]
    for before in dict.fromkeys(
        [machine.initial, *(step[2] for step in walk(subject.model(False)))]
    ):
        for event in bounds.events_in(before):
            # The choice of a transition rests on these alone, so one case of each kind will do.
            row = before.phase, type(event)
            kind = (*row, *[guard(before, event) for guard in rows[row]])
            if kind not in seen:
                seen.add(kind)
                try:
                    expected = machine.step(before, event)
                except IllegalEvent:
                    expected = None
                assert engine.step(before, event) == expected, (before, event)
    assert len(seen) >= len(machine.edges)


def test_a_cached_step_tells_equal_events_of_two_types_apart():
    class Knock(NamedTuple):
        hard: bool = False

    step = cached(lambda state, event: (state, (type(event),)))
    assert [step(State(), event)[1] for event in (Flip(), Knock())] == [(Flip,), (Knock,)]
