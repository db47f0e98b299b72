"""What must hold of the engine, by what really happened and what the store holds."""

from safepoint._verify.engine.claims import (
    answers,
    calls,
    contents,
    ends,
    messages,
    outside,
    policies,
    retries,
    serving,
    sessions,
    steps,
    tree,
    turns,
    views,
    writes,
)
from safepoint._verify.engine.claims.declaring import GOALS, SAFETY
from safepoint._verify.engine.claims.ends import resumes_complete_the_run

__all__ = [
    "GOALS",
    "SAFETY",
    "answers",
    "calls",
    "contents",
    "ends",
    "messages",
    "outside",
    "policies",
    "resumes_complete_the_run",
    "retries",
    "serving",
    "sessions",
    "steps",
    "tree",
    "turns",
    "views",
    "writes",
]
