"""What the model is sent of a conversation that outgrows its window."""

import math

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import crashed, results, resume, rule, said

pytestmark = pytest.mark.anyio


class TooLong(Exception):
    status_code = 400


def size(request):
    return sum(len(message.text) for message in request.messages)


def windowed(window, rounds, *extra):
    """Reads for so many rounds, whatever it is shown of them, and refuses what does not fit."""
    left = list(range(rounds))

    def reply(request):
        if size(request) > window:
            return TooLong("This model's maximum context length is exceeded")
        if not request.tools:
            return "They read."
        return [*extra, call("read", page=left.pop(0))] if left else "Done."

    return ScriptedModel(reply)


def reader(characters, unknown=()):
    async def read(page: int):
        if page in unknown:
            raise sp.OutcomeUnknown
        return f"<{page}".ljust(characters - 1, ".") + ">"

    return read


def summaries(model):
    return [request for request in model.requests if not request.tools]


@rule("M1", "M2")
async def test_max_result_clips_the_view_and_not_the_history():
    model, store = windowed(10**9, 1), sp.MemoryStore()
    agent = sp.Agent(model, tools=[reader(5000)], max_result=300, store=store)
    result = await agent.run("Read.", run_id="r")
    sent = model.requests[-1].messages[-1].text
    assert (len(sent) <= 300, sent[:2], sent[-1], "left out" in sent) == (True, "<0", ">", True)
    assert len(results(result.messages)[0].text) == 5000
    await resume(sp.Agent(model, tools=[reader(5000)], store=store), "Again.")
    assert model.requests[-1].messages[2].text == sent


@rule("M1", "M2")
async def test_an_overflow_clips_the_results_and_is_counted():
    model = windowed(50_000, 2, sp.Opaque("scripted", "a thought"))
    agent = sp.Agent(model, tools=[reader(30_000)])
    async with agent.start("Read.", run_id="r") as run:
        await run.set_state(memory={"overflow_recovery_total": 5})
        assert (await run.wait()).text == "Done."
    refused, sent = (list(request.messages) for request in model.requests[-2:])
    assert [len(each.content) for each in sent] == [1, 2, 1, 1, 1]
    assert not set(map(id, refused)) & set(map(id, sent))
    memory = (await agent.runs.state("r")).memory
    assert (memory.overflow_recovery_total, memory.overflow_recovery_consecutive) == (6, 0)
    assert memory.compression_events_count == 1 and memory.last_compression_at


@rule("M2")
async def test_a_request_that_nothing_can_shorten_is_sent_once():
    model = windowed(3, 0)
    with pytest.raises(TooLong):
        await sp.Agent(model, compact=lambda messages, tokens: None).run("Too long.")
    with pytest.raises(TooLong):
        await sp.Agent(model).run("Too long.")
    assert len(model.requests) == 2


@rule("M2")
async def test_the_fourth_refusal_in_a_row_is_raised():
    def shorten(messages, tokens):
        return [messages[0], *messages[3:]] if tokens == math.inf else None

    def reply(request):
        return call("read", page=0) if len(model.requests) <= 9 else TooLong("prompt is too long")

    agent = sp.Agent(model := ScriptedModel(reply), tools=[reader(9)], compact=shorten)
    with pytest.raises(TooLong):
        await agent.run("Read.", run_id="r")
    assert len(model.requests) == 9 + 4
    assert (await agent.runs.state("r")).memory.overflow_recovery_consecutive == 3


@rule("M1", "M3")
@pytest.mark.parametrize("at_tokens", [1000, 10**6], ids=["ahead", "after a refusal"])
async def test_a_summary_keeps_the_prompt_the_tail_and_each_unknown_outcome(at_tokens):
    model, calls = windowed(6000, 60), []
    agent = sp.Agent(
        model,
        tools=[reader(500, unknown={1})],
        compact=sp.Summarize(at_tokens=at_tokens, keep=4),
        stop_hooks=[lambda progress: calls.append(progress.calls)],
    )
    result = await agent.run("Read.")
    assert (result.text, len(results(result.messages)), said(result.messages)) == (
        "Done.",
        60,
        ["Read."],
    )
    prompt, mark, *tail = model.requests[-1].messages
    assert (prompt.text, mark.synthetic, tail[-1].text[:3]) == ("Read.", True, "<59")
    assert "They read." in mark.text and 'read({"page": 1}): outcome unknown' in mark.text
    assert 4 <= len(summaries(model)) <= 15
    assert calls[-1] == len(model.requests)


@rule("M3")
async def test_the_reported_count_of_tokens_starts_a_summary_too():
    model = windowed(10**9, 3, sp.Usage(5000, 1))
    await sp.Agent(model, tools=[reader(9)], compact=sp.Summarize(at_tokens=4000, keep=2)).run(
        "Go."
    )
    assert summaries(model)


@rule("M1", "M3")
async def test_a_saved_summary_is_not_made_again_and_a_fork_sees_it(gate):
    writer = ScriptedModel(lambda request: "They read.", name="cheap")

    def reply(request):
        return [gate, "Done."] if writer.requests else call("read", page=0)

    model, store = ScriptedModel(reply), sp.MemoryStore()
    options = {"tools": [reader(500)], "compact": sp.Summarize(at_tokens=600, keep=2, model=writer)}
    async with sp.Agent(model, store=store, **options).start("Read.", run_id="r") as run:
        await gate.reached()
        view, copy = list(model.requests[-1].messages), await crashed(store, "r")
        run.cancel()
    gate.open()
    agent = sp.Agent(model, store=copy, **options)
    document = (await agent.runs.checkpoint("r")).to_json()
    await agent.runs.fork(sp.Checkpoint.from_json(document), "f")
    for run_id in "rf":
        await agent.resume(run_id)
        assert list(model.requests[-1].messages) == view
    assert len(writer.requests) == 1


@rule("M3", "C11")
async def test_a_summary_can_be_cancelled_and_is_paid_for(gate):
    writer = ScriptedModel(lambda request: [sp.Usage(10**6, 0), "Half", gate], name="cheap")
    compact = sp.Summarize(at_tokens=600, keep=2, model=writer)
    async with sp.Agent(windowed(10**9, 9), tools=[reader(500)], compact=compact).start(
        "Go."
    ) as run:
        await gate.reached()
        run.cancel()
        assert not [event async for event in run if isinstance(event, sp.TextDelta)]
        result = await run.wait()
    assert (result.status, result.usage.input_tokens > 10**6) == ("cancelled", True)


@rule("M1", "M3")
async def test_the_users_function_cannot_lose_what_a_view_keeps():
    model = windowed(10**9, 9)
    agent = sp.Agent(model, tools=[reader(9, {0})], compact=lambda messages, tokens: messages[-3:])
    await agent.run("Read.", run_id="r")
    prompt, mark, *tail = model.requests[-1].messages
    assert (prompt.text, "outcome unknown" in mark.text, len(tail)) == ("Read.", True, 2)
    for text in "abcd":
        await agent.runs.steer("r", text)
    await resume(agent)
    assert said(model.requests[-1].messages)[-4:] == list("abcd")


@rule("M3")
@pytest.mark.parametrize("fault", [lambda m: m[:2], lambda m: "text", lambda m: [1]])
async def test_an_invalid_view_fails_the_run_and_loses_nothing(fault):
    options = {"tools": [reader(9)], "store": sp.MemoryStore()}
    model = windowed(10**9, 1)
    agent = sp.Agent(model, compact=lambda m, tokens: fault(m) if len(m) > 1 else None, **options)
    with pytest.raises((ValueError, TypeError), match="compact"):
        await agent.run("Read.", run_id="r")
    assert (await resume(sp.Agent(model, **options))).text == "Done."


@rule("M1")
async def test_a_message_that_equals_the_first_prompt_is_not_taken_for_it():
    model = ScriptedModel(lambda request: "Word. " * 50)
    agent = sp.Agent(model, compact=sp.Summarize(at_tokens=200, keep=2))
    await agent.run("More.", run_id="r")
    for _ in range(4):
        await resume(agent, "More.")
    first, mark, *_, last = model.requests[-1].messages
    assert (first.text, mark.synthetic, last.text) == ("More.", True, "More.")


def in_turn(*replies, name="first"):
    left = list(replies)
    return ScriptedModel(lambda request: left.pop(0), name=name)


READS, DOWN = call("read", page=0), ConnectionError("down")
REFUSED = TooLong("This model's maximum context length is exceeded")


@rule("M3", "E4")
async def test_a_summary_has_attempts_of_its_own():
    model, spare = in_turn(READS, READS, DOWN), in_turn(REFUSED, "Done.", name="spare")
    writer = in_turn("They read.", name="cheap")
    compact, retry = (
        sp.Summarize(at_tokens=10**6, model=writer),
        sp.Retry(attempts=1, fallback=spare),
    )
    result = await sp.Agent(model, tools=[reader(9)], compact=compact, retry=retry).run("Read.")
    assert (result.text, [len(m.requests) for m in (model, writer, spare)]) == ("Done.", [3, 1, 2])


@rule("M3", "E4")
@pytest.mark.parametrize("mode", list(sp.Mode.__members__.values()))
def test_a_summarys_backoff_is_a_safe_point(on_virtual_clock, mode):
    compact = sp.Summarize(at_tokens=1, keep=0, model=in_turn(DOWN, "They read.", name="cheap"))
    options = {"tools": [reader(9)], "compact": compact, "retry": sp.Retry(backoff=50)}

    async def main():
        async with sp.Agent(in_turn(READS, "Done."), **options).start("Read.") as run:
            await anyio.sleep(1)
            asked_at = anyio.current_time()
            return await run.cancel(mode).wait(), anyio.current_time() - asked_at

    assert on_virtual_clock(main) == ("cancelled", 0)


@rule("M2", "E4")
async def test_the_function_is_told_of_a_refusal_once():
    seen = []

    def shorten(messages, tokens):
        seen.append(tokens)
        return [messages[0], *messages[3:]] if tokens == math.inf else None

    model, retry = in_turn(READS, READS, REFUSED, DOWN, DOWN, "Done."), sp.Retry(backoff=0)
    await sp.Agent(model, tools=[reader(9)], compact=shorten, retry=retry).run("Read.")
    assert seen.count(math.inf) == 1


@rule("M2")
async def test_media_are_left_out_if_the_function_cannot_shorten_the_view():
    async def read(page: int):
        return sp.Media(b"picture", "image/png")

    model = in_turn(READS, REFUSED, "Done.")
    await sp.Agent(model, tools=[read], compact=lambda messages, tokens: None).run("Read.")
    assert [each.media for each in results(model.requests[-1].messages)] == [()]


@rule("M3", "Q2")
async def test_the_function_sees_steering_that_came_while_it_ran():
    seen = []

    async def look(messages, tokens):
        seen.append(said(messages))
        if len(seen) == 1:
            await run.steer("Left.")

    async with sp.Agent(model := in_turn("Done."), compact=look).start("Go.") as run:
        await run.wait()
    assert seen[-1] == said(model.requests[0].messages) == ["Go.", "Left."]


@rule("M2", "M3")
async def test_one_wide_batch_does_not_end_a_run_for_good():
    wide = [call("read", page=page) for page in range(9)]
    model, compact = (
        in_turn(wide, READS, REFUSED, "They read.", "Done."),
        sp.Summarize(at_tokens=10**6),
    )
    assert (await sp.Agent(model, tools=[reader(9000)], compact=compact).run("Go.")).text == "Done."
    assert len(results(model.requests[-1].messages)) == 1


@rule("M3")
@pytest.mark.parametrize("reply", [" ", call("read"), ["I cannot.", sp.Finish("refusal")]])
async def test_a_reply_that_is_no_summary_replaces_nothing(reply):
    replies = iter([reply, reply, "They read."])
    writer, model = ScriptedModel(lambda request: next(replies)), windowed(10**9, 6)
    compact, retry = (
        sp.Summarize(at_tokens=600, keep=2, model=writer),
        sp.Retry(attempts=2, backoff=0),
    )
    agent = sp.Agent(model, tools=[reader(500)], compact=compact, retry=retry)
    with pytest.raises(sp.ModelError, match="no summary"):
        await agent.run("Read.", run_id="r")
    await resume(agent)
    assert "<0" in writer.requests[-1].messages[0].text
