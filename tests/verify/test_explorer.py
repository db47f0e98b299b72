"""The explorer, on models small enough to know the answers."""

from dataclasses import replace
from typing import NamedTuple

import pytest

from safepoint._verify import registry
from safepoint._verify.explorer import (
    Model,
    Progress,
    TooManyStates,
    attempt,
    explore,
    find_violation,
    walk,
)
from safepoint._verify.subject import Bounds
from safepoint.machines import interrupt, latch
from safepoint.machines._chart import Invariant, StepInvariant


class At(NamedTuple):
    place: int


class Go(NamedTuple):
    to: int


class Luck(NamedTuple):
    to: int


class Graph(Model):
    name, bounds, starts = "graph", "", (At(0),)

    def __init__(self, edges, *properties, rests=(), lucky=()):
        self.edges, self.properties, self.rests, self.lucky = edges, properties, rests, lucky

    def steps(self, state):
        for to in self.edges.get(state.place, ()):
            yield (Luck if (state.place, to) in self.lucky else Go)(to), At(to), ()

    def may_rest(self, state):
        return state.place in self.rests


def not_nine(state):
    """Nine is out."""
    return state.place != 9


def test_a_sound_model_is_counted():
    report = explore(Graph({0: [1, 2], 1: [2], 2: [0]}, Invariant("X1", not_nine)))
    assert (report.states, report.transitions, report.invariants) == (3, 4, 1)
    assert report.violations == []


def test_a_violation_has_the_shortest_transcript():
    graph = Graph({0: [1, 5], 1: [2], 2: [9], 5: [9]}, Invariant("X1", not_nine))
    assert explore(graph).violations[0].trace == [
        "1. Go(to=5)  [place=5]",
        "2. Go(to=9)  [place=9]",
        "violates not_nine (X1): Nine is out.",
    ]


def test_a_start_is_checked():
    graph = Graph({}, Invariant("X1", not_nine))
    graph.starts = (At(0), At(9))
    assert explore(graph).violations[0].trace[0] == "given place=9"


def test_a_step_to_a_known_state_is_checked():
    def only_upwards(before, event, after, effects):
        return after > before

    (violation,) = explore(Graph({0: [1], 1: [0]}, StepInvariant("X2", only_upwards))).violations
    assert (violation.name, len(violation.trace)) == ("only_upwards", 3)


def test_a_step_out_of_the_bounds_is_checked_but_not_followed():
    graph = Graph({0: [0, 8], 8: [9]}, Invariant("X1", not_nine))
    graph.keeps = lambda state: state.place < 8
    assert explore(graph).violations == []
    graph.edges[0].append(9)
    assert explore(graph).violations[0].name == "not_nine"


def test_a_deadlock_is_found_unless_the_model_may_rest():
    assert explore(Graph({0: [1]})).violations[0].name == "no_deadlock"
    assert explore(Graph({0: [1]}, rests=[1])).violations == []


def test_a_circle_defeats_progress_though_it_has_a_way_out():
    graph = Graph({0: [1], 1: [9, 2], 2: [1]}, Progress("X3", not_nine), rests=[9])
    assert (
        explore(graph).violations[0].trace[-1].endswith("The last 2 step(s) can repeat for ever.")
    )


def test_paths_that_meet_are_no_circle():
    graph = Graph({0: [1, 2], 1: [3], 2: [3], 3: [9], 9: [0]}, Progress("X3", not_nine))
    assert explore(graph).violations == []


def test_progress_relies_only_on_what_is_owed():
    edges = {0: [1], 1: [9], 9: [9]}
    assert explore(Graph(edges, Progress("X3", not_nine), lucky=[(1, 9)])).violations == []
    barred = Graph(edges, Progress("X3", not_nine, without=(Luck,)), lucky=[(1, 9)])
    unowed = Graph(edges, Progress("X3", not_nine), lucky=[(1, 9)])
    unowed.is_owed = lambda event: isinstance(event, Go)
    for graph in (barred, unowed):
        assert explore(graph).violations[0].trace[-1].endswith("Nothing more is sure to happen.")


class Counter(Graph):
    def steps(self, state):
        yield Go(state.place + 1), At(state.place + 1), ()


def test_an_endless_model_fails_at_the_bound():
    report = explore(Counter({}), most_states=1000)
    (violation,) = report.violations
    assert "gave up at its bound of 1,000 states" in violation.trace[0]
    assert 1000 < report.states < 1100
    with pytest.raises(TooManyStates):
        list(walk(Counter({}), most_states=1000))


def test_a_model_that_just_fits_the_bound_holds():
    graph = Graph({0: [1], 1: [2], 2: [0]})
    assert explore(graph, most_states=3).violations == []
    assert explore(graph, most_states=2).violations[0].name == "search_ends"


def test_a_large_part_does_not_hold_up_the_one_with_the_violation():
    def not_negative(state):
        return state.place >= 0

    claim, whole = Invariant("X1", not_negative), Graph({})
    chain = Graph({place: [place + 1] for place in range(300)} | {300: [-1]}, claim)
    whole.parts = lambda: [Graph({}, claim), Counter({}, claim), chain]
    assert len(find_violation(whole, "not_negative", most_states=1000).trace) == 302


def test_an_illegal_event_within_a_composition_is_a_violation():
    graph = Graph({})
    graph.steps = lambda state: [attempt("count", latch.step, latch.initial, latch.Count())]
    assert "latch: Count() cannot happen" in explore(graph).violations[0].trace[-1]


def test_bounds_that_miss_a_transition_or_a_guards_value_fail():
    narrow = replace(
        registry.subject("latch"), bounds=lambda deep: Bounds("", [latch.Count(), latch.Vote()])
    )
    gaps = [violation.trace[0] for violation in explore(narrow.model(False)).violations]
    assert "guard has_call_in_flight of count is never True" in gaps
    assert sum(gap.endswith("is never taken") for gap in gaps) == 3


def test_edges_are_observed_and_stay_within_the_bounds():
    bounds = Bounds(
        "", [interrupt.Register(), interrupt.Send()], lambda state: not state.registered
    )
    unsent, sent = ({"sent": flag, "registered": 0, "fired": 0} for flag in (False, True))
    assert registry.edges("interrupt", bounds) == [
        (unsent, interrupt.Send(), (interrupt.Fire(0, 0),), sent),
        (sent, interrupt.Send(), (), sent),
    ]
    with pytest.raises(TypeError, match="composition"):
        registry.edges("tree")
