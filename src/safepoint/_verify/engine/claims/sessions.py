"""Claims about a loop that is not ours."""

from typing import Any

from safepoint._engine import commands
from safepoint._journal.records import Record
from safepoint._verify.engine import sessions, turns
from safepoint._verify.engine.claims.declaring import BODY_BEGINS, MODEL_BEGINS, claim, given, goal
from safepoint._verify.engine.scenario import Ending
from safepoint._verify.engine.world import World

SESSION_BEGINS = "RunSession begins"


def _is_protected(world: World, agent: int) -> bool:
    return any(number == agent for number, _ in world.turns)


@claim("X1", commands.ShowStart, MODEL_BEGINS)
def only_what_the_loop_waits_for_begins(world: World, what: Any) -> bool | None:
    """A call of any kind, or a model call, begins only while a live loop waits for it."""
    is_a_call = isinstance(what, commands.ShowStart)
    agent = world.agent_at(what.address) if is_a_call else what.agent
    if not _is_protected(world, agent):
        return None
    if (loop := world.loop(agent)) is None or loop.is_aborted:
        return False
    return what.call.id in loop.waits_for if is_a_call else loop.wants_a_reply


@claim("X1", commands.AnswerSession)
def loop_gets_only_what_is_saved(world: World, answer: commands.AnswerSession) -> bool:
    """A result, or a reply with no calls, is durable before the loop gets it. The loop gets only
    what it waits for, and the replies in their order.
    """
    loop, saved = world.loop(answer.agent), world.stored.conversations[answer.agent].turn
    if loop is None or saved is None:
        return False
    if answer.call_id is not None:
        return answer.call_id in loop.waits_for and (
            answer.is_put_off != (answer.call_id in saved.results)
        )
    is_safe = world.turn(answer.agent).rounds[loop.replies] or loop.replies < len(saved.rounds)
    return loop.wants_a_reply and answer.reply == loop.replies and bool(is_safe)


@claim("X2", MODEL_BEGINS)
def model_waits_until_the_loop_knows(world: World, offer: commands.CallModel) -> bool | None:
    """No model is called until the loop has had each reply of its turn and the true result of each
    call that had begun, or while it holds a call that was put off.
    """
    if (loop := world.loop(offer.agent)) is None:
        return None
    turn, coming = world.turn(offer.agent), sessions.answers_on_their_way(world, offer.agent)
    heard = loop.heard | {each.call_id for each in coming if not each.is_put_off}
    return loop.replies == len(turn.rounds) and heard >= set(turn.marks) and not loop.put_off


@claim("X2", commands.ShowStart, MODEL_BEGINS, SESSION_BEGINS, commands.AnswerSession, "finish")
def diverged_replay_runs_nothing(world: World, what: object) -> bool | None:
    """Once the loop has asked for a wrong call, passed over one that had begun, or ended before a
    saved reply, nothing begins, the loop gets nothing more, and its turn does not finish.
    """
    return given(world.turns, sessions.DIVERGED not in world.facts)


@claim("X2", SESSION_BEGINS)
def finished_turn_is_never_replayed(world: World, offer: commands.RunSession) -> bool:
    """A loop is run only for a turn that it has not finished."""
    return not world.turn(offer.agent).is_finished


@claim("X1", SESSION_BEGINS, commands.Release, "is in a turn")
def no_session_outlives_its_place(world: World, what: Any) -> bool | None:
    """A loop has ended before the next one starts, a message begins another turn, its agent ends,
    or the run is let go.
    """
    if isinstance(what, commands.Release):
        return given(world.turns, not world.loops)
    if isinstance(what, commands.RunSession):
        return world.loop(what.agent) is None
    is_over = turns.is_begun_by(what) or what["k"] in ("finish", "child_end")
    return given(is_over, world.loop(what.get("n", 0)) is None)


@claim("X2", "result")
def approval_is_never_a_result(world: World, result: Record) -> bool | None:
    """A body that has unwound for an approval has neither failed nor succeeded."""
    deed = world.deed(result.get("n", 0), world.stored.call_of(result))
    return given(deed.ending is Ending.DEFERS, "settled" in result)


@claim("X2", BODY_BEGINS)
def loops_approval_is_waited_for(world: World, offer: commands.RunTool) -> bool | None:
    """A call for which the loop asks approval begins only after a yes."""
    if not _is_protected(world, offer.agent):
        return None
    deed, manner = world.deed(offer.agent, offer.call), sessions.manner_of(world, offer.agent)
    return given(deed.tool in manner.asks_approval, deed.approved)


@goal("X1")
def protected_activation_ends(world: World) -> bool:
    """With a loop that keeps to its manner, the engine neither starts sessions for ever, nor waits
    for a loop that waits for it.
    """
    return bool(world.turns)
