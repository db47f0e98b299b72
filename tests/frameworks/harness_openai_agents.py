import agents
import httpx2
from openai import AsyncOpenAI

from safepoint.adapters.openai_agents import protect
from tests.support.provider_server import KEY

PROTOCOLS = ("chat", "responses")
DISTRIBUTION = "openai-agents"
PLUGIN = "safepoint.adapters.openai_agents"

agents.set_tracing_disabled(True)
# It keeps no connection, so it serves each test's event loop.
HTTP = httpx2.AsyncClient(trust_env=False, limits=httpx2.Limits(max_keepalive_connections=0))


def client_for(url):
    return AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0, http_client=HTTP)


def model_for(url, protocol="responses", name="scripted"):
    kind = agents.OpenAIChatCompletionsModel if protocol == "chat" else agents.OpenAIResponsesModel
    return kind(name, client_for(url))


@agents.function_tool
def idle() -> str:
    """The SDK sends an empty list for no tools, and the scripted server refuses that."""
    raise AssertionError


def protected(url, functions, *, protocol="chat", output=None, **options):
    tools = [agents.function_tool(each, strict_mode=False) for each in functions] or [idle]
    agent = agents.Agent("clerk", model=model_for(url, protocol), tools=tools, output_type=output)
    return protect(agent, **options)
