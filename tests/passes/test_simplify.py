"""The patterns of hlo-simplify, and what its driver promises to the patterns that users add."""

import re

import numpy as np
import pytest
from samples import FILECHECK, sections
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
from xhlo.dialects.ir.verify import verify
from xhlo.extend import Builder, SimplifyPass, Tensor, element_of, hlo, pipeline, shape_of
from xhlo.passes.simplify import division, fields, folding, patterns, products, stacks, views

each_pattern = pytest.mark.parametrize(
    "pattern", SimplifyPass().patterns(), ids=lambda pattern: type(pattern).__name__
)
SINE = "x = f32[3] parameter(0)\ny = f32[3] sine(x)"


def lit_sample(pattern):
    """The first module of the pattern's lit test: `known_branch.hlo` for `KnownBranch`."""
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", type(pattern).__name__).lower()
    path = f"passes/simplify/{name}.hlo"
    assert (FILECHECK / path).exists(), f"{type(pattern).__name__} needs the lit test {path}"
    return next(iter(sections(path).values()))


def pass_of(*table):
    class Changed(SimplifyPass):
        def patterns(self):
            return table

    return Changed()


def pass_with(*added):
    return pass_of(*SimplifyPass().patterns(), *added)


def simplified(text, step):
    step.apply(context(), module := xhlo.parse(text))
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
    homes = [m.__name__ for m in (patterns, division, fields, folding, products, stacks, views)]
    defined = {kind for kind in RewritePattern.__subclasses__() if kind.__module__ in homes}
    assert defined == set(map(type, SimplifyPass().patterns()))


@each_pattern
def test_a_pattern_has_a_lit_test_that_needs_it(pattern):
    text = lit_sample(pattern)
    others = pass_of(*(other for other in SimplifyPass().patterns() if other is not pattern))
    assert str(simplified(text, others)) != str(simplified(text, SimplifyPass()))


@each_pattern
def test_a_pattern_changes_no_value(pattern):
    before = xhlo.parse(text := lit_sample(pattern))
    rng = np.random.default_rng(0)
    arguments = [
        np.asarray(rng.integers(-9, 9, shape_of(x)), element_of(x).dtype)
        for x in main_block(before).args
    ]
    expected, found = (
        xhlo.compile(module, "interpreter")(*arguments)
        for module in (before, simplified(text, SimplifyPass()))
    )
    np.testing.assert_array_equal(found, expected, strict=True)


@each_pattern
def test_xdsls_walker_gives_the_same_ir(pattern):
    module = xhlo.parse(text := lit_sample(pattern))
    applier = GreedyRewritePatternApplier(list(SimplifyPass().patterns()))
    PatternRewriteWalker(applier).rewrite_module(module)
    remove_dead_ops(main_block(module))
    assert module.is_structurally_equivalent(simplified(text, SimplifyPass()))


def test_our_patterns_are_not_cut_short():
    """Each broadcast takes in the whole chain of transposes, one by one."""
    lines = ["t0 = f32[2,3,4] parameter(0)"]
    lines += [f"t{k + 1} = transpose(t{k}), dimensions={{1,2,0}}" for k in range(90)]
    lines += [f"b{k} = f32[2,3,4,{k + 2}] broadcast(t90), dimensions={{0,1,2}}" for k in range(40)]
    assert opcodes(simplified("\n".join(lines), SimplifyPass())) == ["broadcast"]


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
    a = sine(negate(x))  b = f32[] convert(negate(x))  y = add(a, b)"""
    module = simplified(text, pass_with(OnSine(rewrite)))
    assert opcodes(module)[-3:] == ["cosine", "negate", "add"]
    assert xhlo.compile(module, "interpreter")(np.float32(0.5), np.float32(0.5)) == pytest.approx(
        np.cos(0.5) - 0.5
    )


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


def test_bounds_that_wrap_decide_nothing():
    text = """x = u8[16] parameter(0)  big = s32[16] broadcast(s32[] constant(16777216))
    product = multiply(s32[16] convert(x), big)
    y = compare(product, s32[16] broadcast(s32[] constant(0))), direction=LT"""
    x = np.arange(120, 136, dtype=np.uint8)
    np.testing.assert_array_equal(xhlo.compile(text)(x), x >= 128)
