"""The words that safepoint says to a model, or asks of a person."""

from collections.abc import Collection

from safepoint._engine.state import Effect
from safepoint._journal.view import clip
from safepoint._messages import ToolCall
from safepoint.machines.call import Outcome, QuestionKind

NUDGE = "Your last reply was cut off. Go on from where it stopped."
UNKNOWN = (
    "Outcome unknown: this call started but did not finish, so it may or may not have taken "
    "effect. Check before you call it again."
)
NOT_RUN = "Not run: the run was stopped before this call started, so it had no effect."
DENIED = "Denied: a person refused this call, so it had no effect."
EXPIRED = "Denied: the approval for this call expired, so it had no effect."
GATED = "Denied: in plan mode only read-only tools run. Submit a plan for approval first."
THREAD_LIVES = (
    "Not run: this call must run alone, and an earlier one that was abandoned is still running. "
    "It had no effect. Try it again later."
)

SKIPPED = "Not run: the agent's own loop dealt with this call, and no tool ran."
PUT_OFF = "Not run yet: this call is waiting."
AGAIN = "That reply was not accepted. Try again."
PLAN_ENTERED = "Plan mode is on. Explore, then call submit_plan."
PLAN_APPROVED = "The plan is approved, and plan mode is off. Carry it out."
PLAN_REFUSED = "Denied: a person refused the plan. Design it anew, and submit it again."

CHILD_CLOSED = "The sub-agent was closed before it finished."
PARENT_ENDED = "Its parent ended first."
LEASE_OVER = "The wait's time is up. The children go on running."

_QUESTIONS = {
    QuestionKind.APPROVAL: "Run {}?",
    QuestionKind.UNKNOWN: "{} started, and its outcome is unknown. Run it again?",
}
_WHY_NOT_AGAIN = {
    Outcome.NOT_RUN: "the run was stopped",
    Outcome.DENIED: "it was then denied",
    Outcome.FAILED: "its arguments are no longer valid",
}
_EFFECTS_LISTED = 100
_ARGUMENTS_SHOWN = 300
_EDIT_SHOWN = 4_000


def question_about(call: ToolCall, kind: QuestionKind) -> str:
    return _QUESTIONS[kind].format(f"{call.name}({call.arguments})")


def repeat_question(call: ToolCall, earlier: str, is_sure: bool) -> str:
    warning = f"An earlier {call.name}({earlier}) may already have taken effect"
    new = f"{call.name}({call.arguments})"
    if not is_sure and earlier == call.arguments:
        return f"{warning}, but through another agent's tool of that name. Run this as a new call?"
    if not is_sure:
        return f"{warning}, and {new} may be the same. Run that as a new call?"
    return f"{warning}. Run it again{'' if earlier == call.arguments else f', as {new}'}?"


def invalid(problem: str) -> str:
    return f"The call failed without running: {problem}"


def begun(outcome: Outcome, may_have_waited: bool = False) -> str:
    """For a call that is closed after its body has run up to a question or a wait (H12)."""
    if may_have_waited:
        return (
            "Not finished: this call had begun, and stopped to wait before it took any step; "
            f"{_WHY_NOT_AGAIN[outcome]}."
        )
    return (
        "Not finished: this call had begun, and stopped to ask a question; "
        f"{_WHY_NOT_AGAIN[outcome]}. Whatever it did before it asked still stands."
    )


def denied_by_policy(reason: str) -> str:
    return with_reason("Denied: a policy refused this call, so it had no effect.", reason)


def with_reason(text: str, reason: str) -> str:
    return f"{text} The reason: {reason}" if reason.strip() else text


def timed_out(seconds: float | None) -> str:
    return "It passed its timeout." if seconds is None else f"It timed out after {seconds:g} s."


def after_an_edit(text: str, arguments: str, outcome: Outcome) -> str:
    """The saved reply still shows what the model asked for (E3). A bad outcome is said first."""
    note = f"[The arguments of this call were changed to {clip(arguments, _EDIT_SHOWN)}]"
    return f"{note}\n{text}" if outcome is Outcome.OK else f"{text}\n{note}"


def child_stopped(why: str, last_text: str = "") -> str:
    said = f" Its last reply: {last_text}" if last_text else ""
    return f"The sub-agent was stopped before it finished, by {why}.{said}"


def with_effects(text: str, effects: Collection[Effect]) -> str:
    """Tell a parent what was done beneath a sub-agent that gave no final answer (H11)."""
    acted = _listed([effect for effect in effects if effect.acted])
    unsure = _listed([effect for effect in effects if not effect.acted])
    if acted:
        text += f"\nThese calls of the sub-agent took effect: {acted}."
    if unsure:
        text += f"\nThese calls of the sub-agent may have taken effect: {unsure}."
    return text


def _listed(effects: list[Effect]) -> str:
    shown = [f"{e.name}({_clipped(e.arguments)})" for e in effects[-_EFFECTS_LISTED:]]
    left_out = len(effects) - len(shown)
    return ", ".join([f"{left_out} earlier ones", *shown] if left_out else shown)


def _clipped(text: str) -> str:
    return text if len(text) <= _ARGUMENTS_SHOWN else f"{text[:_ARGUMENTS_SHOWN]}..."
