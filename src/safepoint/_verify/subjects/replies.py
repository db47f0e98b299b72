"""The engine with a model that sends malformed, repeated and oversized calls."""

from typing import Any

from safepoint._engine import (
    calls,
    replies,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
)
from safepoint._journal import limits
from safepoint._messages import Opaque, Usage
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    INVALID,
    Reply,
    Scenario,
    Use,
    reply,
    role,
    use,
)
from safepoint._verify.variants import Variants

_THOUGHT = Opaque("provider", "a thought")
_MALFORMED = [
    reply(Use("pay", "[1]"), Use("absent"), use("pay", order=INVALID), Use("look", " ")),
    reply(Use("pay", id="same"), Use("look", id="same"), Use("look", id="")),
    reply(
        Use("pay", 7), Use("absent", "[" * 101), Use("pay", " " * limits.ARGUMENT_CHARACTERS + "{}")
    ),
    Reply((_THOUGHT, "So.", Use("pay", '{"order": '), _THOUGHT), Usage(5, 5), finish="length"),
    Reply((_THOUGHT, " ")),
]
_FAILURES = [e.ModelFails(how=how) for how in ("at once", "half way", "past a limit")]

SCENARIOS = [Scenario(role(_MALFORMED), [*_FAILURES, e.IMMEDIATE])]

variants = Variants()


@variants.add(replies.record_of, breaks=claims.calls.broken_reply_keeps_its_text_and_no_call)
def text_of_a_cut_reply_is_dropped(real: Any, run: Activation, agent: Agent, reply: Any) -> Any:
    return real(run, agent, reply if reply.whole else reply._replace(parts=()))


@variants.add(replies.unique_id, breaks=claims.calls.calls_have_ids_and_objects)
def repeated_id_is_kept(real: Any, conversation: Any, call_id: Any, in_reply: Any) -> Any:
    return call_id


@variants.add(replies.argument_fault, breaks=claims.calls.calls_have_ids_and_objects)
def arguments_have_no_limit(real: Any, arguments: Any, may_be_cut: Any) -> Any:
    fault = real(arguments, may_be_cut)
    return None if "limit of" in (fault or "") else fault


@variants.add(calls.on_checked, breaks=claims.calls.starts_only_if_allowed)
def invalid_arguments_pass(real: Any, run: Activation, checked: Any) -> Any:
    real(run, checked._replace(problems=dict.fromkeys(checked.problems)))


SUBJECT = composition("replies", "malformed calls and broken streams", SCENARIOS, variants)
