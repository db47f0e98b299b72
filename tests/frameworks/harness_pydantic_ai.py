from functools import cache

import httpx2
from pydantic_ai import Agent, PromptedOutput

from safepoint.adapters.pydantic_ai import protect
from tests.support.provider_server import KEY

PROTOCOLS = ("chat", "responses", "messages")
DISTRIBUTION = "pydantic-ai-slim"
PLUGIN = "safepoint.adapters.pydantic_ai"

_certificates = cache(httpx2.create_ssl_context)  # which take longer to load than a test to run


def http_client():
    return httpx2.AsyncClient(verify=_certificates(), trust_env=False, timeout=120)


def model(url, protocol="chat", name="scripted"):
    options = {"api_key": KEY, "max_retries": 0, "http_client": http_client()}
    if protocol == "messages":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = AsyncAnthropic(base_url=url, **options)
        return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=f"{url}/v1", **options))
    return (OpenAIChatModel if protocol == "chat" else OpenAIResponsesModel)(
        name, provider=provider
    )


def protected(url, functions, *, protocol="chat", output=None, **options):
    output_type = PromptedOutput(output) if output else str
    return protect(Agent(model(url, protocol), tools=functions, output_type=output_type), **options)
