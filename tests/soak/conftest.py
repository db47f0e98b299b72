from collections import Counter

import pytest

from tests.support.postgres import pgbouncer, postgres, postgres_url  # noqa: F401


@pytest.fixture
def counts(request):
    """What the test did. It is printed, and shown by pytest's -s or -rP."""
    counted = Counter()
    yield counted
    figures = ", ".join(f"{count:,} {what}" for what, count in counted.items() if count)
    print(f"\n{request.node.name}: {figures}")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    url = request.getfixturevalue("postgres_url")
    if request.param == "pgbouncer":
        return request.getfixturevalue("pgbouncer")(size=4).url(url)
    return url
