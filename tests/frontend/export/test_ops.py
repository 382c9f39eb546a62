"""Every op goes back to XLA, in both forms, and means there what it means to us."""

import re
from contextlib import closing
from functools import cache
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differential.configurations import gaps_of_xla, require_equal
from differential.xla import Xla
from exporting import both_forms, both_stages, exported, on_xla
from jax import lax
from jax.interpreters.mlir import ir, make_ir_context
from jaxlib.xla_client import hlo as xla_hlo
from numpy.testing import assert_allclose, assert_array_equal
from samples import sections

import xhlo
from xhlo.dialects import hlo
from xhlo.tools.generator import arguments_for, generate

OPS = sections("dialects/hlo/ops.mlir")
SAMPLES = OPS | sections("frontend/text/collectives.hlo")
SAMPLES |= sections("frontend/stablehlo/ops.mlir") | sections("frontend/stablehlo/collectives.mlir")
CONTEXT = make_ir_context()
exported_once = cache(exported)


def read_by_xla(text, form):
    return xla_hlo.hlo_module_from_text(text) if form == "hlo" else ir.Module.parse(text, CONTEXT)


def count_of_ops(text):
    return len(re.findall(r"(?m)^ +(?:ROOT )?%", text))


@both_forms
@pytest.mark.parametrize(
    "name",
    [op.name for op in hlo.HLO.operations if not issubclass(op, hlo.SymbolicOp | hlo.SizeOp)],
)
def test_every_op_has_a_form_that_xla_reads(name, form):
    text = next(text for text in OPS.values() if re.search(rf"{name}\b", text))
    assert read_by_xla(exported_once(text, form), form)


@both_forms
@pytest.mark.parametrize("title", SAMPLES)
def test_a_round_trip_adds_no_op(title, form):
    once = exported_once(SAMPLES[title], form)
    twice = exported(once, form)
    assert read_by_xla(once, form) and count_of_ops(twice) <= count_of_ops(once)
    assert exported(twice, form) == twice


def test_hlo_text_keeps_its_instructions():
    def function(x, n):
        y = lax.fori_loop(0, n, lambda i, c: lax.cond(i > 2, jnp.sin, lambda c: c * x, c), x)
        return jnp.sort(y), y.sum(0), y.sum(1), jnp.linalg.qr(y), lax.top_k(y, 2)

    text = jax.jit(function).lower(np.ones((4, 3), np.float32), 5).as_text("hlo")
    once = exported(text, "hlo")
    assert once.count(" = ") <= text.count(" = ")
    assert exported(once, "hlo") == once


def test_a_dump_keeps_its_fusions_and_layouts():
    def function(x, w):
        return jnp.exp(jnp.einsum("abc,cd->dba", x, w)).sum(1), jnp.exp(x), jnp.exp(x.T)

    arguments = np.ones((4, 5, 6), np.float32), np.ones((6, 7), np.float32)
    dump = jax.jit(function).lower(*arguments).compile().as_text()
    once = exported(dump, "hlo")
    assert "is_scheduled=true" in once and exported(once, "hlo") == once
    again = xla_hlo.hlo_module_from_text(once).to_string()
    instructions = re.compile(r"(?m)^ +(?:ROOT )?%\S+ = (\S+ [\w-]+)\(")
    assert sorted(instructions.findall(again)) == sorted(instructions.findall(dump))


@pytest.fixture(scope="module")
def xla():
    with closing(Xla()) as xla:
        yield xla


@both_forms
@pytest.mark.parametrize(("seed", "stage"), [*enumerate(["simplified", "fused", "scheduled"])])
def test_xla_runs_random_programs(seed, stage, form, xla):
    module = generate(Random(seed), 40, gaps=gaps_of_xla())
    arguments = arguments_for(module, seed, subnormals=False)
    expected = xhlo.compile(module, "interpreter")(*arguments)
    require_equal(xla(exported(module, form, stage), arguments), expected, form)


@both_forms
@pytest.mark.parametrize(
    "without", [(), ["hlo-expand-custom-call-layouts"]], ids=["undone", "kept"]
)
def test_lapack_gets_the_shapes_and_layouts_that_it_expects(without, form):
    def function(a):
        return jnp.linalg.qr(a), jnp.linalg.svd(a, compute_uv=False)

    a = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    text = exported(jax.jit(function).lower(a).as_text(), form, "simplified", without)
    for ours, theirs in zip(on_xla(text, a), jax.tree.leaves(function(a)), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


@both_forms
def test_a_loop_that_became_a_map_is_a_loop_over_arrays_again(form):
    def function(x):
        return lax.fori_loop(0, 9, lambda _, y: jnp.where(y < 9, y * x + 1, y), x)

    x = np.linspace(0, 2, 64, dtype=np.float32).reshape(8, 8)
    module = xhlo.parse(jax.jit(function).lower(x).as_text())
    text = exported(module, form, "simplified", without=())
    assert not re.search(r"map\b|dynamic", text)
    assert_allclose(on_xla(text, x)[0], function(x), 1e-6)


@both_forms
def test_a_map_can_read_an_outer_array(form):
    text = """func.func @main(%x: tensor<3xi32>, %table: tensor<4xf32>) -> tensor<3xf32> {
      %y = hlo.map %x : tensor<3xf32> (%i: tensor<i32>) {
        %one = hlo.dynamic_slice %table, %i sizes = [1] : tensor<1xf32>
        %item = hlo.reshape %one : tensor<f32>
        hlo.return %item
      }
      return %y : tensor<3xf32>
    }"""
    arguments = np.int32([2, 0, 9]), np.float32([5, 6, 7, 8])
    assert_array_equal(on_xla(exported(text, form), *arguments)[0], [7, 5, 8])


@both_forms
def test_packed_weights_and_split_transforms(form):
    def function(x, w):
        steps = lax.fori_loop(0, 4, lambda _, y: jnp.tanh(y @ w), x)
        return steps, jnp.fft.rfft2(x)

    arguments = [
        np.random.default_rng(0).normal(size=(n, 70)).astype(np.float32) / 9 for n in (16, 70)
    ]
    text = exported(jax.jit(function).lower(*arguments).as_text(), form, "scheduled")
    for ours, theirs in zip(on_xla(text, *arguments), function(*arguments), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


@both_forms
def test_pack_and_unpack(form):
    module = xhlo.parse(OPS["Packing."])
    arguments = arguments_for(module, 0, subnormals=False)
    expected = jax.tree.leaves(xhlo.compile(module, "interpreter")(*arguments))
    require_equal(on_xla(exported(module, form), *arguments), expected, form)


@both_forms
@pytest.mark.parametrize("without", [(), ["hlo-expand-rng"]], ids=["undone", "kept"])
def test_random_numbers_come_from_xlas_generator(without, form):
    text = "y = f32[4000] rng(f32[] constant(2), f32[] constant(4)), distribution=rng_uniform"
    (y,) = on_xla(exported(text, form, "simplified", without))
    assert y.min() >= 2 and y.max() <= 4 and abs(y.mean() - 3) < 0.1


@both_forms
@pytest.mark.parametrize("without", [(), ["hlo-lower-collectives"]], ids=["undone", "kept"])
def test_effects_get_their_tokens_back_in_order(without, form):
    text = """HloModule echo
    step {
      state = (s32[], token[]) parameter(0)
      before = token[] get-tuple-element(state), index=1
      got = (s32[], token[]) infeed(before)
      item = s32[] get-tuple-element(got), index=0
      after = token[] get-tuple-element(got), index=1
      sent = token[] outfeed(item, after), outfeed_shape=s32[]
      ROOT next = (s32[], token[]) tuple(item, sent)
    }
    more {
      state = (s32[], token[]) parameter(0)
      item = s32[] get-tuple-element(state), index=0
      ROOT go = pred[] compare(item, s32[] constant(0)), direction=GT
    }
    ENTRY main {
      x = s32[] parameter(0)
      t = token[] parameter(1)
      first = token[] outfeed(x, t), outfeed_shape=s32[]
      ROOT loop = (s32[], token[]) while(tuple(x, first)), condition=more, body=step
    }"""
    printed = exported(text, form, "simplified", without)
    assert read_by_xla(printed, form)
    module = xhlo.parse(printed)
    first, loop = (op for op in hlo.entry_of(module).body.ops if op.results and op.has_effects)
    infeed, outfeed = (op for op in loop.body.ops if isinstance(op, hlo.TransferOp))
    assert first.token is hlo.entry_of(module).args[1] and first.done is loop.initial[-1]
    assert infeed.token is loop.body.block.args[-1] and outfeed.token is infeed.done
    assert loop.body.block.last_op.operands[-1] is outfeed.done


@both_forms
@both_stages
def test_collectives_stay_collectives(stage, form):
    text = """HloModule m, replica_count=4
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
    ENTRY e {
      y = f32[8] all-reduce(f32[8] parameter(0)), replica_groups={{0,1},{2,3}}, to_apply=sum
    }"""
    (op,) = (
        op for op in xhlo.parse(exported(text, form, stage)).walk() if op.name == "hlo.all_reduce"
    )
    assert op.replica_groups == ((0, 1), (2, 3))


@both_forms
def test_what_only_our_runtime_does_is_refused(form):
    text = """func.func @main() -> tensor<ui32> {
      %rank = hlo.custom_call target = "xhlo.mpi.rank" : tensor<ui32>
      return %rank : tensor<ui32>
    }"""
    with pytest.raises(
        xhlo.UnsupportedError, match=r":2:7: .*xhlo.mpi.rank.*hlo-lower-collectives"
    ):
        exported(text, form)


@both_forms
def test_an_op_of_another_dialect_is_refused(form):
    with pytest.raises(xhlo.InvalidProgramError, match=r"XLA has no op loop\."):
        exported("y = f32[4] negate(f32[4] parameter(0))", form, "loops")


@both_forms
@both_stages
def test_xla_runs_a_module_whose_edges_have_tuples(stage, form):
    text = """pair = (f32[], (s32[], f32[])) parameter(0)
    x = f32[] get-tuple-element(pair), index=0
    rest = (s32[], f32[]) get-tuple-element(pair), index=1
    ROOT all = tuple(rest, tuple(negate(x)))"""
    arguments = np.float32(1), np.int32(2), np.float32(3)
    assert on_xla(exported(text, form, stage), *arguments) == [2, 3, -1]


def test_a_call_of_ours_is_read_as_its_function():
    text = 'y = f32[] custom-call(f32[] parameter(0)), custom_call_target="xhlo.lgamma"'
    assert_allclose(on_xla(exported(text, "hlo"), np.float32(4))[0], np.log(6), 1e-6)


@both_forms
@pytest.mark.parametrize(("operand", "source"), [("i8", "i32"), ("f16", "f32"), ("f64", "f16")])
def test_a_select_and_scatter_may_have_two_types(operand, source, form):
    text = """func.func @main(%x: tensor<4xA>, %s: tensor<2xB>, %i: tensor<B>) -> tensor<4xB> {
      %y = hlo.select_and_scatter %x, %s, %i strides = [1] low = [0] high = [0] window = [3]
          base_dilations = [1] window_dilations = [1] : tensor<4xB> (%a: tensor<A>, %b: tensor<A>) {
        %wins = hlo.compare %a, %b direction = "GE" : tensor<i1>
        hlo.return %wins
      }, (%a: tensor<B>, %b: tensor<B>) {
        %sum = hlo.add %a, %b : tensor<B>
        hlo.return %sum
      }
      func.return %y : tensor<4xB>
    }""".replace("A", operand).replace("B", source)
    a, b = (np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in (operand, source))
    arguments = np.array([1, 5, 2, 0], a), np.array([100, 200], b), np.array(1, b)
    (y,) = on_xla(exported(text, form), *arguments)
    assert_array_equal(y, np.array([1, 301, 1, 1], b), strict=True)
