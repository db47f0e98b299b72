"""Drives the loop's manager by itself, with no runtime."""

import json

from safepoint.machines import loop_manager as manager
from safepoint.machines.loop_events import (
    Action,
    Activate,
    Command,
    Grant,
    Origin,
    Request,
    Sender,
    encode_event,
)
from safepoint.machines.loop_state import snapshot, validate


def uuid(number):
    return f"00000000-0000-4000-8000-{number:012}"


GRANT = Grant(uuid(900), (Action.UPDATE, Action.STOP), 5, 20)
SUPERVISOR = Origin(Sender.SUPERVISOR, GRANT.grant_id)


class Run:
    """Drives the manager as the runtime does, and checks that its journal folds to its state."""

    def __init__(self, iterations=5, rounds=20):
        self.state = self.folded = manager.initial
        self.ids = 0
        self.send(Activate(iterations, rounds))

    def send(self, event):
        after, reply = manager.step(self.state, event)
        if after is not self.state:
            assert after != self.state
            self.folded = manager.replay(self.folded, json.loads(json.dumps(encode_event(event))))
            assert self.folded == after
            validate(after)
        self.state = after
        return reply

    def command(self, action, **fields):
        self.ids += 1
        target = "expected_generation" if action == "start" else "generation"
        given = {
            "operation_id": uuid(self.ids),
            "expected_revision": self.state.core.control,
            target: self.state.generation or (None if action == "start" else uuid(0)),
        }
        facts = {name: fields.pop(name) for name in Command._fields if name in fields}
        request = Request(Action(action), **given | fields)
        return Command(request, new_generation=uuid(1000 + self.ids), **facts)

    def ask(self, action, **fields):
        return self.send(self.command(action, **fields))

    def refusal(self, action, **fields):
        before = self.state
        verdict = self.ask(action, **fields)
        assert self.state is before
        assert verdict.document["applied"] is False
        return verdict.refusal

    def __getitem__(self, field):
        return snapshot(self.state)[field]


def started(iterations=3, rounds=10, objective="a"):
    run = Run()
    command = manager.host_start(
        run.state,
        objective,
        max_iterations=iterations,
        max_total_rounds=rounds,
        operation_id=uuid(800),
        new_generation=uuid(801),
    )
    assert run.send(command).refusal is None
    return run


START = {"objective": "a", "max_iterations": 2, "max_total_rounds": 8}
