"""The repeat guard's index, on journals that take a long race to come about."""

import safepoint as sp
from safepoint._engine import fold, repeats
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import Call
from safepoint._journal import records
from tests.support.runs import rule

PUT = sp.ToolCall("c", "put", "{}")


def reply(number, *tools):
    parts = [["call", f"{number}-{slot}", tool, "{}"] for slot, tool in enumerate(tools)]
    return records.reply(
        number, 0, parts, [0] * 5, estimated=False, cut=False, finish=None, billing=None
    )


@rule("H11")
def test_a_repeat_never_takes_the_key_of_a_mark_that_was_withdrawn():
    journal = [records.run("s"), records.user(0, "Go.", "prompt"), reply(0, "worker", "worker")]
    for child in (1, 2):
        journal += [records.child(0, child - 1, True), records.user(child, "Put.", "task")]
        journal += [reply(child, "put")]
    journal += [
        records.start(1, 0, True, False, None),
        records.withdraw(1, 0),
        records.start(2, 0, True, False, None),
        records.start(1, 0, True, False, "s-2-0-0"),
    ]
    run = Activation(fingerprints={(PUT.name, PUT.arguments): ("same",)})
    for record in journal:
        fold.apply(run.state, record)
    run.agents[0] = Agent(run.state.root, AgentRules(()), False, (), False)
    put = Call(0, PUT, None, "", "")
    assert repeats.lacking(run, [put]) == []
    assert repeats.find(run, run.state.root, put).of.key == "s-2-0-0"
