"""The two functions of the model adapters that the MCP adapter uses as well."""

from safepoint.adapters._providers.history import portable_name
from safepoint.adapters._providers.jsontext import encode

__all__ = ["encode", "portable_name"]
