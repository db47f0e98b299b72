"""Each framework's example stops where it is asked to, and goes on with nothing repeated.

The conversation: reply 1 calls `quick` and `slow`, reply 2 calls `last`, and reply 3 is the answer.
The frameworks are slow to import, so only the tests that use one import it.
"""

import importlib

import anyio
import pytest

import safepoint as sp
from tests.support.runs import SAFE_POINTS, Gate

pytestmark = pytest.mark.anyio

CALLS = {1: ["quick", "slow"], 2: ["last"], 3: []}
WHOLE = ["model 1", "quick", "slow", "model 2", "last", "model 3"]


class Conversation:
    """Notes each step as it begins, and holds the one named `held` at the gate."""

    def __init__(self):
        self.steps = []
        self.held = None
        self.gate = Gate()

    async def step(self, name):
        self.steps.append(name)
        if name == self.held:
            await self.gate()

    def tools(self):
        def named(name):
            async def body() -> str:
                """Has an effect."""
                await self.step(name)
                return f"{name} done"

            body.__name__ = name
            return body

        return [named(name) for name in ("quick", "slow", "last")]

    async def stop(self, place, mode, *, timeout=None, releases=True):
        """Start, ask for a stop while `place` is under way, and return the outcome."""
        self.held = place
        async with sp.Controller() as control, anyio.create_task_group() as tasks:
            tasks.start_soon(self.run, control, "Go.")
            await self.gate.reached()
            await anyio.wait_all_tasks_blocked()
            handle = control.cancel(mode, timeout=timeout)
            if releases:
                self.gate.open()
        self.gate.open()
        return await handle.wait()

    async def resume(self, prompt=None):
        async with sp.Controller() as control:
            await self.run(control, prompt)


class PydanticAi(Conversation):
    def __init__(self):
        from pydantic_ai import Agent
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        async def model(messages, info):
            number = 1 + sum(message.kind == "response" for message in messages)
            await self.step(f"model {number}")
            return ModelResponse(
                [ToolCallPart(name) for name in CALLS[number]] or [TextPart("Done.")]
            )

        super().__init__()
        self.example = importlib.import_module("examples.with_pydantic_ai")
        self.agent = Agent(FunctionModel(model), tools=self.tools())
        self.messages = None

    async def run(self, control, prompt):
        self.messages = await self.example.run_under(control, self.agent, prompt, self.messages)

    def results(self):
        parts = (part for message in self.messages for part in message.parts)
        return [part.content for part in parts if part.part_kind == "tool-return"]


@pytest.fixture(params=[PydanticAi])
def talk(request):
    return request.param()


@pytest.mark.parametrize(
    ("place", "mode", "steps"),
    [
        ("model 1", sp.Mode.AFTER_MODEL, 1),
        ("model 1", sp.Mode.AFTER_TOOLS, 3),
        ("model 1", SAFE_POINTS, 1),
        ("slow", sp.Mode.AFTER_TOOLS, 3),
        ("slow", sp.Mode.AFTER_MODEL, 4),
        ("slow", SAFE_POINTS, 3),
    ],
)
async def test_it_stops_at_the_safe_point_and_repeats_nothing(talk, place, mode, steps):
    assert await talk.stop(place, mode) == "cancelled"
    assert sorted(talk.steps) == sorted(WHOLE[:steps])
    await talk.resume()
    assert sorted(talk.steps) == sorted(WHOLE)
    assert talk.results() == ["quick done", "slow done", "last done"]
    assert talk.messages[-1].text == "Done."


@pytest.mark.parametrize("place", ["slow", "last"])
@pytest.mark.parametrize(
    ("mode", "outcome"), [(SAFE_POINTS, "timed_out"), (sp.Mode.IMMEDIATE, "cancelled")]
)
async def test_a_tool_that_hangs_is_cut_off_and_not_run_again(talk, place, mode, outcome):
    assert await talk.stop(place, mode, timeout=0.001, releases=False) == outcome
    assert sorted(talk.steps) == sorted(WHOLE[: WHOLE.index(place) + 1])
    await talk.resume()
    assert sorted(talk.steps) == sorted(WHOLE)
    finished = [text.endswith(" done") for text in talk.results()]
    assert finished == [name != place for name in ("quick", "slow", "last")]
    assert talk.messages[-1].text == "Done."


@pytest.mark.parametrize("place", ["model 1", "model 2"])
async def test_a_model_call_that_hangs_is_the_only_step_made_again(talk, place):
    assert await talk.stop(place, SAFE_POINTS, timeout=0.001, releases=False) == "timed_out"
    await talk.resume()
    assert sorted(talk.steps) == sorted([*WHOLE, place])


async def test_a_final_answer_is_no_safe_point(talk):
    assert await talk.stop("model 3", SAFE_POINTS) == "already_ended"
    assert talk.messages[-1].text == "Done."


async def test_an_interrupt_before_the_start_runs_no_tool(talk):
    async with sp.Controller() as control:
        handle = control.cancel()
        await talk.run(control, "Go.")
    assert (await handle.wait(), talk.steps) == ("cancelled", [])


async def test_a_new_prompt_follows_a_stop_after_the_tools(talk):
    await talk.stop("slow", sp.Mode.AFTER_TOOLS)
    await talk.resume("Be brief.")
    assert sorted(talk.steps) == sorted(WHOLE)
    assert "Be brief." in repr(talk.messages)


async def test_a_new_prompt_is_refused_while_calls_are_open(talk):
    await talk.stop("model 1", sp.Mode.AFTER_MODEL)
    with pytest.raises((ValueError, RuntimeError), match="unprocessed tool calls"):
        await talk.resume("Be brief.")
    await talk.resume()
    assert sorted(talk.steps) == sorted(WHOLE)


async def test_the_script(talk, capsys):
    await talk.example.main()
    assert capsys.readouterr().out == "refunding\ncancelled\nOrder 7 is refunded.\n"
