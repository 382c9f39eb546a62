"""Random StableHLO programs on quantised tensors, each with a twin that has only floats.

The twin spells out what the specification says of each op: dequantise, compute, quantise. It shares
nothing with the importer's lowering. The operands of products have scales of a few bits, so their
float sums are exact, and the two programs agree whether or not a product is made in integers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.types.arrays import Dims, tensor
from xhlo.dialects.types.elements import BF16, BY_NAME, F16, F32, F64, S64, Element

_STORAGES = [BY_NAME[name] for name in (*["s8"] * 5, "u8", "u8", "s4", "u4", "s16", "s32")]
_SIZES = [1, 2, 3, 4, 5, 8, 16, 17, 32, 33, 64]
_ELEMENTWISE: dict[str, type[hlo.HloOp]] = {
    **{"add": hlo.AddOp, "subtract": hlo.SubtractOp, "multiply": hlo.MultiplyOp},
    **{"divide": hlo.DivideOp, "maximum": hlo.MaximumOp, "minimum": hlo.MinimumOp},
    **{"negate": hlo.NegateOp, "abs": hlo.AbsOp, "floor": hlo.FloorOp, "sqrt": hlo.SqrtOp},
}


@dataclass(frozen=True)
class _Scheme:
    storage: Element
    limits: tuple[int, int]
    expressed: Element
    axis: int | None
    scales: tuple[float, ...]
    zeros: Dims

    def __str__(self) -> str:
        pairs = ", ".join(map("{:.17e}:{}".format, self.scales, self.zeros))
        rest = f", {pairs}" if self.axis is None else f":{self.axis}, {{{pairs}}}"
        storage, (low, high) = self.storage.name.replace("s", "i"), self.limits
        return f"!quant.uniform<{storage}<{low}:{high}>:{self.expressed}{rest}>"

    def spread(self, x: Tensor, values: Sequence[float], element: Element) -> Tensor:
        along = [] if self.axis is None else [self.axis]
        return x.builder.constant(values if along else values[0], element).broadcast(x.shape, along)

    def floats(self, x: Tensor) -> Tensor:
        centred = x.convert(S64) - self.spread(x, self.zeros, S64)
        return centred.convert(self.expressed) * self.spread(x, self.scales, self.expressed)

    def integers(self, x: Tensor) -> Tensor:
        scaled = x / self.spread(x, self.scales, x.element) + self.spread(x, self.zeros, x.element)
        rounded = scaled.apply(hlo.RoundNearestEvenOp).convert(S64)
        return rounded.maximum(self.limits[0]).minimum(self.limits[1]).convert(self.storage)


@dataclass(frozen=True)
class _Value:
    name: str
    twin: Tensor
    """Its integers, if it has a `scheme`."""
    scheme: _Scheme | None

    @property
    def shape(self) -> Dims:
        return self.twin.shape

    @property
    def type(self) -> str:
        sizes = "".join(f"{n}x" for n in self.shape)
        return f"tensor<{sizes}{self.scheme or self.twin.element}>"

    @property
    def floats(self) -> Tensor:
        return self.scheme.floats(self.twin) if self.scheme else self.twin


class _Program:
    def __init__(self, rng: Random) -> None:
        self.rng, self.block, self.lines = rng, Block(), list[str]()
        self.builder = Builder(InsertPoint.at_end(self.block))
        self.parameters, self.arguments = list[_Value](), list[NDArray[Any]]()
        self.expressed = rng.choice([F32, F32, F32, F32, F64, BF16, F16])

    def scheme(
        self, shape: Dims, storage: Element | None = None, axis: int | None = None
    ) -> _Scheme:
        rng, storage = self.rng, storage or self.rng.choice(_STORAGES)
        low, high = storage.limits[0] + (rng.random() < 0.2), storage.limits[1]
        count, is_centred = 1 if axis is None else shape[axis], rng.random() < 0.3
        scales = [
            rng.choice([1, 1, 3, rng.uniform(1, 2)]) / 2 ** rng.randint(0, 6) for _ in range(count)
        ]
        zeros = [
            max(low, 0) if is_centred else rng.randint(max(low, -200), min(high, 200))
            for _ in scales
        ]
        return _Scheme(storage, (low, high), self.expressed, axis, tuple(scales), tuple(zeros))

    def parameter(self, shape: Dims, scheme: _Scheme | None) -> _Value:
        numbers = np.random.default_rng(self.rng.getrandbits(32))
        element = scheme.storage if scheme else self.expressed
        if scheme:
            array = numbers.integers(
                max(scheme.limits[0], -999), min(scheme.limits[1], 999) + 1, shape
            )
        else:
            array = numbers.integers(-16, 17, shape) / 4
        twin = self.block.insert_arg(tensor(shape, element), len(self.block.args))
        self.arguments.append(np.asarray(array).astype(element.dtype))
        self.parameters.append(_Value(f"%a{twin.index}", Tensor(self.builder, twin), scheme))
        return self.parameters[-1]

    def write(
        self,
        op: str,
        operands: Sequence[_Value],
        twin: Tensor,
        scheme: _Scheme | None,
        rest: str = "",
    ) -> _Value:
        result = _Value(f"%{len(self.lines)}", twin, scheme)
        names, types = (", ".join(getattr(x, what) for x in operands) for what in ("name", "type"))
        self.lines.append(
            f'{result.name} = "stablehlo.{op}"({names}) {rest} : ({types}) -> {result.type}'
        )
        return result

    def compute(
        self,
        op: str,
        operands: Sequence[_Value],
        floats: Tensor,
        scheme: _Scheme | None,
        rest: str = "",
    ) -> _Value:
        return self.write(op, operands, scheme.integers(floats) if scheme else floats, scheme, rest)

    def given(self, x: _Value, scheme: _Scheme | None) -> _Value:
        op = "uniform_quantize" if scheme else "uniform_dequantize"
        return x if scheme == x.scheme else self.compute(op, [x], x.floats, scheme)

    def per_tensor(self, x: _Value) -> tuple[_Value, _Scheme]:
        scheme = x.scheme if x.scheme and x.scheme.axis is None else self.scheme(x.shape)
        return self.given(x, scheme), scheme


def _requantize(p: _Program, x: _Value) -> _Value:
    axis = p.rng.choice([None, *range(len(x.shape))])
    return p.given(x, None if p.rng.random() < 0.2 else p.scheme(x.shape, axis=axis))


def _elementwise(p: _Program, x: _Value) -> _Value:
    (x, scheme), (name, kind) = p.per_tensor(x), p.rng.choice([*_ELEMENTWISE.items()])
    others = [p.parameter(x.shape, p.scheme((), scheme.storage))] * issubclass(kind, hlo.BinaryOp)
    floats = x.floats.apply(kind, *(y.floats for y in others))
    return p.compute(name, [x, *others], floats, p.scheme((), scheme.storage))


def _transpose(p: _Program, x: _Value) -> _Value:
    order, scheme = p.rng.sample(range(len(x.shape)), len(x.shape)), x.scheme
    if scheme and scheme.axis is not None:
        scheme = replace(scheme, axis=order.index(scheme.axis))
    rest = f"{{permutation = {_array(order)}}}"
    return p.write("transpose", [x], x.twin.transpose(order), scheme, rest)


def _concatenate(p: _Program, x: _Value) -> _Value:
    (x, scheme), d = p.per_tensor(x), p.rng.randrange(len(x.shape))
    y = p.parameter((*x.shape[:d], p.rng.randint(1, 3), *x.shape[d + 1 :]), scheme)
    twin = concatenate([x.twin, y.twin], d)
    return p.write("concatenate", [x, y], twin, scheme, f"{{dimension = {d} : i64}}")


def _factors(
    p: _Program, x: _Value, shape: Dims, output: int, may_shift: bool
) -> tuple[_Value, _Value, _Scheme | None]:
    """The operands of a product, and a scheme for its result, which has an axis if `rhs` may."""
    storage, axis = p.rng.choice(_STORAGES[:-2]), p.rng.choice([None, output])
    left, right = (p.scheme(shape, storage, each) for each in (None, axis))
    left = replace(left, scales=(2.0 ** -p.rng.randint(1, 5),))
    right = replace(
        right,
        scales=tuple(
            p.rng.choice([1, 1 if may_shift else 3]) / 2 ** p.rng.randint(3, 6)
            for _ in right.scales
        ),
    )
    if not (may_shift and p.rng.random() < 0.4):
        right = replace(right, limits=storage.limits, zeros=(0,) * len(right.zeros))
    x, weights = p.given(x, left), p.parameter(shape, right)
    if p.rng.random() < 0.25:  # A hybrid.
        return p.given(x, None), weights, None
    result = p.scheme((), p.rng.choice([storage, BY_NAME["s32"]]))
    return (
        x,
        weights,
        replace(result, scales=(result.scales[0] * (8 if result.storage.bits <= 8 else 1),)),
    )


def _dot(p: _Program, x: _Value) -> _Value:
    order = p.rng.sample(range(len(x.shape)), len(x.shape))
    summed, batch = order[:1], order[1 : 1 + (len(order) > 2 and p.rng.random() < 0.5)]
    places = p.rng.sample(range(len(batch) + 2), len(batch) + 2)
    sizes = [x.shape[d] for d in summed + batch] + [p.rng.choice(_SIZES)]
    shape = tuple(sizes[places.index(d)] for d in range(len(places)))
    x, weights, scheme = _factors(p, x, shape, places[-1], may_shift=False)
    dims = {
        "lhs_contracting": summed,
        "rhs_contracting": places[:1],
        "lhs_batch": batch,
        "rhs_batch": places[1:-1],
    }
    (floats,) = p.builder.emit(
        hlo.DotOp, x.floats, weights.floats, **{f"{k}_dims": v for k, v in dims.items()}
    )
    fields = ", ".join(
        f"{k.replace('batch', 'batching')}_dimensions = {v}" for k, v in dims.items()
    )
    rest = f"{{dot_dimension_numbers = #stablehlo.dot<{fields}>}}"
    return p.compute(
        "dot_general", [x, weights], floats, _for_result(p, scheme, weights, floats, -1), rest
    )


def _convolution(p: _Program, x: _Value) -> _Value:
    if len(x.shape) != 3:
        return x
    rng, (batch, _, features) = p.rng, x.shape
    name, count = rng.choice([("feature_group_count", features), ("batch_group_count", batch)])
    groups = {"feature_group_count": 1, "batch_group_count": 1, name: rng.choice([1, 1, count])}
    outputs = groups[name] * rng.choice([1, 2, 17] if groups[name] < 9 else [1])
    shape = rng.randint(1, 3), features // groups["feature_group_count"], outputs
    x, kernel, scheme = _factors(p, x, shape, 2, may_shift=True)
    low, high = rng.choice([0, 1, 2, -1]), rng.choice([0, 1, 2]) + 5 * (x.shape[1] < 6)
    stride, base, window = (rng.choice([1, 1, 2]) for _ in range(3))
    settings: dict[str, Any] = {"low": [low], "high": [high], "strides": [stride]}
    settings |= {"base_dilations": [base], "window_dilations": [window], **groups}
    settings |= {"lhs_dims": [0, 2, 1], "rhs_dims": [2, 1, 0], "result_dims": [0, 2, 1]}
    (floats,) = p.builder.emit(hlo.ConvolutionOp, x.floats, kernel.floats, **settings)
    rest = (
        "{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, "
        f"padding = dense<[[{low}, {high}]]> : tensor<1x2xi64>, "
        f"window_strides = {_array([stride])}, "
        f"lhs_dilation = {_array([base])}, rhs_dilation = {_array([window])}, "
        f"{', '.join(f'{k} = {n} : i64' for k, n in groups.items())}}}"
    )
    return p.compute(
        "convolution", [x, kernel], floats, _for_result(p, scheme, kernel, floats, 2), rest
    )


def _for_result(
    p: _Program, scheme: _Scheme | None, weights: _Value, y: Tensor, d: int
) -> _Scheme | None:
    if scheme and weights.scheme and weights.scheme.axis is not None and p.rng.random() < 0.5:
        return p.scheme(y.shape, scheme.storage, d % len(y.shape))
    return scheme


def _array(numbers: Sequence[int]) -> str:
    return f"array<i64: {', '.join(map(str, numbers))}>"


_MOVES: list[Callable[[_Program, _Value], _Value]] = [
    *(_requantize, _elementwise, _elementwise, _transpose, _concatenate),
    *(_dot, _dot, _convolution, _convolution),
]


def generate_quantized(rng: Random) -> tuple[str, ModuleOp, list[NDArray[Any]]]:
    """The text of a program, its twin, and arguments for both."""
    p, shape = _Program(rng), [rng.choice(_SIZES) for _ in range(rng.choice([1, 2, 2, 3, 3, 3]))]
    values = [p.parameter(tuple(shape), rng.choice([None, p.scheme(())]))]
    while len(values) < 3 or rng.random() < 0.7:
        x = rng.choice([x for x in values if 0 < math.prod(x.shape) <= 20_000] or values[:1])
        values.append(rng.choice(_MOVES)(p, x))
    names, types = (", ".join(getattr(x, what) for x in values[1:]) for what in ("name", "type"))
    head = ", ".join(f"{x.name}: {x.type}" for x in p.parameters)
    lines = [f"func.func @main({head}) -> ({types}) {{", *p.lines, f"return {names} : {types}"]
    twin = hlo.module_of(p.block, [x.twin.value for x in values[1:]])
    return "\n  ".join(lines) + "\n}\n", twin, p.arguments
