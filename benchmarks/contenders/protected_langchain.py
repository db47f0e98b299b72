from functools import partial

from langchain.agents import create_agent

from benchmarks.contenders import langchain
from benchmarks.contenders.protected import Protected
from safepoint.adapters.langchain import SafepointMiddleware, protect


def Contender(script, store=None):
    bare = langchain.Contender(script)
    if not store:
        return bare
    bare.model.disable_streaming = True
    agent = create_agent(bare.model, [bare.look], middleware=[SafepointMiddleware()])
    return Protected(bare, store, partial(protect, agent))
