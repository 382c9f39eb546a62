"""`hlo-reduce` leaves little but the cause of a failure."""

import re
import signal
from pathlib import Path
from random import Random

import numpy as np
import pytest
from planted import MIXED, swap_subtract

import xhlo
from xhlo import testing
from xhlo.dialects import hlo
from xhlo.frontend.files import detect_format
from xhlo.tools import hlo_reduce
from xhlo.tools.generator import generate
from xhlo.tools.reduction.draft import Draft
from xhlo.tools.reduction.shapes import retype, sizes_in


def opcodes(text):
    ops = (op for op in xhlo.parse(text).walk() if isinstance(op, hlo.HloOp))
    plumbing = "return", "tuple", "get-tuple-element"
    return " ".join(sorted(op.opcode for op in ops if op.opcode not in plumbing))


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("swap-subtract", "subtract"),
        ("swap-in-fusions", "fusion subtract"),
        ("swap-in-loops", "add compare constant constant constant subtract while"),
        ("maximum-by-select", "maximum"),
        ("drop-zero", "add constant"),
        ("crash-on-log", "log"),
        ("misshape-log", "log"),
    ],
)
def test_only_the_cause_is_left(planted, name, left):
    passes = f"--passes=hlo-inline,{name},hlo-simplify"
    status, _, err = planted(f"hlo-reduce mixed.hlo {passes} -o small.hlo")
    assert status == 0 and "removed instructions: " in err
    assert opcodes(small := Path("small.hlo").read_text()) == left
    assert detect_format(small) == "hlo" and not sizes_in(xhlo.parse(small))
    status, _, err = planted(f"hlo-run small.hlo {passes}")
    assert status == 1 and f"the pass {name}" in err


def test_a_pass_may_end_its_process(planted):
    assert opcodes(planted("hlo-reduce mixed.hlo --passes=die-on-log").out) == "log"


def test_a_size_shrinks_to_the_least_that_fails(planted):
    small = planted("hlo-reduce mixed.hlo --passes=swap-if-long").out
    assert sizes_in(xhlo.parse(small)) == [1, 21]


def test_it_keeps_to_the_first_failure(planted):
    small = planted("hlo-reduce mixed.hlo --passes=swap-in-fusions,crash-on-log").out
    assert opcodes(small) == "log"


def test_between_platforms(command, monkeypatch):
    monkeypatch.setattr(hlo.ReverseOp, "source", lambda op, at: at)
    Path("m.hlo").write_text(
        "r = reverse(sine(f32[70,9] parameter(0))), dimensions={0}\ny = abs(r)"
    )
    small = command("hlo-reduce m.hlo").out
    assert opcodes(small) == "reverse" and sizes_in(xhlo.parse(small)) == [1, 2]


@pytest.mark.parametrize(
    "script", ['! grep -q tanh "$1"', 'grep -q tanh "$1" && exit 3; grep -q while "$1"']
)
def test_by_a_command_whose_status_stays_the_same(planted, script):
    Path("fails.sh").write_text(f"#!/bin/sh\n{script}".replace("tanh", "'tanh('"))
    Path("fails.sh").chmod(0o755)
    assert opcodes(planted("hlo-reduce mixed.hlo --test=fails.sh").out) == "tanh"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--passes=subtract-by-negation", 1, "there is no failure to reduce"),
        ("--test=true", 1, "the test exits with status 0"),
        ("--test=./missing", 1, "cannot run the test"),
        ("--test=false --passes=hlo-inline", 2, "--test takes"),
    ],
)
def test_with_no_failure_nothing_is_written(planted, flags, status, message):
    outcome = planted(f"hlo-reduce mixed.hlo {flags} -o mixed.hlo")
    assert outcome.status == status and message in outcome.err
    assert Path("mixed.hlo").read_text() == MIXED


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_keeps_the_best_so_far(planted, monkeypatch, number):
    def announce(line):
        if line.startswith("shrank shapes"):
            signal.raise_signal(number)

    monkeypatch.setattr(hlo_reduce, "announce", announce)
    assert planted("hlo-reduce mixed.hlo --passes=swap-subtract -o small.hlo").status == 130
    assert (
        sizes_in(xhlo.parse(Path("small.hlo"))) == [1] and "while" in Path("small.hlo").read_text()
    )
    assert planted("hlo-run small.hlo --passes=swap-subtract").status == 1


def test_a_text_that_is_no_module_loses_lines_and_words():
    def fails(text):
        return bool(re.search(r"tanh\(.*\?", text))

    assert testing.reduce(MIXED.replace("tanh(x)", "tanh(x, ?)"), fails=fails).strip() == "tanh( ?"


def test_sizes_follow_through_reshapes_and_concatenations():
    draft = Draft(
        xhlo.parse(
            """x = f32[8,64] parameter(0)
            both = f32[16,64] concatenate(x, x), dimensions={0}
            y = add(f32[1024] reshape(both), f32[1024] parameter(1))"""
        )
    )
    retype(draft.module, {8: 3})
    assert sizes_in(draft.finish()) == [3, 6, 64, 384]


def test_donation_is_kept_where_it_matters():
    text = """HloModule m, input_output_alias={ {1}: (1, {}, may-alias) }
        ENTRY e { ROOT r = tuple(sine(f32[7] parameter(0)), negate(f32[5] parameter(1))) }"""
    small = testing.reduce(text, fails=lambda text: "may-alias" in text and "negate(" in text)
    assert opcodes(small) == "negate"


@pytest.mark.parametrize("seed", range(1, 5))
def test_any_op_of_a_random_program_can_be_left_alone(seed):
    module = generate(rng := Random(seed), 60)
    name = rng.choice([op.name for op in hlo.entry_of(module).body.ops][:-1])
    small = xhlo.parse(testing.reduce(module, fails=lambda text: f"= {name} " in text))
    assert len(hlo.entry_of(small).body.ops) <= 5


def test_the_function_takes_passes_as_objects():
    assert opcodes(testing.reduce(MIXED, [swap_subtract])) == "subtract"


def test_a_failure_that_needs_the_given_inputs(planted):
    Path("m.hlo").write_text(
        """x = f32[6] parameter(0)
        is_rare = compare(abs(x), f32[6] broadcast(f32[] constant(1234))), direction=EQ
        y = maximum(select(is_rare, f32[6] broadcast(f32[] constant(nan)), floor(x)), x)
        z = select(is-finite(x), y, x)"""
    )
    np.save("x.npy", np.float32([1, 2, 3, -1234, 5, 6]))
    flags = "--passes=maximum-by-select --trials=1"
    assert planted(f"hlo-reduce m.hlo {flags}").status == 1
    small = planted(f"hlo-reduce m.hlo {flags} --inputs x.npy").out
    assert opcodes(small) == "constant maximum" and "nan" in small
