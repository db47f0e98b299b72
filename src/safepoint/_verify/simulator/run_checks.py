"""Holds what the run says in the end against what the world saw."""

from collections.abc import Sequence

import safepoint as sp
from safepoint._verify.auditor import audit
from safepoint._verify.simulator.effect_checks import check_effects
from safepoint._verify.simulator.records import Journal, Record
from safepoint._verify.simulator.scripted import is_whole_reply
from safepoint._verify.simulator.world import RUN_ID, Process, World
from safepoint.testing import check_history

_ANOTHER_TURN = sp.Message("user", (sp.Text("And now?"),))


async def check_is_over(process: Process, because: str) -> None:
    """The run has told its host that it is too late, so it must do no more work."""
    world = process.world
    before = len(world.model_calls)
    await process.gone.wait()
    goes_on = any(call.process is process for call in world.model_calls[before:])
    world.demand(not goes_on, "a host is turned away only at the end", because)


async def check_checkpoint(world: World, checkpoint: sp.Checkpoint) -> None:
    """Its JSON makes the same run in another store, which can be forked and rewound."""
    runs = sp.Runs(store := sp.MemoryStore())
    read = sp.Checkpoint.from_json(checkpoint.to_json())
    if not read.messages:
        return
    restored = await runs.restore(read)
    world.demand(restored.messages == checkpoint.messages, "a checkpoint restores", restored)
    _check_history(world, (await runs.fork(read, "fork")).messages)
    earlier = await runs.checkpoint(RUN_ID, before=world.loop.steps % len(read.messages))
    await runs.restore(earlier, rewind=True)
    for run_id in (RUN_ID, "fork"):
        _audit(world, (await store.read(run_id)).entries)


def _audit(world: World, entries: Sequence[bytes]) -> None:
    for finding in audit(entries, RUN_ID):
        world.demand(False, "the journal passes its audit", finding)


def _check_history(world: World, messages: Sequence[sp.Message]) -> None:
    try:
        check_history([*messages, _ANOTHER_TURN])
    except AssertionError as fault:
        world.demand(False, "histories are valid", fault)


def check_run(world: World, journal: Journal, result: sp.Result) -> None:
    """The run has completed, and nothing is left to do."""
    _check_history(world, result.messages)
    for conversation in journal.conversations:
        left = [call.name for call in conversation.open_calls()]
        world.demand(not left, "the run completes", f"{conversation.address} has open calls {left}")
    _check_messages(world, result, any(record["k"] == "loop" for record in journal.records))
    _check_model_calls(world, journal, result)
    check_effects(world, journal, result)
    _audit(world, world.entries())


def _check_messages(world: World, result: sp.Result, has_loop: bool) -> None:
    messages = result.messages
    said = [message.text if message.role == "user" else None for message in messages]
    for queue, accepted in world.accepted.items():
        due = [text for text in accepted if text not in world.withdrawn]
        found = [text for text in said if text in accepted]
        world.demand(found == due, "each message once, in order", f"{found}, not {due}")
        for text in found if queue == "follow_up" else ():
            before = messages[said.index(text) - 1]
            is_answer = is_whole_reply(before) and not before.tool_calls
            world.demand(is_answer or has_loop, "a follow-up waits for an answer", text)
    asked = [place for place, text in enumerate(said) if text is not None]
    if "stopped" in world.facts:  # a stopped loop may leave its objective, or results, unanswered
        sent = {text for accepted in world.accepted.values() for text in accepted}
        asked = [place for place in asked if said[place] in sent]
    else:
        asked.append(len(messages) - 1)
    answered = not asked or any(map(is_whole_reply, messages[asked[-1] :]))
    world.demand(answered, "each message is answered", messages[-1])


def _check_model_calls(world: World, journal: Journal, result: sp.Result) -> None:
    saved: dict[str, tuple[int, Record]] = {}
    for position, record in journal.replies:
        if record["parts"]:
            mark = record["parts"][0].partition(" ")[0]
            world.demand(mark not in saved, "a reply is saved once", mark)
            saved[mark] = (position, record)
    answered: dict[tuple[str, int], int] = {}
    for call in world.model_calls:
        position, record = saved.get(call.mark, (0, {"parts": [""], "cut": True}))
        if "cut" not in record:
            world.demand(call.finished_at is not None, "a cut reply is marked", call.mark)
            answered.setdefault((call.task, call.place), position)
        if call.streamed and any(t.startswith(call.streamed) for t in call.process.discarded):
            world.demand(call.mark not in saved, "discarded text leaves the history", call.mark)
        elif call.process.could_save:
            kept = record["parts"][0].startswith(call.streamed)
            world.demand(kept, "streamed text is kept", call.mark)
        if call.process.had_time_to_save(call.finished_at):
            world.demand("cut" not in record, "a finished reply is kept", call.mark)
    for call in world.model_calls:
        is_new = call.stored <= answered.get((call.task, call.place), call.stored)
        world.demand(is_new or call.process.deposed, "no saved model call again", call.mark)
    made, counted = (
        world.model_calls + world.summaries,
        [r for r in journal.records if "usage" in r],
    )
    least = sum(call.process.could_save for call in made)
    world.demand(least <= len(counted) <= len(made), "usage is kept", len(counted))
    tokens = sum(record["usage"][1] for record in counted)
    world.demand(result.usage.output_tokens == tokens, "usage is kept", result.usage)
