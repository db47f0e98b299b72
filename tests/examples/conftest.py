import os

import pytest

# The frameworks read these as they are imported. Nothing here may call home.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)


@pytest.fixture
def anyio_backend():
    return "asyncio"  # LangGraph and uvicorn run on nothing else
