"""What every contender's model says, and what its tool does. Needs the standard library alone."""

import asyncio

PROMPT = "Look them all up."
CHUNK = " word"
RESULT_CHARACTERS = 200
_DIGITS = 6


class WorkNotDone(Exception):
    """A contender did less than the script asks, or something else."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WorkNotDone(f"{what}: expected {wanted!r:.80}, found {found!r:.80}")


class Script:
    """The model calls `look` in each of `rounds` rounds, and then says `chunks` chunks.

    With `yields` it lets the event loop turn before each chunk. With `blocks` the tool waits for
    ever. The next call is derived from the last result, so a runtime cannot skip delivering one.
    """

    def __init__(
        self, *, rounds: int = 0, chunks: int = 1, yields: bool = False, blocks: bool = False
    ) -> None:
        self.rounds, self.chunks, self.yields, self.blocks = rounds, chunks, yields, blocks
        self.answer = CHUNK * chunks
        self.client = None  # OpenAI's, if a server plays the model
        self.turn = 0  # of a conversation with several prompts
        self.seen = 0  # how many messages the model was last sent, if it counts them
        self.looks = 0
        self.waiting = 0
        self._changed: asyncio.Future | None = None
        self._wanted = 0

    def next_call(self, last_text: str) -> int | None:
        """The argument for `look`, given the last text. None when it is time to answer."""
        number = 0 if last_text == PROMPT else int(last_text[:_DIGITS]) + 1
        return number if number < self.rounds else None

    def call_id(self, number: int) -> str:
        return f"call_{self.turn * self.rounds + number}"

    async def look(self, number: int) -> str:
        self.looks += 1
        if self.blocks:
            self._count(+1)
            try:
                await asyncio.get_running_loop().create_future()
            finally:
                self._count(-1)
        return f"{number:0{_DIGITS}}".ljust(RESULT_CHARACTERS, "x")

    async def until_waiting(self, count: int) -> None:
        """Return once exactly this many calls wait inside the tool."""
        if self.waiting != count:
            self._wanted, self._changed = count, asyncio.get_running_loop().create_future()
            await self._changed

    def check(self, text: str, messages: int, *, runs: int = 1) -> None:
        expect("the answer", text, self.answer)
        expect("messages in the history", messages, 2 * self.rounds + 2)
        expect("calls of the tool", self.looks, self.rounds * runs)

    def _count(self, change: int) -> None:
        self.waiting += change
        if self._changed is not None and self.waiting == self._wanted:
            self._changed.set_result(None)
            self._changed = None
