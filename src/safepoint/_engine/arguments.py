"""Reads and checks the arguments of the tools that the engine itself carries out."""

from typing import Any

from safepoint._engine.rules import ToolKind
from safepoint._journal import codec
from safepoint.machines import plan, wait


def read(kind: ToolKind, text: str) -> dict[str, Any]:
    given = codec.parse_object(text) or {}
    if kind is not ToolKind.WAIT:
        return given
    ids = given.get("children") or []
    if isinstance(ids, list) and all(isinstance(name, str) for name in ids):
        ids = list(dict.fromkeys(ids))
    else:
        ids = None
    return {"children": ids, "until": given.get("until") or wait.Until.ALL.value}


def fault(kind: ToolKind, given: dict[str, Any]) -> str | None:
    needs: list[tuple[object, str]] = []
    if kind in (ToolKind.SUB_AGENT, ToolKind.BACKGROUND_AGENT):
        task = given.get("task")
        needs = [
            (isinstance(task, str), "task must be a string"),
            (str(task).strip(), "task is blank"),
        ]
    elif kind is ToolKind.WAIT:
        needs = [
            (given["children"] is not None, "children must be a list of ids"),
            (given["until"] in tuple(wait.Until), f"until must be one of {', '.join(wait.Until)}"),
        ]
    elif kind is ToolKind.SET_PLAN_PHASE:
        phases = ", ".join(plan.WORKING)
        needs = [(given.get("phase") in plan.WORKING, f"phase must be one of {phases}")]
    elif kind is ToolKind.SUBMIT_PLAN:
        needs = [(isinstance(given.get("plan"), str), "plan must be a string")]
    return next((why for holds, why in needs if not holds), None)
