"""Reads the rules, the Promela claims and the explorer's properties, for the generators."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from safepoint._verify import registry
from safepoint._verify.explorer import Property
from safepoint._verify.subject import MachineSubject

ROOT = Path(__file__).resolve().parents[1]
SPEC, MODELS = ROOT / "spec", ROOT / "models"


class Claim(NamedTuple):
    name: str
    rule: str
    formula: str  # empty for a safety claim


def rules() -> dict[str, str]:
    """Each rule's title, by its id."""
    text = (SPEC / "rules.md").read_text("utf-8")
    return dict(re.findall(r"^### ([A-Z]\d+)\n\*\*(.+?)\.\*\*", text, re.MULTILINE))


def claims(model: str) -> list[Claim]:
    text = (MODELS / f"{model}.pml").read_text("utf-8")
    safety = re.findall(r"\bCLAIM\((\w+), (\w+),", text)
    liveness = re.findall(r"^(?:/\* (\w+) \*/\n)?ltl (\w+) \{ (.*) \}$", text, re.MULTILINE)
    return [
        *(Claim(name, rule, "") for name, rule in safety),
        *(Claim(name, rule, formula) for rule, name, formula in liveness),
    ]


def properties(name: str) -> Sequence[Property]:
    subject = registry.subject(name)
    if isinstance(subject, MachineSubject):
        return subject.machine.properties
    return subject.model(False).properties


def link(rule: str) -> str:
    return f"[{rule}](rules.md#{rule.lower()})"


def markdown_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (head, *rows)]
    first, *rest = (f"| {line} |" for line in lines)
    return "\n".join([first, "|" + "---|" * len(head), *rest])
