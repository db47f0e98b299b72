"""A checkpoint as one JSON document (K2, K7). spec/checkpoint.md gives the format."""

from safepoint._errors import DamagedData, Refused
from safepoint._journal import letters, portable
from safepoint._journal.content import media_of
from safepoint._journal.records import FIRST_FORMAT, FORMAT, Record
from safepoint.machines import inbox

TYPE = "safepoint.checkpoint"


def write_document(run_id: str, records: list[Record], waiting: list[Record]) -> str:
    is_newer = any(record["k"] == "format" for record in records) or any(
        "media" in each["body"] for each in waiting
    )
    version = FORMAT if is_newer else FIRST_FORMAT
    head = portable.escape({"type": TYPE, "version": version, "run_id": run_id})
    body = portable.escape({"records": records, "waiting": waiting})
    text = portable.dumps(head | {"digest": portable.digest(head | body)} | body)
    if len(text) > portable.MAX_BYTES:
        raise Refused(
            f"this checkpoint is larger than {portable.MAX_BYTES >> 20} MiB as JSON; "
            "pass the Checkpoint itself to restore or fork"
        )
    return text


def read_document(document: str | bytes) -> Record:
    """The document's fields, each of the right shape. A ValueError says what is wrong."""
    escaped = portable.loads(document)
    if not isinstance(escaped, dict) or escaped.get("type") != TYPE:
        raise ValueError(f'it is not a checkpoint, whose "type" is "{TYPE}"')
    version = escaped.get("version")
    if type(version) is int and version > FORMAT:
        raise DamagedData(
            f"the checkpoint has version {version!s:.20}, and this safepoint reads up to "
            f"{FORMAT}; upgrade safepoint"
        )
    content: Record = portable.unescape(escaped)
    if escaped.pop("digest", None) != portable.digest(escaped):
        raise ValueError("it was edited or damaged, for its digest does not match")
    from safepoint._journal import shapes  # slow to import, and no run needs it

    shapes.check("checkpoint", content)
    _check_whole(content)
    return content


def _check_whole(content: Record) -> None:
    kinds = [record["k"] for record in content["records"]]
    if kinds[0] not in ("run", "restore"):
        raise ValueError("its header is missing")
    if "restore" in kinds or kinds.count("run") != 1:
        raise ValueError("its records are not those of one run")
    if not content["run_id"].strip():
        raise ValueError("its run_id is blank")
    waiting = content["waiting"]
    if len({each["id"] for each in waiting}) != len(waiting):
        raise ValueError("two waiting messages have one id")
    for body in (each["body"] for each in waiting if "media" in each["body"]):
        named = {part[1] for part in body["content"] if not isinstance(part, str)}
        if not named <= {each["digest"] for each in body["media"] if media_of(each)}:
            raise ValueError("a waiting message lacks one of its files")
    if len(waiting) > inbox.MAX_WAITING or any(
        letters.counted_size(each["body"]) > inbox.MAX_BYTES for each in waiting
    ):
        raise ValueError("its waiting messages are past an inbox's limits")
