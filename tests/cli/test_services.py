"""The commands on a real model and on a real PostgreSQL."""

import signal
from urllib.parse import urlsplit

import pytest

from tests.cli.harness import agent
from tests.support.llama import NAME, llama  # noqa: F401
from tests.support.postgres import postgres, postgres_url  # noqa: F401

pytestmark = [pytest.mark.service, pytest.mark.slow]

CARD_TOOL = '''
import safepoint as sp

@sp.tool(needs_approval=True)
def charge_card(customer: str) -> str:
    """Charge a customer's card."""
    with open("effects.txt", "a") as file:
        print(customer, file=file)
    return "charged"
'''


def test_a_real_model_calls_a_tool_once_it_is_approved(cli, tmp_path, llama):  # noqa: F811
    (tmp_path / "card.py").write_text(CARD_TOOL)
    options = ["--model", f"openai:{NAME}", "--base-url", f"{llama.url}/v1", "--tools", "card.py"]
    options += ["--setting", "temperature=0", "--setting", "max_tokens=48", "--run-id", "r"]
    asked = cli("run", "Use charge_card for Alice.", *options)
    assert (asked.code, cli.effects()) == (3, [])
    question = cli("show", "r", "--json").json["questions"][0]["id"]
    done = cli(*asked.resume, "--approve", question, "--json")
    assert (done.code, done.json["status"], cli.effects()) == (0, "completed", ["Alice"])
    assert done.json["usage"]["estimated"] is False


def test_a_run_in_postgres_resumes_and_its_password_is_not_shown(cli, postgres_url):  # noqa: F811
    parts = urlsplit(postgres_url)
    user, _, place = parts.netloc.rpartition("@")
    url = parts._replace(netloc=f"{user}:hunter2@{place}").geturl()
    process = cli.start("run", "Go.", *agent("slow"), "--store", url, "--run-id", "r")
    process.expect("working")
    process.signal(signal.SIGTERM)
    process.expect("Stopping")
    cli.release()
    stopped = process.finish()
    assert stopped.code == 130
    assert "hunter2" not in stopped.err
    assert "set PGPASSWORD" in stopped.err
    assert cli(*stopped.resume).code == 0
    assert cli.effects() == ["slow", "add 1 2"]
    assert "r  completed" in cli("show", "r", env={"SAFEPOINT_STORE": url}).out
