"""How a database stores text, and the checks on what it gives back: checksums and the format."""

import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import itemgetter

from safepoint._errors import DamagedData
from safepoint.stores._serving import Labels

FORMAT = 1


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def unhex(digits: str) -> str:
    return decode(bytes.fromhex(digits))


def labels_from(pairs: Iterable[Sequence[str]]) -> Labels:
    return {unhex(name): unhex(value) for name, value in sorted(map(tuple, pairs))}


def verified(checksum: int, body: bytes, what: str) -> bytes:
    if not isinstance(body, bytes) or zlib.crc32(body) != checksum:
        raise _wrong_checksum(what)
    return body


def _wrong_checksum(what: str) -> DamagedData:
    return DamagedData(f"{what} is damaged (its checksum is wrong): restore from a backup")


def verified_entries(run_id: str, found: Sequence[tuple[int, bytes]], count: int) -> list[bytes]:
    what = f"the journal of run {run_id!r}"
    if len(found) != count:
        raise DamagedData(f"{what} is damaged (entries are missing): restore from a backup")
    bodies = list(map(itemgetter(1), found))
    with suppress(TypeError):  # a damaged body may be of any type
        if list(map(zlib.crc32, bodies)) == list(map(itemgetter(0), found)):
            return bodies
    raise _wrong_checksum(what)


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise DamagedData(
            f"{where} has format {found}, which is newer than this safepoint's "
            f"format {FORMAT}: upgrade safepoint"
        )
    if found < 1:
        raise DamagedData(f"{where} is damaged (it names no format): restore from a backup")
