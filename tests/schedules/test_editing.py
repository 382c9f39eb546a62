"""A schedule that a person edits in the text either runs, or is refused with the reason."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from nvptx.checks import random, text_of

import xhlo
from xhlo.dialects import context
from xhlo.driver.stages import STAGE, passes_to
from xhlo.machine.target import Target

PROGRAMS = {
    "loop": (jnp.negative, (300, 40)),
    "dot": (lambda x: x @ x.T, (600, 700)),
    "row": (lambda x: x - x.max(1, keepdims=True), (300, 40)),
    "scatter": (lambda x: jax.ops.segment_sum(x, x[:, 0].astype(int), 3), (300, 40)),
    "sort": (lambda x: jax.lax.sort(x), (3, 300)),
}


def edited(program, platform, pattern, replacement):
    function, shape = PROGRAMS[program]
    x = random(np.float32, *shape)
    module = xhlo.parse(text_of(function, [x]))
    Target(platform).attach(module)
    for step in passes_to("scheduled", module, platform):
        step.apply(context(), module)
    text = str(module).replace(" attributes {", f' attributes {{{STAGE} = "scheduled", ', 1)
    text, count = re.subn(pattern, replacement, text, count=1)
    assert count
    return text, x, function(x)


@pytest.mark.parametrize(
    ("program", "platform", "pattern", "replacement"),
    [
        ("dot", "cpu", r"block = \[.*?\]", "block = [50, 70, 33]"),
        (
            "dot",
            "cpu",
            r"#hlo.tiled<.*?>",
            "#hlo.nest<loops = [600, 600], order = [1, 0], lanes = 8>",
        ),
        ("dot", "cpu", r"schedule = #hlo.tiled<.*?>", ""),
        ("row", "cpu", r"block = \d+", "block = 7"),
        ("row", "cpu", r"schedule = #hlo.nest<.*?>", ""),
        ("row", "cuda-sim", r"team = \d+", "team = 2"),
        ("sort", "cpu", r"method = \w+", "method = merge, piece = 64"),
    ],
)
def test_a_legal_edit_runs(program, platform, pattern, replacement):
    text, x, expected = edited(program, platform, pattern, replacement)
    np.testing.assert_array_equal(xhlo.compile(text, platform)(x), expected)


@pytest.mark.parametrize(
    ("program", "pattern", "replacement", "reason"),
    [
        ("loop", 'kind = "loop"', 'kind = "bogus"', "kind is 'bogus', expected one of given,"),
        ("dot", 'kind = "dot"', 'kind = "sort"', "results of a sort fusion must be those of one"),
        ("loop", 'kind = "loop"', 'kind = "dot"', "a dot fusion must hold a dot"),
        ("sort", 'kind = "sort"', 'kind = "loop"', "cannot hold hlo.sort, which has no indexing"),
        ("row", "rows = 300", "rows = 7", "cannot all be cut into 7 rows"),
        ("loop", r"#hlo.nest<.*?>", "#hlo.rows<block = 1, split = 1>", "suits the kinds row, but"),
        ("loop", r"#hlo.nest<.*?>", "#hlo.straight<>", "has 12000 elements, and the limit is 64"),
        ("loop", r"#hlo.nest<.*?>", "#hlo.grid<lanes = 1>", "not made for the platform cpu"),
        ("loop", r"#hlo.nest<.*?>", "3 : i32", "subclassing `ScheduleAttr`"),
        ("loop", r"lanes = \d+", "lanes = 3", "lanes is 3, expected one of 1, 2, 4"),
        ("loop", r"lanes = \d+, ", "", "hlo.nest needs the field lanes"),
        ("loop", r"lanes =", "lames =", "expected a field of hlo.nest: lanes,"),
        ("loop", r"loops = \[12000\]", "loops = [12001]", "take 12001 steps, not 12000"),
        ("loop", r"order = \[0\]", "order = [0, 0]", "each at most once"),
        ("dot", r"block = \[.*?\]", "block = [0, 8, 8]", "an entry of block is 0"),
        ("dot", r"block = \[.*?\]", "block = [8, 8]", "block has 2 entries, expected 3"),
        ("dot", r"block = \[.*?\]", "block = [600, 600, 700]", "buffers take at least \\d+ bytes"),
        ("dot", r"outer = \w+", "outer = k", "outer is k, expected one of rows, columns"),
        ("scatter", r"divide = \w+", "divide = indices", "not known to be unique"),
        ("scatter", r"divide = \w+", "divide = copies", "result depends on the order"),
        ("sort", r"method = \w+", "method = insertion", "cannot hold 300 records"),
    ],
)
def test_an_illegal_edit_is_refused_with_the_reason(program, pattern, replacement, reason):
    text, _, _ = edited(program, "cpu", pattern, replacement)
    with pytest.raises(xhlo.Error, match=reason) as refusal:
        xhlo.compile(text)
    assert refusal.value.place.line
