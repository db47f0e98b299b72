"""Has a scripted model call one tool."""

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import results


async def told(tool, /, **arguments):
    """The result that the model reads."""
    tool = tool if isinstance(tool, sp.Tool) else sp.tool(tool, name="t")
    agent = sp.Agent(ScriptedModel([call(tool.name, **arguments), "Done."]), tools=[tool])
    return results((await agent.run("Go.")).messages)[0]
