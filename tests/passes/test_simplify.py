"""The patterns of hlo-simplify, and what its driver promises to the patterns that users add."""

import re
from inspect import getdoc
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from hard_values import hard_arguments, require_same_bits
from samples import FILECHECK
from xdsl.ir import Block, Region
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

import xhlo
from xhlo.dialects import context
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.notes import Notes, add_notes, notes_of
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.verify import verify
from xhlo.extend import Builder, SimplifyPass, Target, Tensor, element_of, hlo, pipeline, shape_of
from xhlo.passes.flatten_tuples import FlattenTuplesPass
from xhlo.passes.simplify import bounds
from xhlo.passes.simplify.base import Pattern
from xhlo.passes.simplify.patterns import PATTERNS

each_pattern = pytest.mark.parametrize("pattern", PATTERNS, ids=lambda each: type(each).__name__)
SAMPLES = {
    title: (text, path.stem == "fast_math")
    for path in sorted((FILECHECK / "passes/simplify").glob("*.hlo"))
    for title, text in re.findall(
        r"(?ms)^// ((?!CHECK)\w+: [^\n]*)\n\n(.*?)^//", path.read_text("utf-8")
    )
}
"""The sections of the lit tests, and whether each is run under fast math."""
SINE = "x = f32[3] parameter(0)\ny = f32[3] sine(x)"


def parsed(text, fast_math=False):
    Target(fast_math=fast_math).attach(module := xhlo.parse(text))
    return module


def lit_sample(pattern):
    """The first section whose comment starts with the pattern's name."""
    name = type(pattern).__name__
    found = [sample for title, sample in SAMPLES.items() if title.startswith(f"{name}: ")]
    found = [(text, is_fast) for text, is_fast in found if is_fast == pattern.needs_fast_math]
    assert found, f"{name} needs a lit test in tests/filecheck/passes/simplify/"
    return found[0]


def pass_of(*table):
    class Changed(SimplifyPass):
        def patterns(self):
            return table

    return Changed()


def pass_with(*added):
    return pass_of(*SimplifyPass().patterns(), *added)


def simplified(text, step, fast_math=False):
    step.apply(context(), module := parsed(text, fast_math))
    verify(module)
    return module


def main_block(module):
    return hlo.functions_of(module)[hlo.ENTRY].body.block


def opcodes(module):
    return [op.opcode for op in main_block(module).ops if isinstance(op, hlo.HloOp)]


class OnSine(RewritePattern):
    def __init__(self, rewrite):
        self.rewrite = rewrite

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.SineOp, rewriter):
        self.rewrite(op, rewriter)


def to_cosine(op, rewriter):
    rewriter.replace(op, hlo.CosineOp.of(op.operand))


def test_the_table_lists_every_pattern():
    defined = {kind for kind in Pattern.__subclasses__() if not kind.__name__.startswith("_")}
    assert defined == set(map(type, PATTERNS))


def test_the_manual_lists_the_table():
    page = (Path(__file__).parents[2] / "docs/simplifier.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| `([A-Z]\w+)` \| (.*) \|$", page)
    assert [(name, rule.replace("`", "").replace("\\", "")) for name, rule in rows] == [
        (type(each).__name__, getdoc(each).partition("\n")[0]) for each in PATTERNS
    ]


@each_pattern
def test_a_pattern_has_a_lit_test_that_needs_it(pattern):
    text, is_fast = lit_sample(pattern)
    others = pass_of(*(other for other in PATTERNS if other is not pattern))
    assert str(simplified(text, others, is_fast)) != str(simplified(text, SimplifyPass(), is_fast))


@pytest.mark.parametrize("title", SAMPLES)
def test_no_bit_changes_without_fast_math(title):
    before, after = parsed(text := SAMPLES[title][0]), simplified(text, SimplifyPass())
    if "tuple<" in str(before):
        before, after = (simplified(str(each), FlattenTuplesPass()) for each in (before, after))
        for each in before, after:
            hlo.entry_of(each).attributes.pop(hlo.SIGNATURE, None)
    for seed in range(20 if str(before) != str(after) else 0):
        require_same_bits(before, after, hard_arguments(before, seed))


@pytest.mark.parametrize("title", [title for title, (_, is_fast) in SAMPLES.items() if is_fast])
def test_fast_math_keeps_ordinary_values_close(title):
    before, rng = parsed(text := SAMPLES[title][0]), np.random.default_rng(0)
    arguments = [
        np.asarray(rng.uniform(0.5, 2, shape_of(x)), element_of(x).dtype)
        for x in main_block(before).args
    ]
    expected, found = (
        xhlo.compile(module, "interpreter")(*arguments)
        for module in (before, simplified(text, SimplifyPass(), fast_math=True))
    )
    np.testing.assert_allclose(found, expected, rtol=2e-6, strict=True)


@each_pattern
def test_every_op_keeps_a_place(pattern):
    text, is_fast = lit_sample(pattern)
    module = simplified(text, SimplifyPass(), is_fast)
    ops = [op for op in main_block(module).ops if op.results]
    assert {op.location for op in ops} <= {op.location for op in all_ops(xhlo.parse(text))}


@each_pattern
def test_xdsls_walker_gives_the_same_ir(pattern):
    text, is_fast = lit_sample(pattern)
    applier = GreedyRewritePatternApplier(list(PATTERNS))
    PatternRewriteWalker(applier).rewrite_module(module := parsed(text, is_fast))
    remove_dead_ops(main_block(module))
    assert module.is_structurally_equivalent(simplified(text, SimplifyPass(), is_fast))


def heir_of(text, notes):
    """The one op that is left of a module, whose instruction `y` had these notes."""
    block = main_block(module := xhlo.parse(text))
    (old,) = (op for op in block.ops if op.results and place_of(op).instruction == "y")
    add_notes(old.result, notes)
    SimplifyPass().apply(context(), module)
    assert block.first_op.next_op is block.last_op and block.first_op.location == old.location
    return block.first_op


def test_a_new_op_inherits_the_place_and_the_notes():
    notes = Notes((8,), "{replicated}", frontend_attributes=(("k", "v"),), labels=("y",))
    op = heir_of("a = f32[8] parameter(0)  b = f32[8] parameter(1)  y = add(a, negate(b))", notes)
    assert (op.opcode, notes_of(op.result)) == ("subtract", notes)


def test_a_dot_that_is_built_anew_keeps_its_place_and_attributes():
    text = """a = f32[4,5] parameter(0)  b = f32[5,4] parameter(1)
    y = f32[4,4] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    turned = f32[4,4] transpose(y), dimensions={1,0}"""
    kept = Notes((4, 4), frontend_attributes=(("k", "v"),))
    assert notes_of(heir_of(text, kept._replace(layout="{0,1}")).result) == kept


def slices_of_a_chain(length):
    """Each slice is many concatenations away from its piece."""
    lines = ["x = f32[2] parameter(0)", "c0 = f32[2] sine(x)"]
    lines += [f"c{k + 1} = concatenate(c{k}, x), dimensions={{0}}" for k in range(length)]
    lines += [f"s{k} = slice(c{length}), slice={{[{2 * k}:{2 * k + 1}]}}" for k in range(length)]
    results = (f"{name}{k}" for name in "sc" for k in range(length))
    return "\n".join([*lines, f"y = tuple({', '.join(results)})"])


def test_our_patterns_are_not_cut_short():
    module = simplified(slices_of_a_chain(40), SimplifyPass())
    slices = [op for op in main_block(module).ops if isinstance(op, hlo.SliceOp)]
    assert [shape_of(op.operand) for op in slices] == [(2,), (2,)]


def test_a_pattern_retires_before_its_time_grows_as_a_square():
    module = simplified(text := slices_of_a_chain(150), SimplifyPass())
    assert any(shape_of(op.operand) > (2,) for op in all_ops(module) if isinstance(op, hlo.SliceOp))
    require_same_bits(parsed(text), module, [np.array([1, 2], np.float32)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_new_ops_get_the_location_and_are_simplified_in_turn():
    def rewrite(op, rewriter):
        same = rewriter.insert(hlo.ConvertOp.of(op.operand, types=op.result_types))
        negated = hlo.NegateOp.of(same.result)
        rewriter.replace_matched_op([negated, hlo.CosineOp.of(negated.result)])

    module = simplified(SINE, pass_with(OnSine(rewrite)))
    assert opcodes(module) == ["negate", "cosine"]
    location = main_block(xhlo.parse(SINE)).first_op.location
    assert [op.location for op in main_block(module).ops][:2] == [location, location]


def test_a_pattern_may_use_the_builder():
    def rewrite(op, rewriter):
        x = Tensor(Builder.before(op), op.operand)
        rewriter.replace(op, [], [(x * x + x * x).value])

    assert opcodes(simplified(SINE, pass_with(OnSine(rewrite)))) == ["multiply", "add"]


def test_a_pattern_that_names_no_class_sees_every_op():
    class Spy(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            seen.append(op.opcode)

    seen = []
    simplified(SINE + "\nz = f32[3] abs(y)", pass_with(Spy()))
    assert seen == ["sine", "abs"]


@pytest.mark.parametrize("erases", [True, False], ids=["erased", "changed"])
def test_an_op_that_a_pattern_erased_or_changed_is_not_reused(erases):
    def rewrite(op, rewriter):
        negate = op.operand.owner
        rewriter.replace(op, hlo.CosineOp.of(negate.operand if erases else negate.result))
        if erases:
            rewriter.erase(negate)
        else:
            negate.operands = [negate.parent.args[1]]
            rewriter.notify_op_modified(negate)

    text = """x = f32[] parameter(0)  w = f32[] parameter(1)
    a = sine(negate(x))  b = f32[] convert(negate(x))  y = maximum(a, b)"""
    module = simplified(text, pass_with(OnSine(rewrite)))
    assert opcodes(module)[-3:] == ["cosine", "negate", "maximum"]
    assert main_block(module).last_op.prev_op.rhs.owner.operand is main_block(module).args[0]


def wrap_in_a_fusion(op, rewriter):
    block = Block(arg_types=op.operand_types)
    block.add_ops([sine := hlo.SineOp.of(*block.args), hlo.ReturnOp.of(sine.result)])
    rewriter.replace(op, hlo.FusionOp.of(op.operand, regions=[Region(block)]))


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda op, rewriter: rewriter.replace(op, hlo.SineOp.of(op.operand)),
        lambda op, rewriter: rewriter.notify_op_modified(op),
        lambda op, rewriter: rewriter.insert(hlo.CosineOp.of(op.operand)),
        wrap_in_a_fusion,
    ],
    ids=["replaces", "modifies", "inserts", "nests"],
)
def test_a_pattern_that_never_settles_is_named(rewrite):
    with pytest.raises(xhlo.ArgumentError, match=r"<input>:2:1: .* pattern OnSine never stops"):
        simplified(SINE, pass_with(OnSine(rewrite)))


def test_code_made_with_added_patterns_stays_apart_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XHLO_CACHE_DIR", str(folder := tmp_path / "cache"))
    mine = pass_with(OnSine(to_cosine))
    passes = [mine if step.name == "hlo-simplify" else step for step in pipeline("cpu")]
    zeros = np.zeros(3, np.float32)
    assert xhlo.compile(SINE, passes=passes)(zeros).tolist() == [1, 1, 1]
    assert not folder.exists()
    assert xhlo.compile(SINE)(zeros).tolist() == [0, 0, 0]
    assert folder.exists()
    assert xhlo.compile(SINE, passes=passes)(zeros).tolist() == [1, 1, 1]


@pytest.mark.parametrize("opcode", ["divide", "remainder"])
@pytest.mark.parametrize(
    ("dividend", "type"),
    [("u8", "u8"), ("s8", "s8"), ("s16", "s16"), ("u16", "u16"), ("s16", "s32"), ("u16", "u32")],
)
def test_small_integers_divide_exactly_in_floats(dividend, type, opcode):
    text = f"""x = {dividend}[65536] parameter(0)  y = {type}[65536] parameter(1)
    z = {opcode}({type}[65536] convert(x), y)"""
    assert "f32" in str(simplified(text, SimplifyPass()))
    arguments = main_block(xhlo.parse(text)).args
    rng, (narrow, wide) = np.random.default_rng(0), (element_of(x).dtype for x in arguments)
    x = np.arange(65536).astype(narrow)
    compiled, interpreted = (xhlo.compile(text, p) for p in ("cpu", "interpreter"))
    fixed = (np.full(65536, n) for n in (0, 1, -1, 3, -7, 2**31))
    for y in *fixed, rng.integers(0, 2**32, 65536) >> rng.integers(0, 32, 65536):
        np.testing.assert_array_equal(compiled(x, y.astype(wide)), interpreted(x, y.astype(wide)))


def test_bounds_visit_few_ops(monkeypatch):
    """In a table of minima, as for an edit distance, the paths to a value are countless."""
    lines = ["a0 = s32[] parameter(0)", "b = s32[] parameter(1)"]
    lines += [f"a{k + 1} = clamp(add(a{k}, b), maximum(a{k}, b), a{k})" for k in range(30)]
    monkeypatch.setattr(bounds, "bounds_of", spy := Mock(wraps=bounds.bounds_of))
    assert spy(main_block(xhlo.parse("\n".join(lines))).last_op.operands[0]) == (
        -(2**31),
        2**31 - 1,
    )
    assert 1 < spy.call_count <= 3 * bounds.MOST_VISITED


def test_bounds_that_wrap_decide_nothing():
    text = """x = u8[16] parameter(0)  big = s32[16] broadcast(s32[] constant(16777216))
    product = multiply(s32[16] convert(x), big)
    y = compare(product, s32[16] broadcast(s32[] constant(0))), direction=LT"""
    x = np.arange(120, 136, dtype=np.uint8)
    np.testing.assert_array_equal(xhlo.compile(text)(x), x >= 128)
