"""Rewrites the generated parts of spec/ and the README, or with --check names the stale ones."""

import argparse
import json
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from safepoint import RunState
from safepoint._journal import shapes
from safepoint._tools.builtins import LOOP_SCHEMA
from scripts import spec_checks, spec_regions
from scripts.spec_sources import ROOT, SPEC

REGION = re.compile(
    r"^(<!-- generated: (\w+) (\w+) -->\n).*?^(<!-- end generated -->)$", re.DOTALL | re.MULTILINE
)
KINDS = spec_regions.KINDS | {"audit": spec_checks.audit_table, "checks": spec_checks.table}


def filled(page: str) -> str:
    return REGION.sub(lambda found: f"{found[1]}{KINDS[found[2]](found[3])}\n{found[4]}", page)


def schemas() -> dict[Path, str]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    others = {"run-state": RunState.model_json_schema(), "loop-command": LOOP_SCHEMA}
    by_name = shapes.json_schemas() | {name: dialect | schema for name, schema in others.items()}
    return {
        SPEC / "schemas" / f"{name.replace('_', '-')}.json": json.dumps(schema, indent=2) + "\n"
        for name, schema in by_name.items()
    }


def stale() -> dict[Path, str]:
    """The files that differ from what they should hold, with that text."""
    paths = [ROOT / "README.md", *sorted(SPEC.glob("*.md"))]
    pages = {path: filled(path.read_text("utf-8")) for path in paths}
    return {
        path: text
        for path, text in (schemas() | pages).items()
        if not path.exists() or path.read_text("utf-8") != text
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if stale")
    only_check = parser.parse_args().check
    found = stale()
    for path, text in found.items():
        if not only_check:
            path.write_text(text, "utf-8")
        print("stale:" if only_check else "wrote", path.relative_to(ROOT))
    return 1 if found and only_check else 0


if __name__ == "__main__":
    sys.exit(main())
