"""Which errors of an MCP server show that a call has not run. It needs no MCP package."""

_REJECTIONS = (-32601, -32602)  # no such method, and invalid parameters
# The Python SDK's server says this for any ValidationError in a tool, even after it has acted.
_VAGUE_REJECTION = "Invalid request parameters"


def is_rejection(error: object) -> bool:
    """Whether it says that there is no such tool, or that the arguments are wrong."""
    said = getattr(error, "error", None)
    is_vague = getattr(said, "message", None) == _VAGUE_REJECTION
    return getattr(said, "code", None) in _REJECTIONS and not is_vague
