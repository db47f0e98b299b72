"""Small runtimes, sound and subtly wrong, each of which must get its right verdict.

They use the standard library alone and share no code with safepoint, so the harness is tested
apart from the runtime that it judges. `python -m zoo NAME` is the driver of one.
"""

from . import careful, sound, wrong


def _members(module):
    return {
        name: member
        for name, member in vars(module).items()
        if isinstance(member, type) and member.__module__ == module.__name__
    }


SOUND = {"Careful": careful.Careful} | _members(sound)
WRONG = _members(wrong)
