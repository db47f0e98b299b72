"""A condition without a lock: sleepers wake at the next ring, and look again."""

import anyio


class Bell:
    __slots__ = ("sleepers",)

    def __init__(self) -> None:
        self.sleepers: anyio.Event | None = None

    def ring(self) -> None:
        if self.sleepers is not None:
            self.sleepers.set()
            self.sleepers = None

    async def wait(self) -> None:
        if self.sleepers is None:
            self.sleepers = anyio.Event()
        await self.sleepers.wait()
