"""What the model will say: rounds of calls and then an answer, written like `charge+upsert,charge`.

Each reply and each call has a mark, which is its path. Replies are numbered and their calls are
lettered, so `1b` is the second call of the first reply. If that call is a sub-agent's, `1b` also
names the sub-agent, whose replies are `1b1`, `1b2` and so on. The root agent's mark is empty.
"""

import re
from collections.abc import Iterator
from string import ascii_lowercase
from typing import NamedTuple

CHARGE = "charge"  # its effect must not happen twice
UPSERT = "upsert"  # idempotent
PAYOUT = "payout"  # like a charge, but each call needs a person's approval
HELPER = "helper"  # a sub-agent
TOOLS = (CHARGE, UPSERT, PAYOUT, HELPER)

ROOT = ""
_NO_CALLS = "answer"
_MAX_ROUNDS = 8  # with the answer, a reply's number stays one digit
_MAX_DEPTH = 8


class Call(NamedTuple):
    tool: str
    script: "Script" = ()
    """What the sub-agent will say, if `tool` is one."""
    approved: bool = False
    """What the person will answer, if `tool` needs approval."""


Script = tuple[tuple[Call, ...], ...]

PLAIN_CALLS = {
    CHARGE: Call(CHARGE),
    UPSERT: Call(UPSERT),
    "approve": Call(PAYOUT, approved=True),
    "deny": Call(PAYOUT),
}
"""Each call that is not a sub-agent's, as a script writes it."""


class Reply(NamedTuple):
    mark: str
    calls: dict[str, Call]
    """By mark. The agent's final answer has none."""


def agent_of(mark: str) -> str:
    """The agent that gave this reply, or made this call."""
    return mark[:-1] if mark[-1].isdigit() else mark[:-2]


def replies(script: Script, agent: str = ROOT) -> Iterator[Reply]:
    """Every reply, those of sub-agents too, each before the replies that it leads to."""
    for number, calls in enumerate((*script, ()), 1):
        mark = f"{agent}{number}"
        marked = {mark + letter: call for letter, call in zip(ascii_lowercase, calls, strict=False)}
        yield Reply(mark, marked)
        for call_mark, call in marked.items():
            if call.tool == HELPER:
                yield from replies(call.script, call_mark)


def calls(script: Script) -> dict[str, Call]:
    return {mark: call for reply in replies(script) for mark, call in reply.calls.items()}


def depth(script: Script) -> int:
    return max(len(agent_of(reply.mark)) // 2 for reply in replies(script))


def write(script: Script) -> str:
    def written(call: Call) -> str:
        if call.tool == HELPER:
            return f"{HELPER}({write(call.script)})"
        return next(word for word, plain in PLAIN_CALLS.items() if plain == call)

    return ",".join("+".join(map(written, batch)) for batch in script) or _NO_CALLS


def read(text: str, nesting: int = 0) -> Script:
    """The inverse of `write`. Raises ValueError."""
    if text == _NO_CALLS:
        return ()
    batches = [_split(batch, "+") for batch in _split(text, ",")]
    if len(batches) > _MAX_ROUNDS or max(map(len, batches)) > len(ascii_lowercase):
        raise ValueError(f"a script has at most {_MAX_ROUNDS} rounds, of at most 26 calls")
    return tuple(tuple(_read_call(call, nesting) for call in batch) for batch in batches)


def _read_call(text: str, nesting: int) -> Call:
    if text in PLAIN_CALLS:
        return PLAIN_CALLS[text]
    inner = re.fullmatch(rf"{HELPER}\((.+)\)", text)
    if inner is None:
        raise ValueError(f"{text!r} is not {', '.join(PLAIN_CALLS)} or {HELPER}(SCRIPT)")
    if nesting == _MAX_DEPTH:
        raise ValueError(f"helpers nest at most {_MAX_DEPTH} deep")
    return Call(HELPER, read(inner[1], nesting + 1))


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is outside all parentheses."""
    parts, nesting = [""], 0
    for character in text:
        nesting += (character == "(") - (character == ")")
        if character == separator and nesting == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts
