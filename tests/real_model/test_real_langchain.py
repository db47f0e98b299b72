"""A protected LangChain agent on the real model."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import safepoint as sp
from tests.real_model.shop import charges
from tests.support.runs import outcomes, resume, rule

pytestmark = [pytest.mark.anyio, pytest.mark.service, rule("X1")]


async def test_killed_during_a_tool_it_makes_its_effect_once(llama, tmp_path):
    from tests.real_model.langchain_shop import shop  # slow to import

    command = [sys.executable, "-m", "tests.real_model.langchain_shop", llama.url, tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"charged\n"
        finally:
            child.kill()
    with closing(sp.SqliteStore(tmp_path / "runs.db")) as store:
        result = await resume(shop(llama.url, tmp_path, store))
    assert (result.status, outcomes(result.messages)) == ("completed", ["unknown"])
    assert result.output and charges(tmp_path) == ["Alice"]
