"""Holds what the run says against what the world saw."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import safepoint as sp
from safepoint._engine.ledger import Ledger, load
from safepoint._journal import codec
from safepoint._runtime.conversation import Call, Conversation
from safepoint._verify.simulator.cast import SLOW, TOOLS, is_whole_reply
from safepoint._verify.simulator.world import RUN_ID, Attempt, Process, World
from safepoint.machines import cancel
from safepoint.testing._history import check_history

_PROMPT_STOP = SLOW / 3
_NO_EFFECT = (sp.Outcome.NOT_RUN, sp.Outcome.DENIED)
_OTHER_REASONS = ("pause", "hook", "max_rounds")
_ANOTHER_TURN = sp.Message("user", (sp.Text("And now?"),))


def check_activation(process: Process, error: BaseException | None) -> None:
    """Its host has just left the block."""
    assert process.run is not None
    world, activation = process.world, process.run._activation
    lost = process.deposed and isinstance(error, sp.OwnershipLost)
    injected = error in process.errors or (error is not None and error.__cause__ in process.errors)
    world.demand(error is None or injected or lost, "no unexpected exception", repr(error))
    if process.write_failed and not process.scope.cancel_called:
        world.demand(error is not None, "a failed save is raised", process.name)
    world.demand(not process.in_flight, "no task is left", "a stream or a tool outlives the end")
    outcomes = {cancel.outcome(handle._control.node.asked) for handle in process.handles}
    world.demand(None not in outcomes and len(outcomes) < 2, "handles agree", outcomes)
    if not activation.is_open:
        return
    ends = [event for event in activation.feed.entries if isinstance(event, sp.RunEnded)]
    world.demand(ends == activation.feed.entries[-1:], "one end, and it is last", ends)
    world.demand(len(process.interrupts) < 2, "one interrupt", process.interrupts)
    for moment in process.interrupts:
        took = world.machinery.now() - moment
        world.demand(took < _PROMPT_STOP, "the interrupt is prompt", f"{took:.3f} s")
    extra = process.calls_since_cancel
    world.demand(extra < 2, "a cancel stops at a safe point", f"{extra} more model calls")
    journal, live = activation.journal, activation.ledger
    if activation.error is None and outcomes:
        stopped = live.status is sp.Status.CANCELLED or (live.end or {}).get("reason") == "pause"
        late = outcomes == {sp.CancelOutcome.ALREADY_ENDED}
        world.demand(stopped != late, "handles tell the truth", (outcomes, live.status))
    if live.status is sp.Status.SUSPENDED and live.end is not None:
        reason = live.end["reason"]
        fits = bool(live.questions) if reason == "question" else reason in _OTHER_REASONS
        world.demand(fits, "a suspension has its reason", live.end)
    still_open = [list(talk.address) for talk in live.conversations if talk.end is None]
    for address in (live.end or {}).get("cancel", {}).get("addresses", ()):
        world.demand(address in still_open, "a cancel names the places that it stopped", address)
    if journal.error is None and not (process.deposed and activation.error is not None):
        stored = world.stored()
        assert stored is not None
        world.demand(journal.durable == journal.added, "all is saved at the end", process.name)
        world.demand(live.end is not None, "one end, and it is saved", live.status)
        folded = load(stored.entries[: journal._position], RUN_ID)
        for (name, was), (_, read) in zip(_fields(live), _fields(folded), strict=False):
            world.demand(was == read, "the journal folds to the live state", (name, was, read))


async def check_is_over(process: Process, because: str) -> None:
    """The run has told its host that it is too late, so it must do no more work."""
    world = process.world
    before = len(world.model_calls)
    await process.gone.wait()
    goes_on = any(call.process is process for call in world.model_calls[before:])
    world.demand(not goes_on, "a host is turned away only at the end", because)


async def check_checkpoint(world: World, checkpoint: sp.Checkpoint) -> None:
    """Its JSON makes the same run in another store, and a fork with a valid history."""
    runs = sp.Runs(sp.MemoryStore())
    read = sp.Checkpoint.from_json(checkpoint.to_json())
    if not read.messages:
        return
    restored = await runs.restore(read)
    world.demand(restored.messages == checkpoint.messages, "a checkpoint restores", restored)
    _check_history(world, (await runs.fork(read, "fork")).messages)


def _check_history(world: World, messages: Sequence[sp.Message]) -> None:
    try:
        check_history([*messages, _ANOTHER_TURN])
    except AssertionError as fault:
        world.demand(False, "histories are valid", fault)


def _fields(ledger: Ledger) -> Iterator[tuple[str, object]]:
    """All that a resume would go on from, so that a new field is compared too."""
    ledger.recover()
    yield from ((name, _plain(value)) for name, value in vars(ledger).items())
    for talk in ledger.conversations:
        yield from ((name, _plain(getattr(talk, name))) for name in Conversation.__slots__)
        for one in talk.calls:
            yield from ((name, _plain(getattr(one, name))) for name in Call.__slots__)


def _plain(value: Any) -> object:
    kind = type(value)
    if kind is Conversation:
        return value.number
    if kind is Call:
        return value.index
    if kind is list or kind is tuple:
        return [_plain(item) for item in value]
    return {key: _plain(item) for key, item in value.items()} if kind is dict else value


def check_run(world: World, entries: Sequence[bytes], ledger: Ledger) -> None:
    """The run has completed, and nothing is left to do."""
    for talk in ledger.conversations:
        _check_history(world, talk.visible)
        world.demand(not talk.calls, "the run completes", f"{talk.address} has open calls")
    _check_messages(world, ledger)
    _check_model_calls(world, entries, ledger)
    _check_effects(world, ledger)


def _check_messages(world: World, ledger: Ledger) -> None:
    messages = ledger.root.messages
    said = [message.text if message.role == "user" else None for message in messages]
    for queue, accepted in world.accepted.items():
        due = [text for text in accepted if text not in world.withdrawn]
        found = [text for text in said if text in accepted]
        world.demand(found == due, "each message once, in order", f"{found}, not {due}")
        for text in found if queue == "follow_up" else ():
            before = messages[said.index(text) - 1]
            is_answer = is_whole_reply(before) and not before.tool_calls
            world.demand(is_answer or ledger.loop, "a follow-up waits for an answer", text)
    asked = [place for place, text in enumerate(said) if text is not None]
    if "stopped" in world.facts:  # a stopped loop may leave its objective, or results, unanswered
        sent = {text for accepted in world.accepted.values() for text in accepted}
        asked = [place for place in asked if said[place] in sent]
    else:
        asked.append(len(messages) - 1)
    answered = not asked or any(map(is_whole_reply, messages[asked[-1] :]))
    world.demand(answered, "each message is answered", messages[-1])


def _check_model_calls(world: World, entries: Sequence[bytes], ledger: Ledger) -> None:
    saved: dict[str, tuple[int, dict[str, Any]]] = {}
    for position, entry in enumerate(entries):
        for record in codec.decode(entry, "an entry"):
            if record["k"] == "reply" and record["parts"]:
                mark = record["parts"][0].partition(" ")[0]
                world.demand(mark not in saved, "a reply is saved once", mark)
                saved[mark] = (position, record)
    answered: dict[tuple[str, int], int] = {}
    for call in world.model_calls:
        position, record = saved.get(call.mark, (0, {"parts": [""], "cut": True}))
        if "cut" not in record:
            world.demand(call.finished_at is not None, "a cut reply is marked", call.mark)
            answered.setdefault((call.task, call.place), position)
        if call.process.could_save:
            kept = record["parts"][0].startswith(call.streamed)
            world.demand(kept, "streamed text is kept", call.mark)
        if call.process.had_time_to_save(call.finished_at):
            world.demand("cut" not in record, "a finished reply is kept", call.mark)
    for call in world.model_calls:
        is_new = call.stored <= answered.get((call.task, call.place), call.stored)
        world.demand(is_new or call.process.deposed, "no saved model call again", call.mark)
    counted = sum(1 for _ in ledger.root.subtree_spent())
    least = sum(call.process.could_save for call in world.model_calls)
    world.demand(least <= counted <= len(world.model_calls), "usage is kept", counted)


def _results(ledger: Ledger) -> Iterator[tuple[dict[str, Any], sp.ToolResult]]:
    for talk in ledger.conversations:
        arguments = {}
        for message in talk.messages:
            for part in message.content:
                if isinstance(part, sp.ToolCall):
                    arguments[part.id] = json.loads(part.arguments)
                elif isinstance(part, sp.ToolResult):
                    yield arguments[part.call_id], part


def _check_effects(world: World, ledger: Ledger) -> None:
    told: dict[str, list[sp.ToolResult]] = defaultdict(list)
    was_capped = any((talk.end or {}).get("status") == "stopped" for talk in ledger.conversations)
    may_close = world.closes_calls or was_capped or world.struck["model-error"]
    tasks = {call.task for call in world.model_calls}
    for arguments, result in _results(ledger):
        if result.name in TOOLS:
            told[arguments["what"]].append(result)
        elif arguments.get("task") in tasks:
            world.demand(result.outcome not in _NO_EFFECT, "results are truthful", result)
        world.demand(may_close or result.outcome != "not_run", "a resume runs open calls", result)
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in world.attempts:
        attempts[attempt.what].append(attempt)
    for what in sorted({*told, *attempts}):
        _check_call(world, what, attempts[what], told[what])
    keys = {attempt.key for attempt in world.attempts}
    acted = {attempt.what for attempt in world.attempts}
    world.demand(len(keys) == len(acted), "each call has its own key", sorted(keys))
    texts = "".join(result.text for results in told.values() for result in results)
    saved = sorted(attempt.text for attempt in world.attempts if attempt.text in texts)
    in_data = sorted(ledger.data.get("effects", ()))
    world.demand(in_data == saved, "data is saved with its result", f"{in_data}, not {saved}")


def _check_call(
    world: World, what: str, attempts: list[Attempt], results: list[sp.ToolResult]
) -> None:
    kinds = [kind for kind, call in world.approved.values() if call == what]
    if attempts:
        tool = TOOLS[attempts[0].tool]
        if not (tool.idempotent or tool.read_only):
            allowed = 1 + sum(kind != "approval" for kind in kinds)
            times = f"{tool.name}({what}) began {len(attempts)} times"
            world.demand(len(attempts) <= allowed, "an effect at most once", times)
        world.demand(kinds or not tool.needs_approval, "nothing runs unapproved", what)
        world.demand(len({one.key for one in attempts}) == 1, "a rerun keeps its key", what)
        admits = any(result.outcome not in _NO_EFFECT for result in results)
        world.demand(admits, "results are truthful", f"{what} began, but has {results}")
    for attempt in attempts:
        if attempt.process.had_time_to_save(attempt.finished_at):
            kept = any(attempt.text in result.text for result in results)
            world.demand(kept, "a finished call is kept", f"{what} has {results}")
    was_cut_off = not all(process.could_save for process in world.processes)
    for result in results:
        if result.outcome in (sp.Outcome.OK, sp.Outcome.FAILED):
            is_real = any(attempt.text in result.text for attempt in attempts)
            world.demand(is_real or "A person" in result.text, "results are truthful", result)
        elif result.outcome is sp.Outcome.UNKNOWN:
            world.demand(attempts or was_cut_off, "doubt has a cause", what)
