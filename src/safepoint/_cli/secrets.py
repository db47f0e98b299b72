"""Keeps API keys and passwords off the terminal and out of the journal."""

import json
import os
import re
from dataclasses import replace
from typing import Any

from safepoint._journal import codec
from safepoint.stores._protocol import Claim, Letter, Store, Write, Written

HIDDEN = "***"
_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_KEPT = 3  # characters of a key that stay, so that a stream need not hold back every "s"

_NAME = r"[\w-]*(?:key|token|secret|password|passwd|pwd|authorization|credentials?)"
_VALUE = r"""(?:"[^"]*"|'[^']*'|(?:Bearer |Basic )?[^\s"'&]+)"""
_NAMED = re.compile(rf"""((?:--{_NAME}\s+|\b{_NAME}(?:=|"?: *))){_VALUE}""", re.IGNORECASE)
_LOGIN = re.compile(r"(\w+)://([^\s/:]*)(:(?!\d+/)[^\s]*)?@")
_WEB_QUERY = re.compile(r"""(https?://[^\s?]*\?)([^\s"']*)""", re.IGNORECASE)
_PARAMETER = re.compile(r"(?<![^&])(?!api-version=)([^&=]*=)?[^&]+")


def without_passwords(text: str) -> str:
    """A URL or a command line, less what may be a password or a token."""

    def login(match: re.Match[str]) -> str:
        if match[1].startswith("postgres"):  # libpq then looks in PGPASSWORD and ~/.pgpass
            return f"{match[1]}://{match[2]}@"
        return f"{match[1]}://{HIDDEN}@"

    if re.match(r"\s*\w+://", text):  # all of it is one URL, spaces too
        text = re.sub(r"\s", "%20", text.strip())
    text = _LOGIN.sub(login, text)
    text = _WEB_QUERY.sub(lambda url: url[1] + _PARAMETER.sub(rf"\1{HIDDEN}", url[2]), text)
    return _NAMED.sub(rf"\1{HIDDEN}", text)


class Keys:
    """The API keys that this process knows of."""

    def __init__(self) -> None:
        self.known: list[str] = []
        for variable in _KEY_VARIABLES:
            self.add(os.environ.get(variable))

    def add(self, key: object) -> None:
        key = key.strip() if isinstance(key, str) else ""
        # A local server's placeholder, such as "anything", is also an ordinary word.
        shortest = 6 if key.startswith("sk-") else 8 if any(map(str.isdigit, key)) else 12
        if len(key) >= shortest:
            self.known = sorted({*self.known, key}, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for key in self.known:
            text = text.replace(key, key[:_KEPT] + HIDDEN)
        return text

    def hide_in(self, value: Any) -> Any:
        """The same for every string of a JSON value."""
        if isinstance(value, dict):
            return {self.hide(name): self.hide_in(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide_in(item) for item in value]
        return self.hide(value) if isinstance(value, str) else value


class StreamFilter:
    """Hides keys in text that comes in pieces, by holding back what may become one."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._tail = ""
        self.length = 0  # of all that was fed

    def feed(self, piece: str) -> str:
        self.length += len(piece)
        shown = min(len(self._tail), _KEPT)
        text = self._keys.hide(self._tail + piece)
        begun = (
            size
            for key in self._keys.known
            for size in range(1, min(len(key), len(text) + 1))
            if text[-size] == key[0] and text.endswith(key[:size])
        )
        self._tail = text[len(text) - max(begun, default=0) :]
        return text[shown : len(text) - len(self._tail[_KEPT:])]

    def rest(self) -> str:
        rest, self._tail = self._tail[_KEPT:], ""
        return rest


class KeylessStore:
    """A store that saves no key, even one that a server echoes or a tool returns."""

    def __init__(self, store: Store, keys: Keys) -> None:
        self._store = store
        self._keys = keys
        self._encoded = [json.dumps(key)[1:-1].encode() for key in keys.known]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def append(self, claim: Claim, write: Write) -> Written:
        return await self._store.append(claim, replace(write, entry=self._clean(write.entry)))

    async def post(self, run_id: str, letter: Letter) -> bool:
        return await self._store.post(run_id, replace(letter, body=self._clean(letter.body)))

    def _clean(self, document: bytes) -> bytes:
        if not any(key in document for key in self._encoded):
            return document
        return codec.encode(self._keys.hide_in(codec.decode(document, "a write")))
