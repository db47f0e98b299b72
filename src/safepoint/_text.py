"""Makes untrusted text safe to show."""

import re

# C0 and C1 controls but tab and newline, bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """The text with each character that a terminal would obey or choke on as an escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
