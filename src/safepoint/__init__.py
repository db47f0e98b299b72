"""Stop, steer and resume LLM agents without losing or repeating work."""
