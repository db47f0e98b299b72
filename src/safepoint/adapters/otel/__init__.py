"""OpenTelemetry spans for runs, model calls and tools, by the conventions for generative AI."""

from collections.abc import Callable
from functools import partial

from safepoint._driver import observing
from safepoint._errors import needs_extra

with needs_extra("otel"):
    from opentelemetry import trace

from safepoint.adapters.otel._spans import observe

__all__ = ["instrument"]


def instrument(
    *, tracer_provider: trace.TracerProvider | None = None, content: bool = False
) -> Callable[[], None]:
    """Trace each activation that begins in this process from now on. Returns what stops that.

    A further call takes the place of this one.

    Args:
        tracer_provider: By default the global one.
        content: Also record instructions, messages, arguments and results.
    """
    if not isinstance(content, bool):
        raise TypeError(f"content must be True or False, not {content!r}")
    tracer = trace.get_tracer("safepoint", tracer_provider=tracer_provider)
    observing.make_observer = ours = partial(observe, tracer, content)

    def stop() -> None:
        if observing.make_observer is ours:
            observing.make_observer = None

    return stop
