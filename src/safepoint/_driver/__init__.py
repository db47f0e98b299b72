"""Performs a run's model calls, tool calls and writes, on anyio."""
