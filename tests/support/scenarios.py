"""The simulator's scenarios that take longest to sweep, and so are sampled more thinly."""

LONG = ("turns", "timeouts", "policies", "waits", "summarized", "forgetful")
