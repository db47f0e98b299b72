"""The engine with files in prompts, letters and results, and with an imported history."""

from typing import Any

from safepoint._engine import fold, inbox, opening, recording
from safepoint._engine.activation import Activation, Agent, Recorder
from safepoint._engine.state import State
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.contents import (
    IMPORTED_ID,
    IMPORTING,
    KNOWN_ORDER,
    PROMPT_WITH_PICTURE,
    UNKNOWN_ORDER,
)
from safepoint._verify.engine.scenario import Scenario, Use, reply, role, use
from safepoint._verify.engine.views import WITH_PICTURE
from safepoint._verify.variants import Variants

_SHOWS = use("look", order=WITH_PICTURE)
_SENDS = [e.Sends("steer", body="picture"), e.Sends("follow_up", body="picture")]

SCENARIOS = [
    Scenario(role(reply(_SHOWS)), [*_SENDS, e.Prompts(with_picture=True), e.Crashes()]),
    Scenario(
        role(), [_SENDS[0], e.Withdraws(heard_late=True), *e.FAILED_WRITES], budget=2, deepens=False
    ),
    Scenario(
        role(reply(_SHOWS, "clerk"), children={"clerk": role(reply(_SHOWS))}), [e.WriteFails()]
    ),
    Scenario(role(reply(_SHOWS)), budget=0, start=PROMPT_WITH_PICTURE._replace(is_start=True)),
    Scenario(
        role(
            [
                reply(use("pay", order=str(UNKNOWN_ORDER))),
                reply(use("pay", order=KNOWN_ORDER), Use("look", id=IMPORTED_ID)),
            ]
        ),
        [e.Crashes(), *e.FAILED_WRITES],
        start=IMPORTING,
    ),
]

variants = Variants()


@variants.add(recording.add, breaks=claims.contents.format_is_raised_just_in_time)
def format_is_not_raised(real: Any, run: Recorder, record: Any) -> Any:
    if record["k"] != "format":
        real(run, record)


@variants.add(fold.APPLY["media"], breaks=claims.contents.file_is_stored_once)
def stored_files_are_forgotten(real: Any, state: State, record: Any) -> Any:
    return None


@variants.add(inbox.deliver, breaks=claims.contents.file_is_stored_before_its_use)
def letters_file_is_left_behind(real: Any, run: Activation, root: Agent, queue: str) -> Any:
    known, run.state.media = run.state.media, {PROMPT_WITH_PICTURE.media[0]["digest"]}
    real(run, root, queue)
    run.state.media = known


@variants.add(recording.finish, breaks=claims.contents.file_stays_with_its_message)
def result_loses_its_file(real: Any, *arguments: Any, **options: Any) -> Any:
    real(*arguments, **options | {"media": ()})


@variants.add(opening.record_input, breaks=claims.contents.history_is_saved_with_its_prompt)
def history_loses_its_results(real: Any, run: Recorder, asked: Any, served: Any) -> Any:
    real(run, asked._replace(history=asked.history[:1]), served)


@variants.add(fold.APPLY["history"], breaks=claims.calls.repeat_waits_for_a_person)
def imported_unknown_is_not_guarded(real: Any, state: State, record: Any) -> Any:
    real(state, record | {"messages": record["messages"][:2]})


@variants.add(fold.APPLY["history"], breaks=claims.contents.imported_ids_are_not_used_again)
def imported_ids_are_forgotten(real: Any, state: State, record: Any) -> Any:
    real(state, record)
    state.root.call_ids.clear()


SUBJECT = composition(
    "contents", "files by every way, and an imported history", SCENARIOS, variants
)
