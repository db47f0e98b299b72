"""What the plug-ins share, which needs no framework."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import safepoint as sp
from safepoint.adapters import _frameworks
from safepoint.adapters._frameworks import check_version, delta, fold


def messages(*numbers):
    return [{"n": each} for each in numbers]


@given(st.lists(st.lists(st.integers(0, 5), max_size=8), min_size=1, max_size=4))
def test_deltas_fold_to_the_last_history(turns):
    histories = [[], *(messages(*each) for each in turns)]
    assert fold(delta(old, new) for old, new in pairwise(histories)) == histories[-1]


def test_a_delta_holds_only_what_is_new():
    old = messages(*range(100))
    assert delta(old, old + messages(100)) == [[0, 100], {"n": 100}]
    shortened = messages(0, "summary", *range(60, 101))
    assert delta(old, shortened) == [[0, 1], {"n": "summary"}, [60, 100], {"n": 100}]


@pytest.mark.parametrize(
    ("found", "is_taken"),
    [("2.9.9", False), ("2.82", True), ("2.100.1.dev3", True), ("3.0.0rc1", False)],
)
def test_only_a_supported_version_is_taken(monkeypatch, found, is_taken):
    monkeypatch.setattr(_frameworks.metadata, "version", lambda name: found)
    if is_taken:
        assert check_version("frame", "2.82.0", "3") is None
    else:
        with pytest.raises(sp.Refused, match=f'frame {found}. Run: pip install "frame>=2.82.0,<3"'):
            check_version("frame", "2.82.0", "3")
