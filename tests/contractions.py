"""Programs of dots and convolutions, and inputs on which no order of their sums rounds."""

import random
import re
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, build_module
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.elements import (
    C64,
    F32,
    F64,
    PRED,
    S8,
    S32,
    S64,
    Element,
    Kind,
)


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


def masked_scores(rule: str) -> ModuleOp:
    def main(q: Tensor, k: Tensor, lengths: Tensor) -> list[Tensor]:
        scores = einsum("bik,bjk->bij", q, k) * 2
        i, j = (q.builder.iota(scores.shape[d]).broadcast(scores.shape, [d]) for d in (1, 2))
        if rule == "padding":
            return [scores.like(9).where(j > (lengths & 63)[:, None, None], scores)]
        masked = scores.where((i >= j) & (i - j < 20) if rule == "band" else i >= j, -7)
        return [masked, scores] if rule == "unmasked too" else [masked]

    return build_module(main, tensor((3, 53, 80), F32), tensor((3, 75, 80), F32), tensor((3,), S32))


def recurrence(is_weight_updated: bool) -> ModuleOp:
    def step(_: Tensor, h: Tensor, w: Tensor) -> list[Tensor]:
        return [einsum("ik,jk->ij", h, w).maximum(-2).minimum(2), -w if is_weight_updated else w]

    def main(h: Tensor, w: Tensor) -> Tensor:
        return h.builder.for_loop(9, step, h, w)[0]

    return build_module(main, tensor((16, 70), F32), tensor((70, 70), F32))
