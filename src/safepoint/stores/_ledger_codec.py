"""A ledger as bytes, without the messages and the spending that only a host may ask for.

This is no stored format. The bytes name the code that made them, and other code throws them away.
"""

import hashlib
import io
import pickle
import zlib
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from safepoint._engine.ledger import Ledger
from safepoint._journal.transcript import MessageTypes, Transcript

_FOLDING_PACKAGES = ("", "_engine", "_journal", "machines")
_DATA_MODULES = ("safepoint._engine.state", "safepoint._messages")
_DATA_PACKAGES = ("safepoint._journal.", "safepoint.machines.")


def encode(ledger: Ledger, length: int, size: int, last: bytes) -> bytes:
    """The ledger of `length` entries, of `size` bytes in all, which end with `last`."""
    fields = (length, size, last, ledger.state, ledger.transcript.without_past())
    _Pickler(stream := io.BytesIO(), protocol=5).dump(fields)
    body = code_digest() + stream.getvalue()
    return zlib.crc32(body).to_bytes(4) + body


def decode(
    saved: bytes,
    entries: Sequence[bytes],
    types: MessageTypes,
    fold: Callable[[Sequence[bytes]], Ledger],
) -> tuple[Ledger, int, int] | None:
    """The ledger, and the number and size of its entries. None if it cannot be trusted."""
    body = saved[4:]
    if zlib.crc32(body).to_bytes(4) != saved[:4] or not body.startswith(code_digest()):
        return None
    try:
        stream = io.BytesIO(body.removeprefix(code_digest()))
        length, size, last, state, transcript = _DataOnly(stream).load()
        past = entries[:length]
        if (len(past), sum(map(len, past)), past[-1]) != (length, size, last):
            return None
        whole = cache(lambda: fold(past).transcript)
        return Ledger(state, Transcript.with_past(transcript, whole, types)), length, size
    except Exception:  # the journal is still there
        return None


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Enum) and _is_data(type(value).__module__):
            return type(value), (value.value,)  # some versions of Python would use `getattr`
        if isinstance(value, str):  # a user's subclass, which the journal has as plain text
            return str, (str.__str__(value),)
        return NotImplemented


def _is_data(module: str) -> bool:
    return module in _DATA_MODULES or module.startswith(_DATA_PACKAGES)


class _DataOnly(pickle.Unpickler):
    """Makes only the classes of a ledger, so that whoever can write to a store can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "str"):
            return str
        if _is_data(module) and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a ledger")


@cache
def code_digest() -> bytes:
    """A store asks as it is made, since an upgrade may later replace the files beneath it."""
    digest = hashlib.sha256()
    for package in _FOLDING_PACKAGES:
        for file in sorted(Path(__file__).parents[1].joinpath(package).glob("*.py*")):
            digest.update(file.read_bytes())
    return digest.digest()
