"""Claims about policies, and about the edits that they and people make."""

from safepoint._engine import commands
from safepoint._engine.inputs import Edited
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import policies, store
from safepoint._verify.engine.claims.declaring import BODY_BEGINS, claim, given
from safepoint._verify.engine.claims.turns import in_line, is_held_back
from safepoint._verify.engine.likeness import may_be_the_same, unknown_to
from safepoint._verify.engine.scenario import INVALID, TOOLS, Ruling, meaning
from safepoint._verify.engine.world import World

CONSULT_BEGINS = "Consult begins"


@claim("E3", "start", "child")
def policies_see_every_call(world: World, record: Record) -> bool | None:
    """No call of any kind starts before the policies have passed its present arguments."""
    owners = world.policy_owners(record.get("n", 0))
    return given(owners, world.stored.call_of(record).is_vetted)


@claim("E3", "policy")
def saved_verdict_is_that_of_all_policies(world: World, record: Record) -> bool:
    """What is saved is what the agent's own policies and then each ancestor's have said, and a
    call that has begun is not edited.
    """
    number, call = record.get("n", 0), world.stored.call_of(record)
    said = policies.ruling(world, world.policy_owners(number), call.name, call.arguments)
    is_too_late = "arguments" in record and world.deed(number, call).marks
    return said == Ruling(None, record.get("ask"), record.get("arguments")) and not is_too_late


@claim("E3", CONSULT_BEGINS)
def policies_are_asked_once_in_turn(world: World, offer: commands.Consult) -> bool:
    """They see only a valid call whose turn has come, once, and not after an interrupt."""
    agent, slot, call, _ = offer
    saved = world.stored.conversations[agent].calls
    if saved and saved[slot : slot + 1] and saved[slot].id == call.id:
        is_level = all(number != agent for _, number in world.unsaved)
        if is_level and (saved[slot].is_vetted or is_held_back(in_line(world, agent), slot)):
            return False
        was_edited = saved[slot].is_edited
    else:
        was_edited = False
    is_again = f"{call.id} was vetted as {call.arguments}" in world.facts and not was_edited
    is_stopped = world.is_beneath(agent, world.interrupted | world.failed)
    return meaning(call.arguments) != INVALID and not (is_again or is_stopped)


@claim("E3", CONSULT_BEGINS)
def slow_policies_risk_nothing(world: World, offer: commands.Consult) -> bool | None:
    """A reply, and the results so far, are saved before a policy that may wait is run."""
    may_wait = any(world.role(owner).rules.policies_may_wait for owner in offer.owners)
    return given(may_wait, ("reply", offer.agent) not in world.unsaved)


@claim("E3", BODY_BEGINS)
def body_gets_the_last_edit(world: World, offer: commands.RunTool) -> bool | None:
    """An edited call runs with the arguments that were saved last, as they were validated."""
    call = world.stored.conversations[offer.agent].calls[offer.slot]
    if not call.earlier:
        return None
    is_checked = f"{call.id} was checked as {call.arguments}" in world.facts
    return offer.call.arguments == call.arguments and is_checked


@claim("E3", "write lands")
def edit_is_saved_as_given(world: World, batch: Batch) -> bool | None:
    """The arguments of a person's edit are saved with the answer."""
    answers = ((world.asked and world.asked.answers) or store.answers_in(world, batch)).values()
    edits = [each.arguments for each in answers if isinstance(each, Edited)]
    saved = [r["arguments"] for r in batch.records if r["k"] == "answer" and "arguments" in r]
    return given(edits or saved, sorted(edits) == sorted(saved))


@claim("E3", "result")
def model_is_told_of_an_edit(world: World, result: Record) -> bool | None:
    """The result of an edited call shows the arguments that it came to have."""
    call = world.stored.call_of(result)
    return given(call.earlier, call.arguments in result["text"])


@claim("E3", "start")
def edit_hides_no_repeat(world: World, start: Record) -> bool | None:
    """If a person's edit makes a call a repeat, it runs only once they were warned of that one."""
    number, call = start.get("n", 0), world.stored.call_of(start)
    if not call.is_edited or TOOLS[call.name].rules.repeatable or world.deed(number, call).marks:
        return None
    firsts = unknown_to(world, number, call)
    return given(
        firsts, call.warned and any(may_be_the_same(first, call.warned) for first in firsts)
    )
