"""LangChain's `create_agent`, for test_all.py."""

import os
import ssl
from functools import cache

import httpx2
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy

from safepoint.adapters.langchain import SafepointMiddleware, protect
from tests.support.provider_server import KEY

PROTOCOLS = ("chat", "responses", "messages")
DISTRIBUTION = "langchain"
PLUGIN = "safepoint.adapters.langchain"

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
unused_client = cache(lambda: httpx2.Client(trust_env=False))


def chat_model(url, protocol="chat", **options):
    # A default client would outlive the test's event loop. No certificate is loaded for this one.
    http = httpx2.AsyncClient(trust_env=False, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    options |= {"api_key": KEY, "max_retries": 0, "http_async_client": http}
    if protocol == "messages":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model="scripted", base_url=url, **{"max_tokens": 1000, **options})

    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model="scripted",
        base_url=f"{url}/v1",
        use_responses_api=protocol == "responses",
        stream_usage=True,
        http_client=unused_client(),
        **options,
    )


def protected(url, functions, *, protocol="chat", output=None, **options):
    def unused() -> None:
        """With a response format, LangChain sends its list of tools even if that is empty."""

    agent = create_agent(
        chat_model(url, protocol),
        [*functions, unused] if output else functions,
        middleware=[SafepointMiddleware()],
        response_format=output and ProviderStrategy(output),
    )
    return protect(agent, output_type=output, **options)
