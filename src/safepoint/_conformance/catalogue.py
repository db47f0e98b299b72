"""The cases that a plain `safepoint conform` runs, and the choice among them by pattern."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from safepoint._conformance.cases import ACTIONS, Case, Gate, Place, parse
from safepoint._errors import Refused

# `*` stands for those of these actions that fit the gate.
_USUAL = (
    "cancel+resume cancel+prompt after-model+resume after-tools+resume after-either+resume "
    "after-either+prompt timeout+resume cut+resume steer steer+cancel+resume "
    "intrude kill+resume"
)
_MODEL_ERRORS = "rate-limit+resume rate-limit+prompt server-error+resume server-error+prompt"
_TOOL_ERRORS = "tool-error+resume tool-error+prompt"

# A kill costs a new process, so the further kills go where they can show something new.
_CATALOGUE = {
    "answer": {
        "1.before-reply": f"* {_MODEL_ERRORS} follow-up",
        "1.in-text": "* steer+kill+resume steer+after-tools+resume server-error+resume follow-up",
        "1.before-end": "* follow-up follow-up+cancel+prompt",
    },
    "charge,charge": {
        "1.in-text": "* follow-up",
        "1.in-arguments": "* server-error+resume server-error+prompt",
        "1.before-end": "* after-model+race server-error+resume",
        "1a.before-effect": f"* kill+race {_TOOL_ERRORS}",
        "1a.after-effect": f"* kill+prompt steer+kill+resume {_TOOL_ERRORS} follow-up "
        "follow-up+cancel+resume follow-up+after-tools+resume follow-up+kill+resume",
        "2.before-reply": f"* kill+prompt steer+cut+resume {_MODEL_ERRORS} "
        "steer+rate-limit+resume follow-up+server-error+resume",
        "3.in-text": "* server-error+prompt",
        "3.completed": "kill+prompt",
    },
    "upsert": {"1a.after-effect": f"* kill+prompt cancel+race {_TOOL_ERRORS}"},
    "charge+charge": {"1.in-arguments": "*", "1a.after-effect": f"* kill+prompt {_TOOL_ERRORS}"},
    "charge+upsert": {"1b.before-effect": "* tool-error+resume"},
    "helper(charge)": {
        "1a1.before-end": "* after-model+race",
        "1a1a.after-effect": f"* kill+prompt steer+kill+resume {_TOOL_ERRORS} follow-up",
        "1a2.before-reply": _MODEL_ERRORS,
        "1a2.in-text": "*",
    },
    "helper(charge)+helper(upsert)": {"1b1a.before-effect": "* kill+race"},
    "charge+helper(helper(charge))": {"1b1a1a.after-effect": "*"},
    "approve,approve": {
        "1.in-text": "after-either+resume steer",
        "1a.suspended": "prompt unanswered race kill+resume",
        "1a.after-effect": "cancel+resume cancel+prompt tool-error+resume kill+resume",
        "2.before-reply": "cancel+resume rate-limit+resume",
    },
    "deny,charge": {"2.before-reply": "cancel+resume"},
    "approve+deny": {},
    "charge+approve": {"1b.suspended": "prompt kill+resume", "1b.after-effect": "cancel+resume"},
    "helper(charge,approve)": {"1a2a.suspended": "prompt kill+resume"},
    "helper(deny)": {},
}


@cache
def catalogue() -> tuple[Case, ...]:
    """Each script undisturbed, and then with each action at each of its gates."""
    cases = []
    for script, gates in _CATALOGUE.items():
        cases.append(parse(script))
        for text, actions in gates.items():
            mark, _, place = text.partition(".")
            usual = [a for a in _USUAL.split() if ACTIONS[a].fits(Gate(mark, Place(place)))]
            chosen = actions.replace("*", " ".join(usual)).split()
            cases += [parse(f"{script}/{text}/{action}") for action in chosen]
    return tuple(cases)


def is_glob(pattern: str) -> bool:
    return not set(pattern).isdisjoint("*?[")


def matching(pattern: str) -> list[Case]:
    return [case for case in catalogue() if fnmatchcase(case.name, pattern)]


def select(patterns: Sequence[str]) -> list[Case]:
    """The catalogue's cases that match any pattern. A pattern may also spell out any other case."""
    chosen: list[Case] = []
    for pattern in patterns or ["*"]:
        try:
            chosen += matching(pattern) or [parse(pattern)]
        except ValueError as error:
            why = "" if is_glob(pattern) else f": {error}"
            raise Refused(
                f"No case matches {pattern!r}{why}. `safepoint conform --list` names the cases."
            ) from None
    return list(dict.fromkeys(chosen))
