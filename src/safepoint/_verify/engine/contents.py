"""The files and the imported history that people and tools bring into a run."""

import json
from typing import Any

from safepoint._engine.inputs import Opening
from safepoint._journal.records import Record
from safepoint._messages import ToolCall
from safepoint._verify.engine.scenario import START, TOOLS, meaning
from safepoint._verify.engine.snapshots import Sealed
from safepoint._verify.engine.stored import Call
from safepoint._verify.engine.views import CHART, HUGE, LONG, PICTURE, WITH_PICTURE
from safepoint._verify.engine.world import Deed, World

UNKNOWN_ORDER, KNOWN_ORDER, IMPORTED_ID = 7, 8, "imported"

_SHOWN = ("Look.", ("media", PICTURE["digest"]))
LETTER_WITH_PICTURE = {"content": _SHOWN, "media": [PICTURE]}
PROMPT_WITH_PICTURE = Opening(prompt="Look.", content=_SHOWN, media=(Sealed(PICTURE),))


def _message(role: str, *parts: Any) -> Record:
    return Sealed(role=role, parts=list(parts))


def _call(call_id: str, order: int) -> list[str]:
    return ["call", call_id, "pay", json.dumps({"order": order})]


IMPORTING = START._replace(
    history=(
        _message("user", "Pay."),
        _message(
            "assistant", "I will.", _call(IMPORTED_ID, UNKNOWN_ORDER), _call("b", KNOWN_ORDER)
        ),
        _message("tool", ["result", IMPORTED_ID, "pay", "Who knows.", "unknown", []]),
        _message("tool", ["result", "b", "pay", "Done.", "ok", [CHART["digest"]]]),
    ),
    media=(Sealed(CHART),),
)


def returned(call: Call | ToolCall) -> dict[str, Any]:
    """What a body returns for its order, as the fields of a `ToolEnded`."""
    order = meaning(call.arguments) if call.name in TOOLS else None
    if order == WITH_PICTURE:
        return {"text": "Done.", "media": (Sealed(PICTURE), Sealed(PICTURE))}
    return {"text": order if order in (HUGE, LONG) else "Done."}


def note_import(world: World) -> None:
    """The call that another system could not vouch for may really have acted."""
    _, call_id, tool, arguments = _call(IMPORTED_ID, UNKNOWN_ORDER)
    key = f"{world.stored.salt}-imported-2"
    world.set_deed(Deed(call_id, 0, tool, arguments, key, marks=1, hidden=True))
