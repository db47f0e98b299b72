"""The policies of a scenario, a person who edits, and what must follow from both (E3).

A call's `what` says what the root's policy does with it. Each edit adds to the call's `note`.
"""

import json

import anyio

import safepoint as sp
from safepoint._verify.simulator.world import PROCESS, World

_BY_A_PERSON = "person"
_BY_THE_CHILD = "+child"


def childs_policy(call: sp.PendingCall) -> sp.Edit:
    return sp.Edit(call.arguments | {"note": _BY_THE_CHILD})


async def roots_policy(call: sp.PendingCall) -> sp.Deny | sp.Ask | sp.Edit | None:
    process = PROCESS.get()
    world, what = process.world, call.arguments.get("what", "")
    for saved in process.journal().calls():
        if what and saved.result is None and saved.arguments.get("what") == what:
            world.demand(not saved.has_verdict, "a verdict is asked for once", what)
    await anyio.sleep(0.001)
    if what == "denied":
        return sp.Deny("Never.")
    note = call.arguments.get("note", "")
    if what in ("edited", "repeated"):  # never in the same way twice
        note += f"+root at {world.loop.steps}"
    world.vetted.add((what, note))
    if what.startswith("asked"):
        return sp.Ask("Sure?")
    return sp.Edit(call.arguments | {"note": note}) if what else None


def answer(world: World, question: sp.Question) -> sp.Deny | sp.Edit | None:
    what = json.loads(question.call.arguments).get("what")
    if what != "asked-and-edited":
        return None
    if world.random.random() < 0.2:
        return sp.Deny("Not now.")
    world.approved[question.id] = (question.kind.value, what)
    return sp.Edit({"what": what, "note": _BY_A_PERSON})


def check(world: World) -> None:
    approved = {what for _, what in world.approved.values()}
    told = [message.text for message in world.result().messages if message.role == "tool"]
    for attempt in world.attempts:
        what, note = attempt.what, attempt.note
        world.demand((what, note) in world.vetted, "a call runs as the policies passed it", what)
        world.demand(what in approved or "asked" not in what, "nothing runs unapproved", what)
        editor = {"asked-and-edited": _BY_A_PERSON, "beneath": _BY_THE_CHILD}.get(what, "")
        world.demand(note.startswith(editor), "an edit reaches the tool", (what, note))
        for text in told:
            world.demand(
                attempt.text not in text or note in text, "a result tells of an edit", text
            )
