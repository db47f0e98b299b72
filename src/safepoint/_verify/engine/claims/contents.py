"""Claims about files, imported history and the journal's format."""

from safepoint._engine.writes import Batch
from safepoint._journal.letters import read_body
from safepoint._journal.records import Record
from safepoint._verify.engine import contents, views
from safepoint._verify.engine.claims.declaring import claim, given
from safepoint._verify.engine.scenario import Ending
from safepoint._verify.engine.world import World

# From spec/journal.md. A field is named with its record's kind.
_IN_FORMAT_2 = {
    *("media", "signal", "history", "clip", "overflow", "summary", "view", "policy"),
    *("step", "await", "wake", "park", "unpark", "restored.kept", "user.content", "reply.by"),
    *("start.resumable", "answer.arguments", "result.media", "receipt"),
    *("session", "finish", "defer"),
}


def _needs_format_2(record: Record) -> bool:
    kind = record["k"]
    return not _IN_FORMAT_2.isdisjoint([kind, *(f"{kind}.{field}" for field in record)])


@claim("K7", "write lands")
def format_is_raised_just_in_time(world: World, batch: Batch) -> bool | None:
    """One `format` record comes right before the first that needs it, and none in any other run."""
    needing = [at for at, record in enumerate(batch.records) if _needs_format_2(record)]
    raising = [at + 1 for at, record in enumerate(batch.records) if record["k"] == "format"]
    return given(needing or raising, raising == needing[: world.stored.format == 1])


@claim("M4", "media")
def file_is_stored_once(world: World, media: Record) -> bool:
    """A run holds one copy of a file, however often and by whichever way it comes."""
    return media["digest"] not in world.stored.files


@claim("M4", "user", "result", "history", "view")
def file_is_stored_before_its_use(world: World, record: Record) -> bool | None:
    """A record names only files that the journal holds by then."""
    named = set(views.files_named(record))
    return given(named, named <= world.stored.files)


@claim("M4", "user", "result")
def file_stays_with_its_message(world: World, record: Record) -> bool | None:
    """A prompt, a letter or a result is saved with the files that it came with."""
    if record["k"] == "result":
        call = world.stored.call_of(record)
        has_returned = world.deed(record.get("n", 0), call).ending is Ending.RETURNS
        brought = contents.returned(call) if has_returned and "settled" not in record else {}
    elif "id" in record:
        brought = read_body(next(x for x in world.inbox.letters if x.id == record["id"]))
    else:
        brought = contents.LETTER_WITH_PICTURE if record["text"] == "Look." else {}
    digests = [each["digest"] for each in brought.get("media", ())]
    return given(digests, list(views.files_named(record)) == digests)


@claim("M5", "write lands")
def history_is_saved_with_its_prompt(world: World, batch: Batch) -> bool | None:
    """An imported history is saved once and whole, in the run's first write, before the prompt."""
    imported = list(world.check.scenario.start.history) if world.status is None else []
    saved = [each for each in batch.records if each["k"] in ("history", "user")]
    found = [each.get("messages", []) for each in saved]
    return given(imported or any(found), found[:1] == [imported] and not any(found[1:]))


@claim("H7", "reply")
def imported_ids_are_not_used_again(world: World, reply: Record) -> bool | None:
    """A new call never has the id of one in the imported history."""
    ids = [part[1] for part in reply["parts"] if part[:1] == ["call"]]
    is_importing = world.check.scenario.start.history and not reply.get("n")
    return given(ids and is_importing, contents.IMPORTED_ID not in ids)
