"""A ledger as bytes, without the messages and the spending that only a host may ask for.

This is no stored format. The bytes name the code that made them, and other code throws them away.
"""

import hashlib
import io
import pickle
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from safepoint._engine.ledger import Ledger
from safepoint._journal.transcript import MessageTypes, Transcript

_FOLDING_PACKAGES = ("", "._engine", "._journal", ".machines")
_DATA_MODULES = ("safepoint._engine.state", "safepoint._messages")
_DATA_PACKAGES = ("safepoint._journal.", "safepoint.machines.")


def encode(ledger: Ledger, length: int, size: int, last: bytes) -> bytes:
    """The ledger of `length` entries, of `size` bytes in all, which end with `last`."""
    fields = (length, size, last, ledger.state, ledger.transcript.without_past())
    body = _code_digest() + pickle.dumps(fields, protocol=5)
    return zlib.crc32(body).to_bytes(4) + body


def decode(
    saved: bytes,
    entries: Sequence[bytes],
    types: MessageTypes,
    fold: Callable[[Sequence[bytes]], Ledger],
) -> tuple[Ledger, int, int] | None:
    """The ledger, and the number and size of its entries. None if it cannot be trusted."""
    body = saved[4:]
    if zlib.crc32(body).to_bytes(4) != saved[:4] or not body.startswith(_code_digest()):
        return None
    try:
        stream = io.BytesIO(body.removeprefix(_code_digest()))
        length, size, last, state, transcript = _DataOnly(stream).load()
        past = entries[:length]
        if (len(past), sum(map(len, past)), past[-1]) != (length, size, last):
            return None
        whole = cache(lambda: fold(past).transcript)
        return Ledger(state, Transcript.with_past(transcript, whole, types)), length, size
    except Exception:  # the journal is still there
        return None


class _DataOnly(pickle.Unpickler):
    """Makes only the classes of a ledger, so that whoever can write to a store can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module in _DATA_MODULES or module.startswith(_DATA_PACKAGES)) and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a ledger")


@cache
def _code_digest() -> bytes:
    digest = hashlib.sha256()
    for package in _FOLDING_PACKAGES:
        for file in sorted(files(f"safepoint{package}").iterdir(), key=lambda file: file.name):
            if file.name.endswith((".py", ".pyc")):
                digest.update(file.read_bytes())
    return digest.digest()
