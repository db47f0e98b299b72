"""What the stored records say of steps, waits and signals, read without the engine's fold.

Steps and waits belong to a call's key. A rewind takes none of this back.
"""

from typing import NamedTuple

from safepoint._journal.records import Record
from safepoint._verify.engine.stored import Call


class Step(NamedTuple):
    key: str
    name: str
    marks: int = 0  # saved since a person last allowed it to run again, and not withdrawn
    was_marked: bool = False  # before that
    result: str | None = None  # "returned" or "raised"
    followers: tuple[str, ...] = ()  # the steps that were marked after it had raised
    is_spent: bool = False  # it has really begun since a person last allowed it to run again


class Wait(NamedTuple):
    key: str
    name: str
    signal: str | None
    until: int | None
    is_over: bool = False
    taken: str | None = None  # the id of the signal that ended it
    steps_before: tuple[str, ...] = ()  # those of its call that had been marked when it ended


class Signal(NamedTuple):
    id: str
    name: str
    t: int


class Resumables(NamedTuple):
    steps: tuple[Step, ...] = ()
    waits: tuple[Wait, ...] = ()
    signals: tuple[Signal, ...] = ()

    def step(self, key: str, name: str) -> Step:
        return next((each for each in self.steps if each[:2] == (key, name)), Step(key, name))

    def wait(self, key: str, name: str) -> Wait | None:
        return next((each for each in self.waits if each[:2] == (key, name)), None)

    def has_steps(self, key: str) -> bool:
        return bool(self.marked(key))

    def marked(self, key: str) -> tuple[str, ...]:
        return tuple(s.name for s in self.steps if s.key == key and (s.marks or s.was_marked))

    def next_signal(self, wait: Wait) -> str | None:
        """The oldest of its name that no wait has taken, if that came in time."""
        taken = {each.taken for each in self.waits}
        free = [each for each in self.signals if each.name == wait.signal and each.id not in taken]
        return free[0].id if free and (wait.until is None or free[0].t < wait.until) else None

    def can_end(self, wait: Wait, now: int) -> bool:
        is_time = wait.until is not None and wait.until <= now
        return wait.is_over or is_time or self.next_signal(wait) is not None

    def with_step(self, step: Step) -> "Resumables":
        others = [each for each in self.steps if each[:2] != step[:2]]
        return self._replace(steps=tuple(sorted([*others, step], key=lambda each: each[:2])))

    def with_wait(self, wait: Wait) -> "Resumables":
        others = [each for each in self.waits if each[:2] != wait[:2]]
        return self._replace(waits=tuple(sorted([*others, wait], key=lambda each: each[:2])))


def with_signal(held: Resumables, record: Record) -> Resumables:
    return held._replace(signals=(*held.signals, Signal(record["id"], record["name"], record["t"])))


def after(held: Resumables, key: str, call: Call, record: Record) -> Resumables:
    """With one more record of the call that has this key."""
    if record["k"] == "start":
        return _allowed_again(held, key) if call.may_redo else held
    if record["k"] == "step":
        return _after_step(held, held.step(key, record["name"]), record)
    if record["k"] == "await":
        return held.with_wait(Wait(key, record["name"], record.get("signal"), record.get("until")))
    wait = held.wait(key, record["name"])
    assert wait is not None
    ended = wait._replace(is_over=True, taken=record.get("id"), steps_before=held.marked(key))
    return held.with_wait(ended)


def _allowed_again(held: Resumables, key: str) -> Resumables:
    for step in held.steps:
        broke_off = step.result is None or (step.result == "raised" and not step.followers)
        if step.key == key and step.marks and broke_off:
            held = held.with_step(Step(key, step.name, was_marked=True))
    timed_out = [w for w in held.waits if w.key == key and w.signal and w.is_over and not w.taken]
    anew = [wait for wait in timed_out if wait.steps_before == held.marked(key)]
    return held._replace(waits=tuple(wait for wait in held.waits if wait not in anew))


def _after_step(held: Resumables, step: Step, record: Record) -> Resumables:
    event = record["event"]
    if event == "result":
        return held.with_step(step._replace(result="raised" if "failed" in record else "returned"))
    if event == "abort":
        return held
    for other in held.steps:
        if other.key == step.key and other.result == "raised":
            followers = list(other.followers)
            if event == "start":
                followers.append(step.name)
            elif step.name in followers:
                followers.remove(step.name)
            held = held.with_step(other._replace(followers=tuple(followers)))
    return held.with_step(step._replace(marks=step.marks + (1 if event == "start" else -1)))
