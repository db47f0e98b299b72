"""Each contender's virtual environment, made on first use under .peers/bench/."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".peers" / "bench"
AIOHTTP = "aiohttp==3.14.5"  # imported only by the paced rows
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
# These are measured by what they add to a bare framework.
CONTENDERS |= {
    "protected_pydantic_ai": Contender("pydantic-ai, protected", "frameworks", None),
    "protected_langchain": Contender("LangChain, protected", "frameworks", None),
    "protected_openai_agents": Contender("OpenAI Agents, protected", "frameworks", None),
    "step_persistence": Contender("StepPersistence", "steps", "pydantic-ai-harness"),
    "dbos": Contender("DBOS", "dbos", "dbos"),
    "langchain": Contender("LangChain's checkpointer", "frameworks", "langchain"),
}
_SHARED_PINS = {"steps": "pydantic-ai", "dbos": "dbos"}  # with the scorecard
_OWN = {  # the extras, and what else the environment has
    "safepoint": ("postgres,openai", []),
    "frameworks": ("pydantic-ai,langchain,openai-agents", ["langgraph-checkpoint-sqlite==3.1.2"]),
}


def python_of(contender: str) -> Path:
    """safepoint has an environment too, so that no development package slows its import."""
    name = CONTENDERS[contender].environment
    if name in _OWN:
        extras, others = _OWN[name]
        source = ROOT / "constraints.txt"
        wanted = ["-c", source, "-e", f"{ROOT}[{extras}]", *others]
    else:
        source = ROOT / "benchmarks" / "peers" / f"{name}.txt"
        if name in _SHARED_PINS:
            source = ROOT / "drivers" / "peers" / f"{_SHARED_PINS[name]}.txt"
        wanted = ["-r", source]
    wanted.append(AIOHTTP)
    pins = f"{source.read_text()}{wanted}"
    python, stamp = HOME / name / "bin" / "python", HOME / name / "installed"
    if not stamp.exists() or stamp.read_text() != pins:
        print(f"Installing {name} under {HOME.relative_to(ROOT)}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "-q"]
        subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, HOME / name], check=True)
        subprocess.run([*uv, "pip", "install", "-p", python, *wanted], check=True)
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
