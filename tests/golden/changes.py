"""How the rules that were added since the first release change its journals."""

import re

REWORDED = {
    "H11": [
        (r"\nThese calls of the sub-agent (took|may have taken) effect: .*", ""),
        (r'\\nThese calls of the sub-agent .*?\)\.(?="\})', ""),  # inside a wait's JSON
        (
            r"^The sub-agent was closed before it finished\.",
            "Not run: the run was stopped before this call started, so it had no effect.",
        ),
    ],
    "H12": [
        (
            r"^Not finished: this call had begun, .*; the run was stopped\. .*",
            "Not run: the run was stopped before this call started, so it had no effect.",
        ),
    ],
}
"""By rule, a pattern of a new text and what stood in its place. All else is still compared."""

AMENDED = {
    # A cut reply's usage is estimated from a history that now holds a longer text.
    "H11": [
        "questions cancel-recursive@2733 prompt",
        "budgets cancel-recursive@4210",
        "budgets pause-timeout@5037",
        "budgets cancel-task@4487",
        "budgets cancel-from-outside@5271",
        "budgets steer-interrupt@4487",
        "budgets steer-interrupt@5037",
    ],
    "H13": ["background model-error@820"],
    # No rule says which of two siblings that resume together polls the hooks first.
    "none": ["budgets cancel@671", "budgets cancel@1567"],
}
"""By rule, the cases that differ in more than words. amended.json holds their new journals."""

CHANGED = {case for cases in AMENDED.values() for case in cases}


def in_the_old_words(text):
    for rewordings in REWORDED.values():
        for pattern, old in rewordings:
            text = re.sub(pattern, old, text)
    return text
