"""The most that one reply, one call and the host's JSON may hold (K9).

They lie far above what providers send. Their purpose is that a model or a tool which has gone
wrong is refused at once, and does not take the process's memory or make its run unreadable.
"""

ARGUMENT_DEPTH = 100
ARGUMENT_CHARACTERS = 16 * 2**20
CALLS_IN_A_REPLY = 50_000
REPLY_CHARACTERS = 32 * 2**20
REPLY_ITEMS = 4_000_000  # an endless stream of empty chunks has no length in characters

DATA_DEPTH = 64
DATA_VALUES = 2_000_000
DATA_CHARACTERS = 64 * 2**20
DATA_INTEGER_BITS = 10_000  # Python refuses to parse a much longer integer

MEDIA_IN_A_MESSAGE = 32 * 2**20  # bytes, of all its files together
SIGNAL_BYTES = 256 * 2**10  # of its value as JSON, which then fits a letter however it is escaped
NAME_CHARACTERS = 1_000  # of a step's name, and a signal's name and id
LABELS = 32  # given at once
