"""The benchmark's protected frameworks do the work that their bare ones do. No time is asserted."""

from importlib import import_module

import pytest

from benchmarks import protection

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.mark.parametrize("name", ["pydantic_ai", "langchain", "openai_agents"])
@pytest.mark.parametrize("work", [protection.added_rounds, protection.added_turns])
async def test_each_is_measured(name, work, monkeypatch):
    monkeypatch.setattr(protection, "PAIRS", 1)
    contender = import_module(f"benchmarks.contenders.protected_{name}").Contender
    assert list(await work(contender, 3)) == ["cpu"]
