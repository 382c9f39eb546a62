"""`hlo-opt --fuzz` leaves a small lit test for each way in which a pass fails."""

from pathlib import Path
from random import Random

import pytest
from planted import MIXED, factor_any, subtract_by_negation

import xhlo
from xhlo import testing
from xhlo.tools.fuzzing.variations import vary

FACTORS = """x = s32[4,4] parameter(0)
y = add(multiply(x, s32[4,4] parameter(1)), multiply(x, s32[4,4] parameter(2)))"""


@pytest.mark.parametrize(
    ("name", "example"), [("swap-subtract", ""), ("crash-on-log", "mixed.hlo")]
)
def test_a_failure_becomes_a_lit_test_that_fails(planted, name, example):
    status, out, _ = planted(
        f"hlo-opt --fuzz --passes={name} --count=5 --seed=1 -o found {example}"
    )
    assert status == 1 and out.startswith("5 programs: the passes changed")
    (test,) = Path("found").iterdir()
    run, comment, *module = test.read_text().splitlines()
    assert run == f"// RUN: hlo-run %s --passes={name} --seed=1" and name in comment
    assert sum(" = " in line for line in module) <= 3
    outcome = planted(run.removeprefix("// RUN: ").replace("%s", str(test)))
    assert outcome.status == 1 and f"the pass {name}" in outcome.err


def test_a_right_pass_leaves_nothing(tmp_path):
    assert testing.fuzz([subtract_by_negation], [MIXED], count=8, folder=tmp_path / "found") == []
    assert not (tmp_path / "found").exists()


def test_variations_find_the_condition_that_a_pattern_forgets(tmp_path):
    testing.check(FACTORS, [factor_any])
    test, *_ = testing.fuzz([factor_any], [FACTORS], count=24, folder=tmp_path)
    with pytest.raises(testing.Failure, match="factor-any"):
        testing.check(test, [factor_any])


def test_variations_differ():
    assert len({str(vary(xhlo.parse(MIXED), Random(seed))) for seed in range(12)}) > 9


def test_a_pass_that_never_applies_has_not_passed(command):
    status, _, err = command("hlo-opt --fuzz --passes=hlo-inline --count=2")
    assert status == 1 and "changed no program" in err
    assert command("hlo-opt --fuzz").status == 2
