"""One HTTP server on loopback for all cases. A URL names the run and the activation."""

import contextlib
from collections.abc import AsyncIterator, Iterator

from aiohttp import web

from safepoint._conformance.backend import Backend, error_response


class Server:
    url: str

    def __init__(self) -> None:
        self._backends: dict[str, Backend] = {}

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_route("*", "/{run}/{activation}/{path:.*}", self._handle)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
        finally:
            await runner.cleanup()

    @contextlib.contextmanager
    def serving(self, run: str, backend: Backend) -> Iterator[None]:
        self._backends[run] = backend
        try:
            yield
        finally:
            del self._backends[run]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        backend = self._backends.get(request.match_info["run"])
        if backend is None:
            return error_response(400, "this case is over; use the latest activation's URLs")
        path = request.match_info["path"]
        return await backend.handle(request, request.match_info["activation"], path)
