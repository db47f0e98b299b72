"""A conversation passes the real model's context window, and goes on.

The model reads slowly, so the windows are as small as they can be.
"""

import pytest

import safepoint as sp
from tests.real_model.shop import PROMPT
from tests.support.llama import serving
from tests.support.runs import results, rule, said

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow, rule("M1", "M2")]

BRIEFLY = "Summarize this."
FRUIT = ", ".join(["apples, pears and plums"] * 10)
QUESTIONS = [f"I have {FRUIT}. What is {number} plus 1?" for number in range(3)]


@pytest.fixture(scope="class")
def llama(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("llama"), request.cls.window, slots=1) as server:
        yield server


class TestALongResult:
    window = 512

    async def test_it_is_clipped_after_the_refusal(self, connect):
        # Dashes take few tokens, so the 10,000 characters that are left fit even this window.
        receipt, charged = f"Charged Alice. {'-' * 100_000} Done.", []

        async def charge_card(name: str) -> str:
            """Charge a customer's card."""
            charged.append(name)
            return receipt

        agent = sp.Agent(connect(limit=32), tools=[charge_card])
        result = await agent.run(PROMPT, run_id="r")
        assert (result.status, charged) == ("completed", ["Alice"])
        assert [each.text for each in results(result.messages)] == [receipt]
        assert (await agent.runs.state("r")).memory.overflow_recovery_total == 1


@rule("M3")
class TestALongChat:
    window = 256

    async def test_it_is_summarized_before_it_reaches_the_window(self, connect):
        compact = sp.Summarize(at_tokens=self.window * 7 // 8, keep=0, instructions=BRIEFLY)
        agent = sp.Agent(model := connect(limit=4), compact=compact)
        await agent.run("Hello.", run_id="r")
        for question in QUESTIONS:
            result = await agent.resume("r", question)
            assert result.status == "completed" and result.text
        assert said(result.messages) == ["Hello.", *QUESTIONS]
        memory = (await agent.runs.state("r")).memory
        assert memory.compression_events_count > 0 == memory.overflow_recovery_total
        with pytest.raises(Exception, match="context size"):  # whole, it would not have fitted
            await sp.Agent(model).run(QUESTIONS[-1], history=result.messages[:-2])

    async def test_once_refused_it_goes_on_with_a_summary(self, connect, protocol):
        history = [
            sp.Message(role, [sp.Text(text)])
            for question in ["Hello.", *QUESTIONS]
            for role, text in [("user", question), ("assistant", "Let me see.")]
        ]
        model, store = connect(protocol, limit=4), sp.MemoryStore()
        with pytest.raises(Exception, match="context size"):
            await sp.Agent(model, store=store).run("What do I have?", history=history, run_id="r")
        compact = sp.Summarize(at_tokens=10**6, keep=0, instructions=BRIEFLY)
        result = await sp.Agent(model, store=store, compact=compact).resume("r")
        assert result.status == "completed" and result.text
        assert (await sp.Runs(store).state("r")).memory.overflow_recovery_total == 1
