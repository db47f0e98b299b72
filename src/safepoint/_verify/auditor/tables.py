"""The steps, waits and signals of a run, which a rewind keeps. Any record applies, legal or not."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from typing import Any

from safepoint._verify.auditor.reading import Record

Facts = dict[tuple[str, ...], tuple[object, ...]]
"""All that must outlive a restore, in a form that can be compared."""


@dataclass(eq=False)
class Step:
    cause: Record  # what left it as it is
    outcome: str = "unknown"
    value: str | None = None
    error: str | None = None
    steps: int = 0  # how many its key had when it finished
    mark: Record | None = None
    has_begun: bool = True  # false while its first mark may yet be withdrawn
    is_cleared: bool = False


@dataclass(eq=False)
class Wait:
    cause: Record
    signal: str | None
    until: int | None
    is_over: bool = False
    value: str | None = None
    steps: int = 0  # how many its key had when it ended


@dataclass(eq=False)
class Signal:
    cause: Record
    name: str
    t: int
    value: str


class Tables:
    def __init__(self) -> None:
        self.steps: dict[str, dict[str, Step]] = defaultdict(dict)  # by key, and then by name
        self.waits: dict[tuple[str, str], Wait] = {}
        self.signals: dict[str, Signal] = {}
        self._untaken: dict[str | None, OrderedDict[str, Signal]] = defaultdict(OrderedDict)
        self._broken: dict[str, list[Step]] = defaultdict(list)  # since the key's last clearing
        self._ended: dict[str, set[str]] = defaultdict(set)  # the names of its waits, likewise

    def next_signal(self, wait: Wait) -> Signal | None:
        return next(iter(self._untaken[wait.signal].values()), None)

    def apply_step(self, key: str, record: Record) -> Step:
        steps, name = self.steps[key], record["name"]
        step = steps.setdefault(name, Step(record, has_begun=False))
        match record["event"]:
            case "start":
                step.mark = record
                self._recount(key, -step.has_begun)
            case "withdraw":
                step.mark = None
                self._recount(key, step.has_begun)
                if not step.has_begun:
                    del steps[name]
            case "abort":
                self.cut(key, step, record)
            case "result":
                outcome = "failed" if record.get("failed") else "ok"
                step = Step(record, outcome, record.get("value"), record.get("error"), len(steps))
                steps[name] = step
                self._broken[key].append(step)
        return step

    def _recount(self, key: str, by: int) -> None:
        """A step that begins again follows each failure, though the table does not grow."""
        for step in self._broken[key] if by else ():
            step.steps += by

    def cut(self, key: str, step: Step, cause: Record) -> None:
        step.cause, step.mark, step.has_begun, step.is_cleared = cause, None, True, False
        self._broken[key].append(step)

    def clear(self, key: str) -> None:
        """A person lets the steps at which the call broke off run once more (D2)."""
        for step in self._broken.pop(key, ()):
            was_last = step.outcome == "failed" and step.steps >= len(self.steps[key])
            if step.outcome == "unknown" or was_last:
                step.outcome, step.error, step.is_cleared = "unknown", None, True
        for name in self._ended.pop(key, ()):
            wait = self.waits[key, name]
            timed_out = wait.is_over and wait.signal is not None and wait.value is None
            if timed_out and wait.steps == len(self.steps[key]):
                del self.waits[key, name]

    def apply_wait(self, key: str, record: Record) -> None:
        place = key, record["name"]
        if record.kind == "await":
            self.waits.setdefault(place, Wait(record, record.get("signal"), record.get("until")))
        elif wait := self.waits.get(place):
            wait.cause, wait.is_over, wait.steps = record, True, len(self.steps[key])
            self._ended[key].add(record["name"])
            if signal := self.signals.get(record.get("id")):
                wait.value = signal.value
                self._untaken[signal.name].pop(record["id"], None)

    def add_signal(self, fields: dict[str, Any], cause: Record) -> None:
        if fields["id"] not in self.signals:
            signal = Signal(cause, fields["name"], fields["t"], fields["value"])
            self.signals[fields["id"]] = self._untaken[signal.name][fields["id"]] = signal

    def merge(self, restored: Record) -> None:
        """Join what a restore has kept, as spec/checkpoint.md says."""
        kept = restored.get("kept", {})
        for one in kept.get("steps", ()):
            steps = self.steps[one["key"]]
            if one["name"] not in steps or steps[one["name"]].outcome != "ok":
                fields = one["outcome"], one.get("value"), one.get("error"), one["steps"]
                step = steps[one["name"]] = Step(restored, *fields)
                self._broken[one["key"]].append(step)
        for one in kept.get("waits", ()):
            own = self.waits.get((one["key"], one["name"]))
            if own is None or own.value is None:
                fields = one.get("signal"), one.get("until"), one["is_over"], one.get("value")
                self.waits[one["key"], one["name"]] = Wait(restored, *fields, one["steps"])
                self._ended[one["key"]].add(one["name"])
        for one in kept.get("signals", ()):
            self.add_signal(one, restored)
            if one["is_taken"]:
                self._untaken[one["name"]].pop(one["id"], None)

    def facts(self) -> Facts:
        facts: Facts = {}
        for key, steps in self.steps.items():
            for name, step in steps.items():
                facts["step", key, name] = step.outcome, step.value, step.error
        for place, wait in self.waits.items():
            facts["wait", *place] = wait.signal, wait.until, wait.is_over, wait.value
        for id, signal in self.signals.items():
            facts["signal", id] = signal.name, signal.t, signal.value
        for name in {signal.name for signal in self.signals.values()}:
            facts["untaken", name] = tuple(self._untaken[name])
        return facts
