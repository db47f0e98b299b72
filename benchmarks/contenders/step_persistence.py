"""pydantic-ai with its makers' `StepPersistence`, set to save a call before its tool runs."""

from pydantic_ai_harness.step_persistence import SqliteStepStore, StepPersistence

from benchmarks.contenders import pydantic_ai


def Contender(script, store=None):
    if not store:
        return pydantic_ai.Contender(script)
    steps = StepPersistence(store=SqliteStepStore(database=store), capture_frontier=True)
    return pydantic_ai.Contender(script, capabilities=[steps])
