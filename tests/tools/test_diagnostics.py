from pathlib import Path

import pytest

GOOD, BAD = "y = f32[4] negate(x)", "y = f32[5] negate(x)"


def check(command, text, flag="--verify-diagnostics"):
    Path("t.hlo").write_text(f"x = f32[4] parameter(0)\n{text}\n")
    return command(f"hlo-opt {flag} t.hlo")


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        BAD + " // expected-error {{y: the result is declared as f32[5]}}",
        "// expected-error@+1 {{f32[5]}}\n" + BAD,
        "// expected-error @+2 {{}}\n\n" + BAD,
        "// expected-error@below {{f32[5]}}\n" + BAD,
        BAD + "\n// expected-error@above {{f32[5]}}",
        BAD + "\n// expected-error@-1 {{f32[5]}}",
        BAD + " // expected-error-re {{as f32[{{[0-9]{1}}}], but {{is|was}}}}",
    ],
)
def test_what_is_expected_passes_in_silence(command, text):
    status, _, err = check(command, text)
    assert (status, err) == (0, "")


@pytest.mark.parametrize(
    ("text", "reports"),
    [
        (BAD, ["t.hlo:2:1: error: unexpected error: y: the result"]),
        (GOOD + " // expected-error {{a}}", ['t.hlo:2:25: error: expected error "a" was not']),
        (BAD + " // expected-error {{f32.5.}}", ["unexpected error", "was not produced"]),
        (BAD + " // expected-error@+1 {{f32}}", ["unexpected error", "was not produced"]),
        (BAD + " // expected-error@unknown {{f32}}", ["unexpected error", "was not produced"]),
        (BAD + " // expected-warning {{f32}}", ["unexpected error", "expected warning"]),
        ("// expected-error@below {{f32}}\n" * 2 + BAD, ["t.hlo:3:4: error: expected error"]),
        (BAD + " // expected-error-re {{{{(}}}}", ["not a regular expression"]),
        (BAD + " // expected-error-re {{a {{b}}", ["has no }}"]),
    ],
)
def test_a_mismatch_is_reported(command, text, reports):
    status, _, err = check(command, text)
    assert (status, err.count(": error: ")) == (1, len(reports))
    assert all(report in err for report in reports)


@pytest.mark.parametrize(
    ("level", "text", "status"),
    [
        ("only-expected", BAD, 0),
        ("only-expected", GOOD + " // expected-error {{a}}", 1),
        ("ignore-text", "// expected-error@+3 {{a}}\n// expected-error@+2 {{b}}\n\n" + BAD, 0),
        ("ignore-text", GOOD + " // expected-note {{a}}", 0),
        ("ignore-text", BAD + " // expected-error@-1 {{a}}", 1),
        ("all", BAD, 1),
        ("false", BAD + " // expected-error {{f32}}", 1),
        ("some", GOOD, 2),
    ],
)
def test_levels(command, level, text, status):
    assert check(command, text, f"--verify-diagnostics={level}").status == status


def test_each_part_is_checked_and_printed_with_flags_as_mlir_spells_them(command):
    text = BAD + " // expected-error {{f32[5]}}\n// -----\nz = s32[] constant(7)\n// -----\n// End."
    status, out, err = check(command, text, "-split-input-file -verify-diagnostics")
    assert (status, err) == (0, "")
    assert "s32<7>" in out
