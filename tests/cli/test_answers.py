"""Denials with a reason, and edits."""

import pytest

from tests.cli.harness import patient


def question_ids(inline):
    return [question["id"] for question in inline("show", "r", "--json").json["questions"]]


def test_a_denial_has_a_reason_and_an_edit_is_validated(inline, cli):
    asked = inline("run", "Pay.", *patient("payer"), "--run-id", "r")
    first, second = question_ids(inline)
    assert f"--deny {first}=REASON" in asked.err and f"--edit {first}=JSON" in asked.err
    before = inline("show", "r").out
    for wrong, words in [
        (first, "--edit takes ID=JSON"),
        (f"{first}={{", "not valid JSON"),
        (f"{first}=[1]", "a JSON object"),
        (f'{first}={{"amount": NaN}}', "NaN"),
        (f"{first}={'[' * 100_000}", "not valid JSON"),
        (f'{first}={{"amount": "much"}}', "still open"),
    ]:
        refused = inline(*asked.resume, "--edit", wrong, "--deny", second)
        assert (refused.code, refused.err.count("\n")) == (2, 1)
        assert words in refused.err
    assert inline("show", "r").out == before

    answers = "--edit", f'{first}={{"amount": 1}}', "--deny", f"{second}=Paid = done."
    done = inline(*asked.resume, *answers)
    assert (done.code, cli.effects()) == (0, ["pay 1"])
    shown = inline("show", "r").out
    assert "Paid = done." in shown and f'{first}: edited to {{"amount": 1}}' in shown


@pytest.mark.parametrize("leaves", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_both_can_be_typed(cli, inline, leaves):
    process = cli.start("run", "Pay.", *patient("payer"), "--run-id", "r", terminal=True)
    for times, line in enumerate(["e {", 'e {"amount": "much"}', 'e {"amount": 1}'], 1):
        process.expect("Approve?", times)
        process.type(f"{line}\n")
    process.expect("Approve?", 4)
    process.type("\x04" if leaves else "n It's paid.\n")
    done = process.finish()
    assert done.out.count("Not edited: ") == 2
    if leaves:
        done = inline(*done.resume, "--deny", f"{question_ids(inline)[1]}=It's paid.")
    assert (done.code, cli.effects()) == (0, ["pay 1"])
    assert "It's paid." in inline("show", "r").out
