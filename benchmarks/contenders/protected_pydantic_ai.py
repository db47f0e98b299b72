from functools import partial

from benchmarks.contenders import pydantic_ai
from benchmarks.contenders.protected import Protected
from safepoint.adapters.pydantic_ai import protect


def Contender(script, store=None):
    bare = pydantic_ai.Contender(script)
    return Protected(bare, store, partial(protect, bare.agent, stream=False)) if store else bare
