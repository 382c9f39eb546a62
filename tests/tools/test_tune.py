"""`hlo-run --tune` keeps what its stopwatch finds faster, unless the results differ.

The stopwatch here is a stand-in that goes by the schedule, so that no test depends on time.
"""

import io
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import xhlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.driver.stages import advance
from xhlo.lowering.schedule import candidates
from xhlo.tools import tune
from xhlo.tools.progress import progress

TWO_KERNELS = """ENTRY main {
  x = f32[64,64] parameter(0)
  y = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  z = f32[4096] parameter(1)
  ROOT both = tuple(y, negate(z))
}"""

TUNE = "hlo-run two.hlo --tune -o tuned.mlir"


def schedules_in(path):
    fusions = fusions_of(xhlo.parse(Path(path)))
    return {op.kind: op.schedule.data for op in fusions}


@pytest.fixture
def trials(command, monkeypatch):
    """Each kernel gets one candidate, which has 2 lanes, and takes half of the time."""
    Path("two.hlo").write_text(TWO_KERNELS)
    compiled, seen = tune.Tuner._compiled, []

    def noting(self, trial):
        seen.append(trial)
        function = compiled(self, trial)
        function.trial = trial
        return function

    def times(self, functions, end):
        rows = sorted(self.kernels, key=lambda kernel: kernel.row)
        return [[0, *(0.5 if kernel in f.trial else 1 for kernel in rows)] for f in functions]

    monkeypatch.setattr(tune.Tuner, "_compiled", noting)
    monkeypatch.setattr(tune.Tuner, "_least_times", times)
    monkeypatch.setattr(candidates, "runners_up", lambda fusion: iter(()))
    monkeypatch.setattr(candidates, "neighbours", lambda best: [(replace(best[0], lanes=2),)])
    return seen


def test_faster_schedules_are_written_and_reported(command, trials):
    status, out, _ = command(TUNE)
    assert status == 0 and "2 schedules tried, 50% of the kernels' time saved" in out
    assert "dot at two.hlo:3: 1000.000 ms -> 500.000 ms with lanes = 2\n" in out
    assert [each.lanes for each in schedules_in("tuned.mlir").values()] == [2, 2]
    assert "the results match" in command("hlo-run tuned.mlir").out


def test_a_candidate_with_wrong_results_is_dropped_alone(command, trials, monkeypatch):
    compiled = tune.Tuner._compiled

    def spoiling(self, trial):
        function = compiled(self, trial)
        if any(kernel.fusions[0].kind == "dot" for kernel in trial):
            attempt = function._try
            function._try = lambda arrays: tuple(x + 1 for x in attempt(arrays))
        return function

    monkeypatch.setattr(tune.Tuner, "_compiled", spoiling)
    assert "1 were dropped" in command(TUNE).out
    tuned = schedules_in("tuned.mlir")
    assert tuned["dot"].lanes != 2 and tuned["loop"].lanes == 2


def test_ctrl_c_keeps_the_best_so_far(command, trials, monkeypatch):
    def neighbours(best):
        if best[0].lanes == 2:
            raise KeyboardInterrupt
        return [(replace(best[0], lanes=2),)]

    monkeypatch.setattr(candidates, "neighbours", neighbours)
    assert command(TUNE).status == 130
    assert [each.lanes for each in schedules_in("tuned.mlir").values()] == [2, 2]


def test_no_round_starts_once_the_time_is_up(command, trials):
    assert "0 schedules tried" in command(f"{TUNE} --tune-seconds=1e-9").out
    assert trials == [{}] and len(schedules_in("tuned.mlir")) == 2


def test_with_the_real_stopwatch_and_candidates(command):
    status, out, _ = command("hlo-run model.hlo --tune --tune-seconds=1 -o tuned.mlir")
    assert status == 0 and "schedules tried" in out and "dropped" not in out
    assert "the results match" in command("hlo-run tuned.mlir").out


def test_candidates_are_legal_and_new():
    module = xhlo.parse(TWO_KERNELS)
    advance(module, "scheduled")
    kernel = tune.Kernel([fusions_of(module)[0]], 1)
    found = [each for (each,) in iter(kernel.next_candidate, None)]
    assert len(set(found)) == len(found) > 20 and kernel.first[0] not in found
    assert len({each.registers for each in found}) > 3
    assert not any(each.lanes == 7 or 0 in each.block for each in found)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--tune", 2, "need each other"),
        ("-o tuned.mlir", 2, "need each other"),
        ("--tune -o tuned.mlir --platform=cuda-sim", 2, "is for the platform cpu"),
        ("--tune -o tuned.mlir --tune-seconds=nan", 2, "must be positive"),
        ("--tune -o nowhere/tuned.mlir", 1, "cannot write it"),
    ],
)
def test_wrong_flags(command, flags, status, message):
    outcome = command(f"hlo-run model.hlo {flags}")
    assert outcome.status == status and message in outcome.err


def test_the_bar_fills_with_the_budget(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    with progress("tuning", 4, lambda: "so far"):
        while not terminal.getvalue():
            time.sleep(0.05)
    assert "tuning [#####               ] 1/4 s, so far" in terminal.getvalue()
