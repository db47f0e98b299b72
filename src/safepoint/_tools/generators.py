"""Runs a tool that is a generator: its pieces are reported, and joined as its result."""

import codecs
import io
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any

import anyio.lowlevel

from safepoint._errors import OutcomeUnknown
from safepoint._messages import Media
from safepoint._tools.context import ToolContext
from safepoint._tools.results import MAX_RESULT, TOO_LONG, as_text
from safepoint._tools.threads import stop_if_interrupted

_PIECES_BETWEEN_YIELDS = 2048  # a generator that is always ready would never let a canceller run

Joined = str | list[str | Media]


async def collect(pieces: AsyncGenerator[Any, Any], ctx: ToolContext) -> Joined:
    output, count = _Output(ctx), 0
    async with aclosing(pieces):
        async for piece in pieces:
            output.add(piece)
            count += 1
            if ctx.interrupted or not count % _PIECES_BETWEEN_YIELDS:
                await anyio.lowlevel.checkpoint()
            stop_if_interrupted(ctx)  # the generator may hold a shield across its yield
    return output.joined()


def collect_sync(pieces: Generator[Any, Any, Any], ctx: ToolContext) -> Joined:
    output = _Output(ctx)
    with closing(pieces):
        for piece in pieces:
            stop_if_interrupted(ctx)
            output.add(piece)
    return output.joined()


class _Output:
    def __init__(self, ctx: ToolContext) -> None:
        self._ctx = ctx
        self._text = io.StringIO()
        self._media: list[Media] = []
        # A chunk of bytes may end inside a character.
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def add(self, piece: Any) -> None:
        if isinstance(piece, Media):
            self._media.append(piece)
            return
        if isinstance(piece, bytes | bytearray):
            piece = self._decoder.decode(piece)
        text = piece if type(piece) is str else as_text(piece)
        if self._text.tell() + len(text) > MAX_RESULT:
            raise OutcomeUnknown(f"It was stopped half way, because its output {TOO_LONG}.")
        self._text.write(text)
        self._ctx.report(text)

    def joined(self) -> Joined:
        text = self._text.getvalue() + self._decoder.decode(b"", final=True)
        return [*filter(None, [text]), *self._media] if self._media else text
