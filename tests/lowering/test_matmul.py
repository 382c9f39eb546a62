"""Dots and convolutions on the CPU agree exactly with the interpreter, whichever plan runs them.

The inputs are small integers, so that no order of the sums rounds.
"""

import random
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

import xhlo
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.builder import Tensor, build_module, concatenate
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of, tensor
from xhlo.dialects.types.elements import (
    BF16,
    C64,
    C128,
    F16,
    F32,
    F64,
    PRED,
    S8,
    S32,
    S64,
    U8,
    U32,
    Element,
    Kind,
)
from xhlo.driver import compiler
from xhlo.lowering.cpu.matmul import search, skeleton
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.llvm import machine
from xhlo.machine import processors
from xhlo.machine.target import Target
from xhlo.runtime import abi


def einsum(formula: str, a: Tensor, b: Tensor, element: Element | None = None) -> Tensor:
    left, right, result = re.split(",|->", formula)
    batch = [d for d in left if d in right and d in result]
    summed = [d for d in left if d not in result]
    order = batch + [d for d in left + right if d not in batch + summed]
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    (product,) = a.builder.emit(
        hlo.DotOp,
        a,
        b,
        types=[tensor([sizes[d] for d in order], element or a.element)],
        lhs_batch_dims=[left.index(d) for d in batch],
        rhs_batch_dims=[right.index(d) for d in batch],
        lhs_contracting_dims=[left.index(d) for d in summed],
        rhs_contracting_dims=[right.index(d) for d in summed],
    )
    return product.transpose(*map(order.index, result))


def dot(formula: str, element: Element = F32, result: Element | None = None, **n: int) -> ModuleOp:
    types = [tensor([n[d] for d in side], element) for side in re.split(",|->", formula)[:2]]
    return build_module(partial(einsum, formula, element=result), *types)


def convolution(rng: random.Random) -> ModuleOp:
    """In any layout, with any window and groups."""
    rank = rng.choice([1, 2, 2, 3])

    def each(*choices: int) -> list[int]:
        return rng.choices(choices, k=rank)

    groups, by_batch = rng.choice([1, 1, 2, 9]), rng.random() < 0.3
    inputs, outputs = rng.choice([1, 3, 10, 17]), rng.choice([1, 2, 9, 20]) * groups
    window = each(1, 2, 3, 4) if inputs > 9 else each(10, 11) if rank == 1 else each(4, 5)
    image = [rng.randint(1, 3) * (groups if by_batch else 1), inputs * (1 if by_batch else groups)]
    image += [2 * taps + rng.randint(1, 24 // rank**2 + 1) for taps in window]
    orders = [rng.sample(range(rank + 2), rank + 2) for _ in range(3)]
    is_transposed = rng.random() < 0.4
    settings: dict[str, Any] = {
        **dict(zip(("lhs_dims", "rhs_dims", "result_dims"), orders, strict=True)),
        "strides": each(1) if is_transposed else each(1, 1, 2, 3),
        "base_dilations": each(1, 2, 3) if is_transposed else each(1, 1, 1, 2),
        "window_dilations": each(1) if is_transposed else each(1, 1, 2),
        "low": each(-1, 0, 1, 2),
        "high": each(-1, 0, 1, 2),
        "reversed": [d for d in range(rank) if rng.random() < 0.3],
        "batch_group_count" if by_batch else "feature_group_count": groups,
    }
    types = [
        tensor([sizes[order.index(d)] for d in range(rank + 2)], F32)
        for sizes, order in zip((image, [outputs, inputs, *window]), orders, strict=False)
    ]

    def main(x: Tensor, w: Tensor) -> list[Tensor]:
        return x.builder.emit(hlo.ConvolutionOp, x, w, **settings)

    return build_module(main, *types)


def contraction(rng: random.Random) -> ModuleOp:
    """With up to two axes of each role, in any order, and with a producer and a consumer."""
    sizes = {d: rng.choice([1, 2, 3, 5]) for d in "bcijk"}
    sizes |= {d: rng.choice([1, 4, 7, 16, 33, 50]) for d in "mn"} | {"z": rng.randint(10, 70)}
    used = [d for d in sizes if d in "mnz" or rng.random() < 0.4]
    sides = [[d for d in used if d in role] for role in ("bcimkz", "bcjnkz", "bcijmn")]
    left, right, result = ("".join(rng.sample(side, len(side))) for side in sides)
    element = rng.choice([F32, F32, F32, F64, C64, S32, S8, S64])

    def main(a: Tensor, b: Tensor) -> Tensor:
        return einsum(f"{left},{right}->{result}", a + 1 if rng.random() < 0.3 else a, b) * 2

    return build_module(main, *(tensor([sizes[d] for d in s], element) for s in (left, right)))


def numbers(type: Attribute, rng: np.random.Generator) -> np.ndarray[Any, Any]:
    element, shape = element_of(type), shape_of(type)
    if element.kind in Kind.INTEGER:
        return rng.integers(*element.limits, shape, element.dtype, endpoint=True)
    values = rng.integers(-3, 4, shape)
    if element.kind is Kind.COMPLEX:
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(values > 2 if element is PRED else values).astype(element.dtype)


def check(module: ModuleOp, *arguments: np.ndarray[Any, Any]) -> None:
    rng = np.random.default_rng(0)
    arguments = arguments or tuple(numbers(arg.type, rng) for arg in hlo.entry_of(module).args)
    expected = xhlo.compile(module, "interpreter")(*arguments)
    np.testing.assert_equal(xhlo.compile(module, cache=False)(*arguments), expected)


def lowered(module: ModuleOp, target: Target) -> ModuleOp:
    compiler.lower(module, target)
    return module


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("make", [contraction, convolution])
def test_any_plan(
    make: Callable[[random.Random], ModuleOp], seed: int, monkeypatch: pytest.MonkeyPatch
) -> None:
    """The cost model may be wrong, and the result still right: on the tiles of any processor."""
    rng = random.Random(seed)

    def any_plan(matrices: Matrices, _: object) -> Plan:
        drafts = [plan for view in matrices.views() for plan in search.drafts(view, False)]
        plan = search.blocked(rng.choice(drafts), *rng.choices([8, 24, 50, 1000], k=3))
        return search.shared(plan, rng.choice([1, 1, 3]))

    vectors = rng.choice([processors.SSE, processors.AVX2, processors.AVX512, processors.NEON])
    monkeypatch.setattr(machine, "_host_vectors", lambda: vectors)
    monkeypatch.setattr(skeleton, "choose_plan", any_plan)
    check(make(rng))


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


def masked_scores(rule: str) -> ModuleOp:
    def main(q: Tensor, k: Tensor, lengths: Tensor) -> list[Tensor]:
        scores = einsum("bik,bjk->bij", q, k) * 2
        i, j = (q.builder.iota(scores.shape[d]).broadcast(scores.shape, [d]) for d in (1, 2))
        if rule == "padding":
            return [scores.like(9).where(j > (lengths & 63)[:, None, None], scores)]
        masked = scores.where((i >= j) & (i - j < 20) if rule == "band" else i >= j, -7)
        return [masked, scores] if rule == "unmasked too" else [masked]

    return build_module(main, tensor((3, 53, 80), F32), tensor((3, 75, 80), F32), tensor((3,), S32))


@pytest.mark.parametrize("rule", ["causal", "band", "padding", "unmasked too"])
def test_tiles_are_skipped_only_where_a_mask_discards_them(rule: str) -> None:
    check(masked_scores(rule))
    ops = all_ops(lowered(masked_scores(rule), Target()))
    searches = any(isinstance(op, loop.ReduceOp) and S32.type in op.result_types for op in ops)
    assert searches == (rule != "unmasked too")


@pytest.mark.parametrize("size", [131, 1200])
def test_zeros_of_a_triangular_factor_still_meet_infinities(size: int) -> None:
    rng = np.random.default_rng(0)
    a = np.tril(numbers(tensor((2, size, size), F32), rng))
    b = numbers(tensor((2, size, 64), F32), rng)
    a[0, 3, 100], a[0, 40, -1], b[1, -1, -1] = 1, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        check(dot("bik,bkj->bij", b=2, i=size, j=64, k=size), a, b)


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


def recurrence(is_weight_updated: bool) -> ModuleOp:
    def step(_: Tensor, h: Tensor, w: Tensor) -> list[Tensor]:
        return [einsum("ik,jk->ij", h, w).maximum(-2).minimum(2), -w if is_weight_updated else w]

    def main(h: Tensor, w: Tensor) -> Tensor:
        return h.builder.for_loop(9, step, h, w)[0]

    return build_module(main, tensor((16, 70), F32), tensor((70, 70), F32))


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_weight_is_packed_before_a_loop_that_leaves_it_alone(is_updated: bool) -> None:
    check(recurrence(is_updated))
    entry = hlo.entry_of(lowered(recurrence(is_updated), Target()))
    before = [op.kernel for op in entry.body.block.ops if isinstance(op, loop.LaunchOp)]
    assert any(name.startswith("pack") for name in before) != is_updated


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
