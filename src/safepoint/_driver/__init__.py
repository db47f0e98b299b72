"""Performs the engine's commands on anyio, and tells it what came of them. It decides nothing."""
