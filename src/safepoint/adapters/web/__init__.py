"""An ASGI app that serves a host's runs to chat clients: AG-UI's and the Vercel AI SDK's."""

from collections.abc import Awaitable, Callable, Mapping

from safepoint._api.host import Host
from safepoint._checks import check_count, check_span
from safepoint._errors import needs_extra

with needs_extra("web"):
    from starlette.applications import Starlette
    from starlette.requests import Request

    from safepoint.adapters.web._errors import HANDLERS
    from safepoint.adapters.web._routes import Endpoints

__all__ = ["chat_app"]


def chat_app(
    host: Host,
    *,
    authorize: Callable[[Request, str], bool | Awaitable[bool]],
    labels: Callable[[Request], Mapping[str, str] | Awaitable[Mapping[str, str]]] | None = None,
    max_body: int = 10 * 2**20,
    keep_alive: float = 15,
) -> Starlette:
    """Routes to send, stop, steer, answer and re-attach. Mount it under any prefix.

    A chat's id is its run's id. A dropped connection never stops a run.

    Args:
        host: From `agent.serve()`.
        authorize: Is given each request and its run's id, before the run is looked at. Only
            `True` admits.
        labels: Gives the labels of a run that the request creates, such as its user.
        max_body: The most bytes in a request's body.
        keep_alive: The seconds between the comments that keep a stream's connection open.
    """
    if not isinstance(host, Host):
        raise TypeError(
            f"host must come from `async with agent.serve() as host`, not be {type(host).__name__}"
        )
    if not callable(authorize):
        raise TypeError("authorize must be a function of the request and the run's id")
    if labels is not None and not callable(labels):
        raise TypeError("labels must be a function of the request")
    max_body, keep_alive = check_count("max_body", max_body), check_span("keep_alive", keep_alive)
    endpoints = Endpoints(host, authorize, labels, max_body, keep_alive)
    return Starlette(routes=endpoints.routes(), exception_handlers=HANDLERS)
