"""Usage and cost count all that a provider reports, also of a stream that broke."""

from decimal import Decimal

import anthropic
import openai
import pytest

import safepoint as sp
from tests.adapters.helpers import DONE, answer, ask, chat, only, raw
from tests.support.provider_server import Counts, Drop, ErrorEvent, Stall, Think

pytestmark = [pytest.mark.anyio, pytest.mark.rule("H6")]

BROKEN = (openai.APIError, anthropic.APIError, sp.ModelError)
HI = {"content": "Hi"}
USED = {"prompt_tokens": 50, "completion_tokens": 3}
SONNET = "claude-sonnet-4-6"  # in dollars a million: 3 in, 15 out, 6 for an hour's cache


@pytest.fixture
def anyio_backend():
    return "asyncio"


def message(usage, *events, reason="end_turn"):
    block = {"type": "text", "text": "Hi"}
    return raw(
        *events,
        {"type": "content_block_start", "index": 9, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    )


async def cost_of_a_run(model, prices=None):
    costs = []
    hooks = [sp.Budget(cost=1000, prices=prices), lambda progress: costs.append(progress.cost)]
    await sp.Agent(model, stop_hooks=hooks).run("Go")
    return costs[-1]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"x_groq": {"usage": USED}}, sp.Usage(50, 3)),
        ({"choices": [{"finish_reason": "stop", "usage": USED}]}, sp.Usage(50, 3)),
        ({"usage": USED | {"prompt_cache_hit_tokens": 9}}, sp.Usage(50, 3, cache_read_tokens=9)),
        (
            {"usage": USED | {"cached_tokens": 9, "reasoning_tokens": 2}},
            sp.Usage(50, 3, cache_read_tokens=9, reasoning_tokens=2),
        ),
    ],
)
async def test_chat_usage_is_found_where_each_server_puts_it(server, connect, last, expected):
    server.script(chat(HI, reason="stop", **last))
    assert only(sp.Usage, await ask(connect("chat"))) == [expected]


async def test_a_later_count_of_zero_undoes_none(server, connect):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 50}}}
    server.script(
        chat(HI, reason="stop", usage=USED) + raw({"usage": {"prompt_tokens": 0}}),
        message({"input_tokens": 0, "output_tokens": 3}, start),
    )
    for protocol in ("chat", "messages"):
        assert only(sp.Usage, await ask(connect(protocol)))[-1] == sp.Usage(50, 3)


async def test_usage_that_comes_beside_an_error_counts(server, connect):
    server.script(raw({"error": {"message": "Token limit reached"}, "usage": USED}) + DONE)
    agent = sp.Agent(connect("chat"))
    with pytest.raises(openai.APIError, match="Token limit"):
        await agent.run("Go", run_id="r")
    usage = (await agent.runs.result("r")).usage
    assert (usage.input_tokens, usage.output_tokens) == (50, 3)


@pytest.mark.parametrize("fault", [Drop(), Drop(clean=True), ErrorEvent()])
async def test_a_stream_that_breaks_in_thought_spends_the_budget(server, model, protocol, fault):
    server.script([Think("x" * 400, then=fault), Counts(150_000, 5)])
    agent = sp.Agent(model, stop_hooks=[sp.Budget(tokens=1000)])
    with pytest.raises(BROKEN):
        await agent.run("word " * 1000, run_id="r")
    result = await agent.resume("r")
    assert (result.status, result.usage.output_tokens) == ("suspended", 100)
    assert result.usage.estimated
    # Only this protocol has reported its input by then.
    assert (result.usage.input_tokens == 150_000) == (protocol == "messages")


async def test_a_cancel_counts_the_reported_input_and_the_thinking_so_far(server, connect):
    server.script([Think("x" * 8000), "So", Stall(), Counts(150_000, 5, read=100_000)])
    async with sp.Agent(connect("messages")).start("Go") as run:
        async for event in run:
            if isinstance(event, sp.TextDelta):
                run.cancel()
        usage = (await run.wait()).usage
    assert usage == sp.Usage(150_000, 2000, cache_read_tokens=100_000, estimated=True)


async def test_a_compaction_is_kept_with_its_summary_and_counted(server, connect):
    block = {"type": "compaction", "content": None}
    summary = {"content": "So far: tea.", "encrypted_content": "e"}
    passes = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 40},
        {"type": "message", "input_tokens": 10, "output_tokens": 5},
    ]
    server.default = message(
        passes[1] | {"iterations": passes},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "compaction_delta"} | summary,
        },
        {"type": "content_block_stop", "index": 0},
    )
    model = connect("messages")
    assert (await answer(model))[0].data == block | summary
    assert only(sp.Usage, await ask(model)) == [sp.Usage(910, 45)]


HOUR_AND_SEARCHES = {
    "cache_creation_input_tokens": 100_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 100_000},
    "server_tool_use": {"web_search_requests": 20},
}


@pytest.mark.parametrize(
    ("prices", "expected"),
    [
        (None, "1.6"),
        ({SONNET: sp.Price(input=1, output=1, cache_write=2)}, "0.4"),
        ({SONNET: sp.Price(input=1, output=1, cache_write_1h=5, web_search=100)}, "5"),
    ],
)
async def test_an_hours_cache_and_searches_are_priced_also_across_a_pause(
    server, connect, prices, expected
):
    server.script(message(HOUR_AND_SEARCHES, reason="pause_turn"), message(HOUR_AND_SEARCHES))
    server._issued.paused = True
    assert await cost_of_a_run(connect("messages", SONNET), prices) == Decimal(expected)


@pytest.mark.parametrize(("advisor", "expected"), [("wise", "21"), ("unheard-of", "3")])
async def test_an_advisor_costs_its_own_price_if_that_is_known(server, connect, advisor, expected):
    own = {"type": "message", "input_tokens": 1_000_000}
    advice = {"type": "advisor_message", "model": advisor, "input_tokens": 2_000_000}
    server.script(message(own | {"iterations": [own, advice]}))
    prices = {"scripted": sp.Price(input=1, output=1), "wise": sp.Price(input=10, output=10)}
    assert await cost_of_a_run(connect("messages"), prices) == Decimal(expected)


async def test_the_searches_of_a_response_are_priced(server, connect):
    actions = "search", "open_page", "search"
    output = [{"type": "web_search_call", "action": {"type": action}} for action in actions]
    response = {"output": output, "usage": {"input_tokens": 0}}
    server.script(raw({"type": "response.completed", "response": response}))
    prices = {"scripted": sp.Price(input=1, output=1, web_search=10)}
    assert await cost_of_a_run(connect("responses"), prices) == Decimal("0.02")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"cost": 2e-7, "cost_details": {"upstream_inference_cost": 9}}, "0.0000002"),
        ({"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 9}}, "9.5"),
        ({"cost": {"total_cost": 0.25}}, "0.25"),
        ({"cost_in_usd_ticks": 5 * 10**9}, "0.5"),
        ({"cost": 700}, "0.000195"),  # in no known unit, so the tokens are priced
        ({"cost": {"total_cost": -1}}, "0.000195"),
    ],
)
async def test_a_stated_cost_counts_unless_the_user_gave_prices(server, connect, stated, expected):
    server.default = chat(HI, reason="stop", usage=USED | stated)
    model = connect("chat", SONNET)
    assert await cost_of_a_run(model) == Decimal(expected)
    assert await cost_of_a_run(model, {SONNET: sp.Price(input=10**6, output=0)}) == 50


async def test_cost_outlasts_a_rewind_and_a_checkpoints_document(server, connect):
    server.default = message(HOUR_AND_SEARCHES)
    costs = []
    agent = sp.Agent(connect("messages", SONNET), stop_hooks=[lambda p: costs.append(p.cost)])
    await agent.run("Go", run_id="r")
    first = await agent.runs.checkpoint("r")
    await agent.resume("r", "More")
    await agent.runs.restore(first, rewind=True)
    document = (await agent.runs.checkpoint("r")).to_json()
    await agent.runs.fork(sp.Checkpoint.from_json(document), "f")
    await agent.resume("f", "More")
    assert costs[-1] == 3 * Decimal("0.8")
