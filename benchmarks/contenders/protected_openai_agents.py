from functools import partial

from benchmarks.contenders import openai_agents
from benchmarks.contenders.protected import Protected
from safepoint.adapters.openai_agents import protect


def Contender(script, store=None):
    bare = openai_agents.Contender(script)
    options = {"stream": False, "run_config": bare.options["run_config"]}
    return Protected(bare, store, partial(protect, bare.agent, **options)) if store else bare
