"""Known-bad runtimes: the real one, with one function swapped for a faulty one."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from safepoint._driver import streams
from safepoint._driver.driver import Driver
from safepoint._driver.entry import Work
from safepoint._engine import (
    acts,
    alarms,
    bodies,
    compaction,
    fold,
    guards,
    outside,
    policies,
    recording,
    repeats,
    replies,
    resumables,
    retries,
    scheduling,
    steps,
    stopping,
    wording,
    writes,
)
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.acts import Act
from safepoint._engine.inputs import Replied
from safepoint._engine.state import State
from safepoint._journal import compaction as shortening
from safepoint._journal import data, records
from safepoint._verify.simulator import search
from safepoint._verify.simulator.loop import swap
from safepoint._verify.simulator.simulation import Report, simulate

Function = Callable[..., Any]


class Planted(NamedTuple):
    """`fault(real, *arguments)` stands in for `owner.name`, and must violate the check `breaks`."""

    owner: object
    name: str
    fault: Function
    breaks: str
    scenario: str
    kind: str  # the fault to sweep

    def applied(self) -> ExitStack:
        stack, real = ExitStack(), getattr(self.owner, self.name)
        swap(stack, self.owner, self.name, lambda *args, **more: self.fault(real, *args, **more))
        return stack

    def find(self, loop: str = "trio") -> Report | None:
        """The first schedule of the sweep that exposes it."""
        schedules = list(search.sweep(self.scenario, loop, [self.kind]))
        with self.applied():
            for report in map(simulate, schedules):
                if any(found.startswith(self.breaks) for found in report.violations):
                    return report
        return None


PLANTED: dict[str, Planted] = {}


def _plant(
    owner: object, name: str, breaks: str, scenario: str, kind: str
) -> Callable[[Function], None]:
    def declare(fault: Function) -> None:
        PLANTED[fault.__name__] = Planted(owner, name, fault, breaks, scenario, kind)

    return declare


# Saving


@_plant(acts, "with_open_calls", "an effect at most once", "single", "crash")
def starts_a_tool_before_saving(real: Function, run: Activation, agent: Agent) -> Any:
    act = real(run, agent)
    return Act.RUN if act is Act.SAVE else act


@_plant(fold, "recover", "results are truthful", "tools", "crash")
def takes_a_marked_call_for_unstarted(real: Function, state: State) -> None:
    for call in state.root.open_calls():
        if call.state.phase == "marked":
            fold.apply(state, {"k": "withdraw", "i": call.index})
    real(state)


@_plant(writes, "batch", "each message once", "chat", "crash")
def takes_letters_without_delivering_them(real: Function, run: Activation) -> Any:
    batch = real(run)
    is_ordinary = not (batch.take or batch.status)
    return batch._replace(take=tuple(run.queues.get("follow_up", ()))) if is_ordinary else batch


@_plant(writes, "batch", "completing finds the inbox empty", "single", "steer-heard-late")
def completes_without_looking(real: Function, run: Activation) -> Any:
    return real(run)._replace(must_drain=False)


@_plant(recording, "add", "the journal folds to the live state", "single", "cancel")
def keeps_a_withdrawal_in_memory(real: Function, run: Activation, record: Any) -> None:
    (recording.apply if record["k"] == "withdraw" else real)(run, record)


@_plant(writes, "request_save", "a finished call is kept", "slow-sibling", "crash")
def saves_results_with_their_batch(real: Function, run: Activation, agent: Agent) -> Any:
    return not agent.bodies and real(run, agent)


@_plant(replies, "record_of", "streamed text is kept", "single", "cancel")
def drops_the_text_of_a_cut_reply(
    real: Function, run: Activation, agent: Agent, reply: Replied
) -> Any:
    return real(run, agent, reply) | ({} if reply.whole else {"parts": []})


@_plant(data, "collides", "no change to data is lost silently", "counter", "follow-up")
def lets_the_last_change_win(real: Function, *arguments: object) -> bool:
    return False


# Stopping


@_plant(acts, "may_begin", "nothing starts after the interrupt", "tools", "cancel")
def begins_whatever_has_happened(real: Function, agent: Agent) -> bool:
    return True


@_plant(acts, "halts", "a cancel stops at a safe point", "chat", "after-tools")
def overlooks_a_cancel(real: Function, agent: Agent) -> bool:
    return agent.failed


@_plant(Work, "abort", "the interrupt is prompt", "slow-sibling", "cancel")
def lets_tools_run_on(real: Function, work: Work) -> None:
    work.aborted = True


@_plant(Driver, "_clear_timer", "no task is left", "single", "timeout")
def leaves_a_timer_running(real: Function, driver: Driver, timer: object) -> None:
    return None


@_plant(stopping, "abort_model_or_hooks", "an error stops all streams", "budgets", "model-error")
def streams_on_after_an_error(real: Function, run: Activation, agent: Agent) -> None:
    if not agent.failed:
        real(run, agent)


@_plant(stopping, "halt", "tools finish after an error", "nested", "model-error")
def cuts_tools_after_an_error(real: Function, run: Activation, top: Agent) -> None:
    real(run, top)
    for agent in stopping.live_subtree(run, top):
        stopping.abort_work(run, agent)


# Repeats, and what results say


@_plant(repeats, "find", "an effect at most once", "respelled", "follow-up")
def compares_arguments_as_text(real: Function, run: Activation, asker: Any, call: Any) -> Any:
    guarded = run.state.guard_log.get(call.request.name, ())
    is_alike = any(guard.arguments == call.request.arguments for guard in guarded)
    return real(run, asker, call) if is_alike else None


@_plant(guards, "guard_effects", "an effect at most once", "delegated-again", "steer-interrupt")
def forgets_what_a_cut_child_did(real: Function, state: State, child: Any) -> None:
    return None


@_plant(guards, "binds", "an effect at most once", "background-twins", "follow-up")
def exempts_background_work(real: Function, state: Any, guard: Any, asker: Any) -> Any:
    return guard.scope is None and real(state, guard, asker)


@_plant(wording, "with_effects", "a parent is told", "capped-delegate", "follow-up")
def hides_what_a_child_did(real: Function, text: str, effects: object) -> str:
    return text


@_plant(wording, "begun", "a result admits that its body began", "questions", "steer-interrupt")
def denies_that_a_body_began(real: Function, *arguments: object) -> str:
    return wording.NOT_RUN


# Turns and timeouts


@_plant(scheduling, "free_slots", "no more bodies than slots", "turns", "follow-up")
def has_a_slot_too_many(real: Function, agent: Agent) -> Any:
    return real(agent) + 1


@_plant(scheduling, "last_in_reach", "a sequential call runs alone", "turns", "follow-up")
def overlooks_sequential(real: Function, agent: Agent) -> int:
    return len(agent.conversation.calls)


@_plant(scheduling, "last_in_reach", "a sequential call keeps its place", "turns", "follow-up")
def lets_a_sequential_call_pass_a_question(real: Function, agent: Agent) -> Any:
    is_idle = not any(c.state.phase in ("marked", "running") for c in agent.conversation.calls)
    waiting = scheduling.waiting(agent)
    return waiting[0].index if is_idle and waiting else real(agent)


@_plant(scheduling, "due", "calls begin in order", "turns", "follow-up")
def takes_the_first_call_last(real: Function, agent: Agent) -> Any:
    waiting = scheduling.waiting(agent)
    return waiting[1:3] if len(waiting) == len(agent.conversation.calls) else real(agent)


@_plant(fold, "recover", "a call is marked in its turn", "turns", "crash")
def takes_waiting_calls_for_started(real: Function, state: State) -> None:
    for call in state.root.open_calls():
        if call.state.phase == "waiting" and not call.state.doubt:
            fold.apply(state, {"k": "start", "i": call.index})
    real(state)


@_plant(bodies, "time_out", "a timeout cuts its call", "timeouts", "follow-up")
def lets_a_call_run_over(real: Function, run: Activation, agent: Agent, slot: int) -> None:
    return None


@_plant(bodies, "set_timeout", "an attempt has its whole time", "timeouts", "withdraw")
def times_out_early(real: Function, run: Activation, agent: Agent, slot: int, time: float) -> None:
    real(run, agent, slot, time / 2)


@_plant(bodies, "cannot_tell", "an effect at most once", "timeouts", "follow-up")
def takes_a_timeout_for_a_failure(real: Function, *arguments: Any) -> None:
    bodies.fail(*arguments)


# Policies and edits


@_plant(policies, "record", "a call runs as the policies passed it", "policies", "follow-up")
def overlooks_a_denial(real: Function, run: Activation, agent: Agent, verdict: Any) -> None:
    real(run, agent, verdict._replace(denial=None))


@_plant(policies, "record", "nothing runs unapproved", "policies", "follow-up")
def overlooks_a_policys_question(
    real: Function, run: Activation, agent: Agent, verdict: Any
) -> None:
    real(run, agent, verdict._replace(ask=None))


@_plant(fold, "recover", "a verdict is asked for once", "policies", "follow-up")
def forgets_verdicts(real: Function, state: State) -> None:
    for call in state.root.open_calls():
        call.is_vetted = False
    real(state)


@_plant(records, "answer", "an edit reaches the tool", "policies", "withdraw")
def takes_an_edit_for_a_yes(real: Function, *place: object, arguments: object = None) -> Any:
    return real(*place)


@_plant(wording, "after_an_edit", "a result tells of an edit", "policies", "follow-up")
def hides_an_edit(real: Function, text: str, *arguments: object) -> str:
    return text


@_plant(repeats, "find", "an effect at most once", "policies", "follow-up")
def takes_an_edited_repeat_for_new(real: Function, run: Activation, asker: Any, call: Any) -> Any:
    return real(run, asker, replace(call, before_policies=None))


# Retries


@_plant(replies, "discard", "streamed text is kept", "retries", "follow-up")
def discards_text_silently(real: Function, *arguments: object, announces: bool) -> None:
    real(*arguments, announces=False)


@_plant(replies, "discard", "discarded text leaves the history", "retries", "follow-up")
def keeps_discarded_text(
    real: Function, run: Activation, agent: Agent, record: Any, reply: Replied, announces: bool
) -> None:
    real(run, agent, record, reply, announces)
    recording.add(run, record)


@_plant(streams, "read", "no call of a failed reply runs", "retries", "follow-up")
async def takes_a_failed_reply_for_whole(real: Function, *arguments: object) -> Any:
    reply = await real(*arguments)
    is_reset = isinstance(reply.error, ConnectionError)
    return reply._replace(whole=True, error=None) if is_reset else reply


@_plant(streams, "_Watchdog", "a stall is cut", "retries", "follow-up")
def takes_keep_alives_for_content(real: Function, *arguments: object) -> Any:
    watchdog = real(*arguments)
    watchdog.see = lambda item: watchdog.feed()
    return watchdog


@_plant(retries, "back_off", "a backoff is kept", "retries", "follow-up")
def overlooks_retry_after(
    real: Function, run: Activation, agent: Agent, spent: int, failure: Any
) -> None:
    real(run, agent, spent, failure._replace(retry_after=None))


@_plant(acts, "halts", "a backoff is a safe point", "retries", "after-tools")
def retries_after_a_cancel(real: Function, agent: Agent) -> Any:
    return (agent.failed or not agent.failures) and real(agent)


@_plant(retries, "fallback", "each model has its attempts", "retries", "follow-up")
def falls_back_at_once(real: Function, agent: Agent) -> Any:
    return 0 if agent.failures and agent.retry and agent.retry.fallbacks else real(agent)


# Steps, waits and signals


@_plant(resumables, "recover", "a step at most once", "steps", "crash")
def forgets_a_cut_step(real: Function, state: State, key: str) -> None:
    known = state.steps.get(key, {})
    for name in [name for name, step in known.items() if step.state.phase == "marked"]:
        del known[name]


@_plant(steps, "attend", "a body gets only what is saved", "steps", "follow-up")
def answers_a_body_before_saving(real: Function, run: Activation, agent: Agent) -> None:
    for place in [place for place in agent.owed if place not in agent.steps]:
        run.commands.append(steps.answer(run, agent, *place, agent.owed.pop(place)))
    real(run, agent)


@_plant(resumables, "allow_again", "a finished step is kept", "steps", "withdraw")
def repeats_from_the_first_step(real: Function, state: State, key: str) -> None:
    state.steps.pop(key, None)


@_plant(bodies, "cannot_tell", "a call with steps is ok or unknown", "steps", "follow-up")
def lets_a_call_with_steps_fail(real: Function, *arguments: Any) -> None:
    bodies.fail(*arguments)


@_plant(alarms, "time_of", "a wait lasts its time", "waits", "follow-up")
def wakes_at_once(real: Function, state: State, wait: Any) -> Any:
    return real(state, wait) and alarms.AT_ONCE


@_plant(resumables, "_claim", "a signal goes to one wait", "waits", "follow-up")
def leaves_a_taken_signal(real: Function, state: State, signal_id: str) -> Any:
    return state.signals[signal_id]


@_plant(outside, "add_signal", "a signal makes the run due", "waits", "follow-up")
def signals_without_waking(real: Function, *arguments: object) -> Any:
    return real(*arguments)[0], None


@_plant(outside, "add_signal", "a signal is saved once", "waits", "follow-up")
def drops_a_signal(real: Function, *arguments: object) -> Any:
    return [], None


# Views


@_plant(shortening, "_first_prompt", "a view keeps the first prompt", "forgetful", "follow-up")
def lets_the_prompt_go(real: Function, view: object) -> None:
    return None


@_plant(shortening, "_unanswered_from", "a view keeps what is unanswered", "forgetful", "steer")
def lets_steering_go(real: Function, view: Any) -> int:
    return len(view)


@_plant(shortening, "_lost_notes", "a view notes each unknown", "summarized", "follow-up")
def summarizes_doubt_away(real: Function, *arguments: object) -> list[str]:
    return []


@_plant(compaction, "may_recover", "recoveries are bounded", "forgetful", "follow-up")
def recovers_once_too_often(real: Function, agent: Agent, reply: Replied) -> bool:
    return reply.failure.too_long and agent.overflows <= compaction.OVERFLOWS_IN_A_ROW


@_plant(recording, "add", "a summary is kept", "summarized", "follow-up")
def keeps_a_view_in_memory(real: Function, run: Activation, record: Any) -> None:
    (recording.apply if record["k"] == "view" else real)(run, record)
