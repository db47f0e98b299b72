"""How the printed resume command leaves out passwords, and is quoted."""

import subprocess

import pytest

from safepoint._cli.passwords import without_passwords
from safepoint._cli.resume_command import resume_command


@pytest.mark.parametrize(
    ("given_text", "shown"),
    [
        ("http://127.0.0.1:8080/v1", "http://127.0.0.1:8080/v1"),
        ("https://me:p@ss@host:1/v1", "https://***@host:1/v1"),
        ("https://me:two words@host/v1", "https://***@host/v1"),
        ("https://token@host/v1", "https://***@host/v1"),
        ("https://h/v1?k=abc&api-version=2&bare", "https://h/v1?k=***&api-version=2&***"),
        ("https://h:8080/@scope/mcp", "https://h:8080/@scope/mcp"),
        (
            "postgresql://me:p%40ss@db:5432/x?sslmode=require",
            "postgresql://me@db:5432/x?sslmode=require",
        ),
        ("postgresql://db/x?password=abc&port=1", "postgresql://db/x?password=***&port=1"),
        ("npx @scope/server --api-key abc --root .", "npx @scope/server --api-key *** --root ."),
        ("env GITHUB_TOKEN='a b' server", "env GITHUB_TOKEN=*** server"),
        ("proxy -H 'Authorization: Bearer abc'", "proxy -H 'Authorization: ***'"),
        ("max_tokens=64", "max_tokens=64"),
    ],
)
def test_passwords_are_left_out(given_text, shown):
    assert without_passwords(given_text) == shown


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_shell_reads_the_resume_command_back(encoding):
    words = ["it's", "a  b", "$HOME `id` \\", "é\n\x1b[2J'", "", "*"]
    command = resume_command("-r 1", words, encoding)
    assert command.encode(encoding).decode(encoding).isprintable()
    script = f"safepoint() {{ printf '%s\\0' \"$@\"; }}; {command}"
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert printed.decode().split("\0")[:-1] == ["resume", *words, "--", "-r 1"]
