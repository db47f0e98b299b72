"""Claims about replies, tool calls, questions and the repeat guard."""

from safepoint._engine import commands
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import policies
from safepoint._verify.engine.claims.declaring import BODY_BEGINS, claim, given, situation
from safepoint._verify.engine.claims.turns import is_held_back, meets_a_thread
from safepoint._verify.engine.likeness import first_keys, is_the_same, unknown_to
from safepoint._verify.engine.scenario import INVALID, PERSONS_ANSWER, TOOLS, Ending, meaning
from safepoint._verify.engine.stored import Call
from safepoint._verify.engine.world import World


def may_close(world: World, agent: int) -> bool:
    """Whether something has happened that closes the agent's open calls without running them."""
    return bool(world.facts & {"prompted", "cut"}) or agent != 0


def was_passed_over(world: World, call: Call) -> bool:
    """By a loop that is not ours, which has then dealt with the call itself (X2)."""
    return f"{call.id} was passed over" in world.facts


def is_denied(world: World, number: int, call: Call) -> bool:
    """By the policies, which cannot edit a call that has begun."""
    ruling = policies.ruling(world, world.policy_owners(number), call.name, call.arguments)
    is_too_late = ruling.arguments is not None and world.deed(number, call).marks > 0
    return not call.is_vetted and (ruling.denial is not None or is_too_late)


@claim("H3", BODY_BEGINS, "former owner's body begins")
def at_most_once(world: World, offer: commands.RunTool) -> bool | None:
    """A call that is not repeatable acts once, and once more for each rerun that a person
    allows.
    """
    deed = world.deed(offer.agent, offer.call)
    rules = TOOLS[deed.tool].rules  # a resumable call acts only in its steps
    return given(not (rules.repeatable or rules.resumable), deed.began <= deed.permits)


@claim("H3", "result")
def safe_calls_are_not_given_up(world: World, result: Record) -> bool | None:
    """A resume runs a call that never started, and a repeatable one again, unless it was closed."""
    number, call = result.get("n", 0), world.stored.call_of(result)
    rules = TOOLS[call.name].rules if call.name in TOOLS else None
    is_repeatable = rules is None or rules.repeatable or rules.resumable
    given_up = result.get("outcome") == "not_run" or (
        result.get("outcome") == "unknown" and is_repeatable and "settled" in result
    )
    is_refused = world.deed(number, call).denied or is_denied(world, number, call)
    has_cause = may_close(world, number) or meets_a_thread(world, number, call)
    has_cause |= was_passed_over(world, call)
    has_cause |= world.deed(number, call).is_void and bool(unknown_to(world, number, call))
    has_cause |= is_refused and result.get("outcome") == "unknown"
    return given(is_repeatable or given_up, not given_up or has_cause)


@claim("H12", "result")
def results_tell_the_truth(world: World, result: Record) -> bool | None:
    """A result says no less than happened, and claims no more."""
    call = world.stored.call_of(result)
    if call.name not in TOOLS:
        return given(call.child is not None, result.get("outcome") not in ("not_run", "denied"))
    deed, outcome = world.deed(result.get("n", 0), call), result.get("outcome", "ok")
    has_returned = deed.ending in (Ending.RETURNS, Ending.COLLIDES)
    if "settled" not in result:
        if deed.ending is Ending.RAISES and deed.marks > 1 and outcome == "unknown":
            return True
        told = {
            Ending.RAISES: "failed",
            Ending.CANNOT_TELL: "unknown",
            Ending.BREAKS_OFF: "unknown",
            Ending.TIMES_OUT: "failed" if TOOLS[call.name].rules.read_only else "unknown",
        }
        return bool(outcome == ("ok" if has_returned else told.get(deed.ending or Ending.IS_CUT)))
    if outcome == "ok":
        said = result["text"].partition("\n")[2] if call.earlier else result["text"]
        return said == PERSONS_ANSWER and deed.answered
    if outcome == "unknown":
        return deed.marks > 0
    return not deed.began and (not deed.has_asked or "had begun" in result["text"])


@claim("H12", "result")
def failed_rerun_hides_no_effect(world: World, result: Record) -> bool | None:
    """A call that raises has not failed if an earlier attempt may have acted."""
    call = world.stored.call_of(result)
    if call.name not in TOOLS or TOOLS[call.name].rules.read_only:
        return None
    deed = world.deed(result.get("n", 0), call)
    return given(deed.ending is Ending.RAISES and deed.began > 1, result.get("outcome") != "failed")


@claim("H2", "abort")
def finished_call_keeps_its_result(world: World, abort: Record) -> bool | None:
    """A body that has returned or asked is never put in doubt, though it was being aborted."""
    call = world.stored.call_of(abort)
    deed = world.deed(abort.get("n", 0), call)
    doubtful = (
        Ending.IS_CUT,
        Ending.EXITS,
        Ending.CANNOT_TELL,
        Ending.TIMES_OUT,
        Ending.BREAKS_OFF,
    )
    is_a_failed_rerun = deed.ending is Ending.RAISES and deed.marks > 1
    return given(call.name in TOOLS, deed.ending in doubtful or is_a_failed_rerun)


@claim("H2", "end")
def marks_that_never_began_are_withdrawn(world: World, end: Record) -> bool | None:
    """An owner that ends leaves no mark behind, so a call that did not begin is not in doubt."""
    marks = [call for _, call in world.stored.open_calls() if call.phase == "marked"]
    return given(end.get("reason") != "owner_lost", not marks)


@claim("A3", "start")
def starts_only_if_allowed(world: World, start: Record) -> bool | None:
    """No call starts that is malformed or invalid, or lacks a timely approval that it needs."""
    call = world.stored.call_of(start)
    if call.malformed or call.name not in TOOLS:
        return not call.malformed
    deed = world.deed(start.get("n", 0), call)
    judged_at = dict(world.judged_at).get(start.get("n", 0), world.opened_at)
    is_late = call.expires is not None and not deed.marks and judged_at >= call.expires
    is_approved = deed.approved and not is_late
    return meaning(call.arguments) != INVALID and (
        is_approved or not (TOOLS[call.name].rules.needs_approval or call.policy_asks)
    )


@claim("R4", BODY_BEGINS)
def plan_mode_holds_tools_back(world: World, offer: commands.RunTool) -> bool | None:
    """In plan mode only a read-only tool runs, even if the same reply has entered that mode."""
    return given(world.stored.planning, TOOLS[offer.call.name].rules.read_only)


@claim("R3", "plan")
def only_a_person_ends_plan_mode(world: World, plan: Record) -> bool | None:
    """A plan is approved only by a yes to its question."""
    return given(plan["event"] == "approve", "said yes" in world.facts)


@claim("A3", "result")
def denied_only_with_cause(world: World, result: Record) -> bool | None:
    """It takes a person's or a policy's no, plan mode, or an approval that expired before the
    call began.
    """
    call = world.stored.call_of(result)
    deed = world.deed(result.get("n", 0), call)
    has_expired = call.expires is not None and world.wall >= call.expires and not deed.has_asked
    is_refused = deed.denied or is_denied(world, result.get("n", 0), call)
    return given(
        result.get("outcome") == "denied", is_refused or has_expired or world.stored.planning
    )


@claim("A2", BODY_BEGINS)
def answer_reaches_its_question(world: World, offer: commands.RunTool) -> bool | None:
    """A tool that has asked runs again only with the person's answer."""
    deed = world.deed(offer.agent, offer.call)
    return given(
        deed.has_asked and deed.answered, [text for *_, text in offer.answers] == [PERSONS_ANSWER]
    )


@claim("A1", "end")
def siblings_finish_before_a_question(world: World, end: Record) -> bool | None:
    """A run suspends for a question or a wait only when each open call of the root's waits for a
    person, a signal, a time or its turn.
    """
    calls = world.stored.conversations[0].calls
    could_run = [
        call
        for slot, call in enumerate(calls)
        if call.name in TOOLS and call.phase in ("waiting", "marked")
        if not (is_held_back(calls, slot) or was_passed_over(world, call))
    ]
    return given(end.get("reason") in ("question", "wait"), not could_run)


@claim("H5", "reply")
def broken_reply_keeps_its_text_and_no_call(world: World, reply: Record) -> bool | None:
    """Text that had streamed is kept as a partial reply, with an estimate of its usage."""
    fact = f"agent {reply.get('n', 0)} has streamed text"
    if fact not in world.facts:
        return None
    world.facts -= {fact}
    return "cut" in reply and reply["parts"] == ["Half"] and "estimated" in reply


@claim("H7", "write lands")
def calls_have_ids_and_objects(world: World, batch: Batch) -> bool | None:
    """Each saved call has an id of its own and a short JSON object as arguments, whatever
    was sent.
    """
    replies = [record for record in batch.records if record["k"] == "reply"]
    calls = [part for each in replies for part in each["parts"] if part[:1] == ["call"]]
    ids = {part[1] for part in calls} - {""}
    return given(
        calls, len(ids) == len(calls) and all(_is_a_short_object(part[3]) for part in calls)
    )


def _is_a_short_object(arguments: object) -> bool:
    return (
        isinstance(arguments, str)
        and len(arguments) < 300
        and arguments[:1] + arguments[-1:] == "{}"
    )


# The repeat guard


@claim("H11", "start")
def repeat_waits_for_a_person(world: World, start: Record) -> bool | None:
    """What may have acted unbeknown to an agent is not repeated unasked, however it is spelled."""
    number, call = start.get("n", 0), world.stored.call_of(start)
    if call.name not in TOOLS or TOOLS[call.name].rules.repeatable:
        return None
    deed = world.deed(number, call)
    return given(not deed.marks and unknown_to(world, number, call), deed.approved)


@claim("H10", "start")
def repeat_has_the_first_key(world: World, start: Record) -> bool | None:
    """A call that surely repeats a guarded one, or did when a person was asked, has its key."""
    number, call = start.get("n", 0), world.stored.call_of(start)
    if call.name not in TOOLS or world.deed(number, call).marks:
        return None
    keys = first_keys(world, number, call)
    return given(keys, start.get("key") in keys)


@claim("H10", "start")
def other_calls_have_their_own_keys(world: World, start: Record) -> bool | None:
    """No call runs under the key of one that is not surely the same."""
    number, call = start.get("n", 0), world.stored.call_of(start)
    if call.name not in TOOLS:
        return None
    deed = world.deed(number, call)
    if deed.marks or ("key" in start and start["key"] != call.key):
        keys = [] if deed.marks and not deed.is_void else first_keys(world, number, call)
        return given("key" in start, start.get("key") in keys)
    key = start.get("key") or deed.key or call.key
    lenders = [each for each in world.deeds if each.key == key and each[:2] != deed[:2]]
    return key == call.key or any(is_the_same(each, call) for each in lenders)


@claim("H10", "start")
def repeat_takes_the_key_that_acted(world: World, start: Record) -> bool | None:
    """A call that is new, or came to nothing, repeats one that may have acted and not one that
    failed. Unless it is idempotent, a person has allowed that, and after a restore was warned.
    """
    number, call = start.get("n", 0), world.stored.call_of(start)
    if call.name not in TOOLS or ((deed := world.deed(number, call)).marks and not deed.is_void):
        return None
    siblings = {world.deed(number, each).key for each in world.stored.conversations[number].calls}
    acted = {each.key for each in unknown_to(world, number, call) if not each.is_void}
    keys = acted.intersection(first_keys(world, number, call))
    is_warned = bool(call.warned) or not world.restores
    is_allowed = TOOLS[call.name].rules.repeatable or (deed.approved and is_warned)
    return given(keys - siblings, start.get("key") in keys and is_allowed)


@claim("H10", "start")
def doubtful_repeat_waits_for_a_person(world: World, start: Record) -> bool | None:
    """An idempotent call that may be a repeat, but gets no key from it, does not run unasked."""
    number, call = start.get("n", 0), world.stored.call_of(start)
    if call.name not in TOOLS or TOOLS[call.name].rules.read_only:
        return None
    deed = world.deed(number, call)
    is_doubtful = unknown_to(world, number, call) and not first_keys(world, number, call)
    return given(not deed.marks and is_doubtful, deed.approved)


@claim("D2", "start")
def call_that_broke_off_is_repeated_by_a_person(world: World, start: Record) -> bool | None:
    """Even an idempotent repeat is asked about if it could only meet its step's failure again."""
    number, call = start.get("n", 0), world.stored.call_of(start)
    if call.name not in TOOLS or (deed := world.deed(number, call)).marks:
        return None
    is_over = any(first.ending is not None for first in unknown_to(world, number, call))
    steps = [step for step in world.resumables.steps if step.key == start.get("key")]
    has_failed = any(step.result == "raised" and not step.followers for step in steps)
    return given(is_over and has_failed, deed.approved)


@claim("H10", "ask")
def only_a_repeat_is_asked_about(world: World, ask: Record) -> bool | None:
    """The guard troubles nobody about a new effect, or one whose result the model has had."""
    call = world.stored.call_of(ask)
    return given(ask["kind"] == "repeat", unknown_to(world, ask.get("n", 0), call))


@claim("H11", "result", "child_end")
def parent_is_told_what_was_done(world: World, record: Record) -> bool | None:
    """In place of a final answer, a parent gets each call that had begun beneath its sub-agent."""
    child = record["n"] if record["k"] == "child_end" else world.stored.call_of(record).child
    if child is None or record.get("outcome", record.get("status", "completed")) == "completed":
        return None
    beneath = world.stored.subtree(child)
    deeds = [deed for deed in world.deeds if deed.agent in beneath and deed.began]
    effects = [f"{d.tool}({d.arguments})" for d in deeds if not TOOLS[d.tool].rules.read_only]
    return given(effects, all(effect in record["text"] for effect in effects))


@situation("each step")
def cut_with_an_open_question(world: World) -> bool | None:
    return given("cut" in world.facts and world.stored.questions(), True)
