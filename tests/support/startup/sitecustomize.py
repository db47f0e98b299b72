"""Runs first in each Python process that a test starts. tests/conftest.py puts it on the path.

Such a process spends most of its time on imports, and by default a tenth of that goes to garbage
collections that find nothing.
"""

import gc

gc.set_threshold(100_000)
