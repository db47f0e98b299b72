"""Each contender's virtual environment, made on first use under .peers/bench/."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".peers" / "bench"
OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


class Contender(NamedTuple):
    label: str
    environment: str
    package: str | None


CONTENDERS = {
    "safepoint": Contender("safepoint", "safepoint", "safepoint"),
    "bare": Contender("a bare loop", "safepoint", None),
    "langgraph": Contender("LangGraph", "langgraph", "langgraph"),
    "langgraph_delta": Contender("LangGraph, delta", "langgraph", None),
    "openai_agents": Contender("OpenAI Agents", "openai-agents", "openai-agents"),
    "pydantic_ai": Contender("pydantic-ai", "pydantic-ai", "pydantic-ai-slim"),
    "strands": Contender("Strands", "strands", "strands-agents"),
}
PEERS = [name for name, one in CONTENDERS.items() if one.environment != "safepoint"]


def python_of(contender: str) -> Path:
    """safepoint has an environment too, so that no development package slows its import."""
    name = CONTENDERS[contender].environment
    if name == "safepoint":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        pins = "\n".join(project["dependencies"] + project["optional-dependencies"]["postgres"])
        wanted = ["-e", f"{ROOT}[postgres]"]
    else:
        source = ROOT / "benchmarks" / "peers" / f"{name}.txt"
        pins, wanted = source.read_text(), ["-r", source]
    python, stamp = HOME / name / "bin" / "python", HOME / name / "installed"
    if not stamp.exists() or stamp.read_text() != pins:
        print(f"Installing {name} under {HOME.relative_to(ROOT)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", HOME / name], check=True)
        install = ["install", "-q", "--no-compile", "--disable-pip-version-check", *wanted]
        subprocess.run([python, "-m", "pip", *install], check=True)
        stamp.write_text(pins)
    return python


def variables() -> dict[str, str]:
    """No key of the user's, no telemetry, bytecode cached, and files on the checkout's disk."""
    (scratch := HOME / "scratch").mkdir(parents=True, exist_ok=True)
    return OFFLINE | {
        "PATH": os.environ.get("PATH", ""),
        "PYTHONPYCACHEPREFIX": str(HOME / "bytecode"),
        "TMPDIR": str(scratch),
    }


def version_of(contender: str) -> str:
    package = CONTENDERS[contender].package
    code = f"from importlib.metadata import version; print(version({package!r}))"
    return subprocess.check_output([python_of(contender), "-c", code], text=True).strip()
