"""Every decision about a run."""
