from tests.api.surface import PINNED, surface


def test_what_was_released_is_still_there():
    assert sorted(set(PINNED.read_text().splitlines()) - set(surface())) == []


def test_nothing_became_public_by_accident():
    """A new name is kept for good. If that is meant, run `python -m tests.api.surface`."""
    assert sorted(set(surface()) - set(PINNED.read_text().splitlines())) == []
