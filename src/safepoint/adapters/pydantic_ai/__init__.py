"""Protects an agent of pydantic-ai, and lends its models to `sp.Agent`."""

from safepoint._errors import needs_extra
from safepoint.adapters._frameworks import check_version

check_version("pydantic-ai-slim", "2.82", "3")

with needs_extra("pydantic-ai"):
    from safepoint.adapters.pydantic_ai._model import PydanticAIModel
    from safepoint.adapters.pydantic_ai._protect import protect

__all__ = ["PydanticAIModel", "protect"]
