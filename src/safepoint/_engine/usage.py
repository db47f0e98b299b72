"""What a model call has used: as reported, and filled up with an estimate where it must be (H6)."""

from safepoint._engine.inputs import Replied
from safepoint._journal.models import counts_of
from safepoint._journal.view import tokens_in


def of(reply: Replied, written: int) -> tuple[list[int], bool]:
    """The counts, and whether they are an estimate. `written` is in characters."""
    if reply.usage is not None:
        counts = counts_of(reply.usage)
        if not reply.whole and reply.error is None:  # it may be an early count
            counts[1] = max(counts[1], tokens_in(written))
        return counts, reply.usage.estimated or not reply.whole
    if reply.error is not None and not reply.parts:
        return [0] * 5, False  # the provider refused the request
    return [tokens_in(reply.sent), tokens_in(written), 0, 0, 0], True
