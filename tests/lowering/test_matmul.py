"""Dots and convolutions on the CPU agree exactly with the interpreter.

The inputs are small integers, so that no order of the sums rounds.
"""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytest
from contractions import einsum, masked_scores, numbers
from machines import pipeline_on
from xdsl.dialects.builtin import ModuleOp

import xhlo
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.builder import Tensor, build_module, concatenate
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of, tensor
from xhlo.dialects.types.elements import (
    BF16,
    C128,
    F16,
    F32,
    F64,
    PRED,
    S8,
    S16,
    S32,
    U8,
    U32,
    Element,
)
from xhlo.driver import compiler
from xhlo.lowering.llvm.machine import Machine, with_processor
from xhlo.machine.target import Target
from xhlo.runtime import abi


def dot(formula: str, element: Element = F32, result: Element | None = None, **n: int) -> ModuleOp:
    types = [tensor([n[d] for d in side], element) for side in re.split(",|->", formula)[:2]]
    return build_module(partial(einsum, formula, element=result), *types)


def check(module: ModuleOp, *arguments: np.ndarray[Any, Any]) -> None:
    rng = np.random.default_rng(0)
    arguments = arguments or tuple(numbers(arg.type, rng) for arg in hlo.entry_of(module).args)
    expected = xhlo.compile(module, "interpreter")(*arguments)
    np.testing.assert_equal(xhlo.compile(module, cache=False)(*arguments), expected)


def lowered(module: ModuleOp, target: Target) -> ModuleOp:
    compiler.lower(module, target)
    return module


@pytest.mark.parametrize(
    ("formula", "sizes"),
    [
        ("ik,kj->ij", {"i": 131, "j": 307, "k": 1100}),
        ("ki,jk->ij", {"i": 101, "j": 75, "k": 130}),
        ("k,kj->j", {"j": 1003, "k": 517}),
        ("ik,k->i", {"i": 1003, "k": 517}),
        ("k,k->", {"k": 300_001}),
        ("ki,kj->ij", {"i": 5, "j": 7, "k": 40_000}),
        ("bik,bkj->bij", {"b": 900, "i": 3, "j": 5, "k": 11}),
    ],
)
def test_chosen_plan(formula: str, sizes: dict[str, Any]) -> None:
    check(dot(formula, **sizes))


@pytest.mark.parametrize(
    ("element", "result"),
    [(BF16, BF16), (F16, F32), (F64, F32), (C128, C128), (S8, U32), (U8, S8), (PRED, PRED)],
    ids=str,
)
def test_element_types(element: Element, result: Element) -> None:
    check(dot("ik,kj->ij", element, result, i=13, j=19, k=300))


@pytest.mark.parametrize(("element", "value"), [(S8, -127), (U8, 255)], ids=str)
def test_bytes_sum_exactly_beyond_the_precision_of_f32(element: Element, value: int) -> None:
    module = dot("ik,kj->ij", element, S32, i=7, j=20, k=5001)
    check(module, *(np.full(shape, value, element.dtype) for shape in ((7, 5001), (5001, 20))))


@pytest.mark.parametrize("fields", [1, 2, 4])
@pytest.mark.parametrize("element", [S8, U8, S16], ids=str)
@pytest.mark.parametrize("formula", ["ik,kj->ij", "ki,jk->ij"])
def test_small_integers_in_words(formula: str, element: Element, fields: int) -> None:
    module, rng = dot(formula, element, S32, i=33, j=50, k=600), np.random.default_rng(0)
    a, b = (numbers(arg.type, rng) for arg in hlo.entry_of(module).args)
    a[:3, :3] = b[:3, :3] = element.limits[0]
    run = xhlo.compile(module, passes=pipeline_on(dot_fields=fields))
    np.testing.assert_equal(run(a, b), xhlo.compile(module, "interpreter")(a, b))


@pytest.mark.parametrize(
    ("triple", "cpu", "instruction"),
    [
        ("x86_64-linux-gnu", "haswell", "vfmadd"),
        ("x86_64-linux-gnu", "cascadelake", "vpdpwssd"),
        ("x86_64-linux-gnu", "alderlake", "vpdpwssd"),
        ("aarch64-linux-gnu", "neoverse-n1", "sdot"),
        ("aarch64-linux-gnu", "cortex-a72", "fmla"),
    ],
)
def test_bytes_take_the_processors_dot_product(triple: str, cpu: str, instruction: str) -> None:
    target = with_processor(Target(), cpu, triple)
    program, machine = (
        compiler.lower(dot("ik,kj->ij", S8, S32, i=64, j=64, k=256), target),
        Machine(target),
    )
    assert instruction in machine.assembly(machine.optimize(machine.parse(program.host_ir)))


@pytest.mark.parametrize("rows", [1, 70])
def test_products_that_share_an_operand_are_one_kernel(rows: int) -> None:
    def main(x: Tensor, gate: Tensor, up: Tensor, third: Tensor) -> list[Tensor]:
        return [(x @ gate).maximum(0) * (x @ up), x @ third + 1]

    module = build_module(main, tensor((rows, 300), F32), *[tensor((300, 270), F32)] * 3)
    check(module)
    arguments = [
        numbers(arg.type, np.random.default_rng(1)) + k
        for k, arg in enumerate(hlo.entry_of(module).args)
    ]
    run = xhlo.compile(module, cache=False)
    np.testing.assert_equal(
        run.bind(dict(enumerate(arguments[1:], 1)))(arguments[0]), run(*arguments)
    )
    assert sum(name.startswith("dot") for name in loop.kernels_of(lowered(module, Target()))) == 1


def test_a_product_of_its_siblings_result_waits_for_it() -> None:
    def main(x: Tensor, w: Tensor) -> Tensor:
        return ((x @ w) & 7) @ w + x @ w

    check(build_module(main, tensor((90, 90), S32), tensor((90, 90), S32)))


def test_infinities_stay_in_their_rows_and_columns() -> None:
    a, b = np.ones((13, 20), np.float32), np.ones((20, 19), np.float32)
    a[-1, -1], b[0, -1] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        check(dot("ik,kj->ij", i=13, j=19, k=20), a, b)


def test_producers_and_several_consumers() -> None:
    def main(x: Tensor, h: Tensor, w: Tensor, bias: Tensor) -> list[Tensor]:
        y = concatenate([x, h.reverse(1)], 1) @ (w * 2).pad([1, 0], [0, 3]) + bias
        return [y, y.maximum(0).reshape(21, 1, 43)]

    shapes = (21, 11), (21, 30), (40, 40), (43,)
    check(build_module(main, *(tensor(shape, F32) for shape in shapes)))


@pytest.mark.parametrize("rule", ["causal", "band", "padding", "unmasked too"])
def test_tiles_are_skipped_only_where_a_mask_discards_them(rule: str) -> None:
    check(masked_scores(rule))
    ops = all_ops(lowered(masked_scores(rule), Target()))
    searches = any(isinstance(op, loop.ReduceOp) and PRED.type in op.result_types for op in ops)
    assert searches == (rule != "unmasked too")


@pytest.mark.parametrize("size", [131, 1200])
def test_zeros_of_a_triangular_factor_still_meet_infinities(size: int) -> None:
    rng = np.random.default_rng(0)
    a = np.tril(numbers(tensor((2, size, size), F32), rng))
    b = numbers(tensor((2, size, 64), F32), rng)
    a[0, 3, 100], a[0, 40, -1], b[1, -1, -1] = 1, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        check(dot("bik,bkj->bij", b=2, i=size, j=64, k=size), a, b)


@pytest.mark.parametrize("element", [F32, F64], ids=str)
def test_the_least_number_at_the_end_of_a_row_is_no_zero(element: Element) -> None:
    a, b = np.full((256, 256), -0.0, element.dtype), np.ones((256, 64), element.dtype)
    a[7, -1] = -np.finfo(element.dtype).smallest_subnormal
    check(dot("ik,kj->ij", element, i=256, j=64, k=256), a, b)


def test_a_result_does_not_overwrite_a_factor() -> None:
    def step(_: Tensor, y: Tensor) -> Tensor:
        return (y @ y + y) & 0xFFFF

    def main(x: Tensor) -> Tensor:
        return x.builder.for_loop(9, step, x)[0]

    check(build_module(main, tensor((150, 150), S32)))


def test_a_factor_that_a_given_fusion_takes_twice_is_not_overwritten() -> None:
    text = """
    step {
      a = s32[150,150] parameter(0)
      b = s32[150,150] parameter(1)
      p = s32[150,150] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT s = s32[150,150] add(p, b)
    }
    ENTRY main {
      x = s32[150,150] parameter(0)
      y = s32[150,150] negate(x)
      z = s32[150,150] fusion(y, y), kind=kOutput, calls=step
      ROOT t = s32[150,150] transpose(z), dimensions={1,0}
    }"""
    check(xhlo.parse(text))


@pytest.mark.parametrize("element", [F32, C128], ids=str)
@pytest.mark.parametrize("formula", ["ik,kj->ij", "ki,jk->ij"])
def test_large_products_fit_the_stack_and_feed_many_threads(formula: str, element: Element) -> None:
    target = replace(Target(), vector_bits=512, vector_registers=32)
    module = lowered(dot(formula, element, i=4000, j=3000, k=5000), target)
    (kernel,) = loop.kernels_of(module).values()
    ops = all_ops(kernel)
    scratch = sum(bytes_of(op.result) for op in ops if isinstance(op, loop.AllocOp))
    (tasks,) = (op for op in ops if isinstance(op, loop.ForOp) and op.kind == "parallel")
    assert scratch <= abi.KERNEL_STACK_BYTES
    assert (tasks.trip_count or 0) >= 128
