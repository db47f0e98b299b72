"""Install the peers, run every driver, and rewrite the tables of docs/scorecard.md.

    python drivers/scorecard.py              # everything
    python drivers/scorecard.py langgraph    # run one again, and keep the others' last reports

Each peer gets an environment of its own under .peers/conformance, where its report is kept too.
drivers/peers/explained/ lists the failures that the page explains, and no others may occur.
"""

import os
import platform
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

from safepoint._conformance.harness import Verdict
from safepoint._conformance.known import KnownFailing, read_known_failing
from safepoint._conformance.report import Report
from safepoint._conformance.scorecard import as_markdown

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "drivers" / "peers"
HOME = ROOT / ".peers" / "conformance"
PAGE = ROOT / "docs" / "scorecard.md"
MARK = "<!-- drivers/scorecard.py writes all that follows. -->"
NAMES = [
    *("safepoint", "dbos", "langgraph", "protected-langchain"),
    *("openai-agents", "protected-openai-agents", "pydantic-ai", "protected-pydantic-ai"),
    *("strands", "vercel-ai"),
]
NO_TRACING_OR_LOOK_UPS = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


def install(name):
    """Bring a runtime's environment to its pinned versions, and return its driver's command."""
    home = HOME / name
    if name == "safepoint":
        return [sys.executable, ROOT / "drivers" / "safepoint_driver.py"]
    if name.startswith("protected-"):
        return [sys.executable, ROOT / "drivers" / f"{name.replace('-', '_')}.py"]
    if name == "vercel-ai":
        if not shutil.which("npm"):
            sys.exit("The Vercel AI SDK needs Node.js 20 or later, with npm on the PATH.")
        home.mkdir(exist_ok=True)
        shutil.copy(SOURCES / "package.json", home)
        quietly = ["--silent", "--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
        subprocess.run(["npm", "install", *quietly], cwd=home, check=True)
        # Node looks for packages beside the script, not in the working directory.
        return ["node", shutil.copy(SOURCES / "vercel_ai_driver.mjs", home)]
    python = home / "bin" / "python"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, home], check=True)
    wanted = ["--requirement", SOURCES / f"{name}.txt", "--editable", ROOT]
    subprocess.run([*uv, "pip", "install", "-p", python, *wanted], check=True)
    return [python, SOURCES / f"{name.replace('-', '_')}_driver.py"]


def measure(name):
    print(f"{name}: installing and running", flush=True)
    options = ["--json", "--timeout", "180"]  # some peers take many seconds to import
    conform = [sys.executable, "-m", "safepoint", "conform", *options, "--", *install(name)]
    done = subprocess.run(conform, stdout=subprocess.PIPE, env=os.environ | NO_TRACING_OR_LOOK_UPS)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"The driver for {name} is at fault, so the scorecard is left as it was.")
    (HOME / f"{name}.json").write_bytes(done.stdout)


def unexplained(name, report):
    path = SOURCES / "explained" / f"{name}.txt"
    known = read_known_failing(path) if path.exists() else KnownFailing()
    bad = (case.name for case in report.cases if case.verdict not in ("pass", "unsupported"))
    return [case for case in bad if case not in known]


def main(chosen):
    if unknown := set(chosen) - set(NAMES):
        sys.exit(f"No runtime is called {unknown.pop()}. Choose among: {' '.join(NAMES)}")
    HOME.mkdir(parents=True, exist_ok=True)
    reports = []
    for name in NAMES:
        saved = HOME / f"{name}.json"
        if not chosen or name in chosen or not saved.exists():
            measure(name)
        reports.append(report := Report.model_validate_json(saved.read_bytes()))
        print(f"{name}: " + ", ".join(f"{report.count(verdict)} {verdict}" for verdict in Verdict))
        if cases := unexplained(name, report):
            sys.exit(
                f"Read these cases in {saved}, and explain them on the page: {' '.join(cases)}"
            )
    node = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout.strip()
    setting = (
        f"The tables were made on {date.today()}, from {len(reports[0].cases)} cases, with Python "
        f"{platform.python_version()} and Node.js {node.lstrip('v')} on {platform.system()} "
        f"({platform.machine()}, {os.cpu_count()} cores)."
    )
    prose = PAGE.read_text().partition(MARK)[0]
    PAGE.write_text(f"{prose}{MARK}\n\n{setting}\n\n{as_markdown(reports)}")
    print(f"Wrote {PAGE.relative_to(ROOT)}. Check that each cause on it still has a failure.")


if __name__ == "__main__":
    main(sys.argv[1:])
