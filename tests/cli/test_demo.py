"""`safepoint demo`."""

import signal

import pytest

from safepoint._cli.demo.shop import Shop

EXTRAS = [
    "aiohttp",
    "anthropic",
    "genai_prices",
    "hypothesis",
    "mcp",
    "openai",
    "opentelemetry",
    "psycopg",
    "trio",
]


def test_the_demo_needs_no_extra_and_leaves_nothing(cli, tmp_path, tmp_path_factory):
    absent = tmp_path_factory.mktemp("absent")
    for name in [*EXTRAS, "pytest"]:
        (absent / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    done = cli("demo", env={"TMPDIR": str(tmp_path), "PYTHONPATH": str(absent)})
    assert (done.code, done.err) == (0, "")
    assert "The model is scripted" in done.out
    assert done.out.count("✓ Counted in the files") == 3
    assert done.out.count("money sent") == 2  # once from the process that was killed
    assert not list(tmp_path.iterdir())


def test_a_doubled_effect_fails_the_demo(inline, monkeypatch):
    record = Shop._record

    def twice(shop, effect, line):
        for _ in range(2 if (shop.scene, effect) == ("safe-point", "charges") else 1):
            record(shop, effect, line)

    monkeypatch.setattr(Shop, "_record", twice)
    done = inline("demo", "--json")
    assert (done.code, done.json["ok"]) == (1, False)
    assert [(scene["ok"], scene["effects"]) for scene in done.json["scenes"]] == [
        (False, {"charges": 2, "receipts": 1}),
        (True, {"attempts": 2, "bookings": 1}),
        (True, {"charges": 1, "receipts": 1}),
    ]


@pytest.mark.slow
def test_a_stopped_demo_leaves_nothing(cli, tmp_path):
    process = cli.start("demo", env={"TMPDIR": str(tmp_path)})
    process.expect("3. kill -9")
    process.signal(signal.SIGTERM)
    assert process.finish().code == 130
    assert not list(tmp_path.iterdir())
