"""Ops on quantised tensors, as ops on their integers and on floats.

An op that only moves elements moves the integers. Any other dequantises its operands, computes in
floats, and quantises its results, which is how the specification defines it. Most products can be
made in integers instead.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain, cycle, repeat
from typing import TypeAlias

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.elements import S32, S64, Element, Kind
from xhlo.frontend.stablehlo.rules.integer_products import integer_product, suits_integers
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, rule
from xhlo.frontend.stablehlo.syntax.quantization import Quantization
from xhlo.frontend.stablehlo.syntax.statements import Quantized

Apply: TypeAlias = Callable[[StatementImport, Sequence[Tensor]], Sequence[Tensor]]

FOLDING = (
    *("reduce", "reduce_window", "scatter", "select_and_scatter"),
    *("all_reduce", "reduce_scatter", "collective_reduce"),
)
"""Ops whose last region is a reducer, which computes in a quantised type of its own."""

_REARRANGING = (
    *("transpose", "reshape", "dynamic_reshape", "broadcast_in_dim", "dynamic_broadcast_in_dim"),
)
_MOVING = {
    **dict.fromkeys(("broadcast", "slice", "dynamic_slice", "real_dynamic_slice"), slice(1)),
    **dict.fromkeys(("reverse", "gather", "dynamic_gather", "torch_index_select"), slice(1)),
    **dict.fromkeys(("pad", "dynamic_pad", "dynamic_update_slice"), slice(2)),
    **dict.fromkeys(("concatenate", "all_gather", "all_to_all"), slice(None)),
    **{"select": slice(1, 3), "set_dimension_size": slice(1)},
}
"""Ops that move elements, with the operands that those come from."""

_PRODUCTS = "dot", "dot_general", "convolution", "dynamic_conv"
_CONVERTING = "uniform_quantize", "uniform_dequantize", "convert"


def dequantize(x: Tensor, type: Quantization) -> Tensor:
    wide = S32 if type.storage.bits < 32 else S64
    centred = x.convert(wide) - _along_axis(x, type, type.zero_points, wide)
    return centred.convert(type.expressed) * _along_axis(x, type, type.scales, type.expressed)


def quantize(x: Tensor, type: Quantization) -> Tensor:
    require(x.element is type.expressed, f"{type} cannot stand for {x.element}")
    scales, zeros = (_along_axis(x, type, k, x.element) for k in (type.scales, type.zero_points))
    rounded = (x / scales + zeros).apply(hlo.RoundNearestEvenOp).convert(type.storage)
    # The convert saturates. A narrower range is applied to the integers, which hold it exactly.
    low, high = type.limits
    return rounded if type.limits == type.storage.limits else rounded.maximum(low).minimum(high)


def _along_axis(x: Tensor, type: Quantization, values: Sequence[float], element: Element) -> Tensor:
    if type.axis is None:
        return x.builder.constant(values[0], element)
    type.require_shape(x.shape)
    return x.builder.constant(values, element).broadcast(x.shape, [type.axis])


def _requantize(x: Tensor, old: Quantization, new: Quantization) -> Tensor:
    return x if old == new else quantize(dequantize(x, old), new)


@rule("uniform_quantize", "uniform_dequantize")
def change_of_type(op: StatementImport, x: Tensor) -> Results:
    """All the work is done around the rule, by `apply_quantized`."""
    side, types = "result", op.quantized and op.quantized.results
    if op.kind == "uniform_dequantize":
        side, types = "operand", op.quantized and op.quantized.operands
        require(not (op.quantized and any(op.quantized.results)), "the result must hold floats")
    require(types and all(types), f"the {side} of {op.name} must be quantised")
    return x


def apply_quantized(
    op: StatementImport, types: Quantized, operands: Sequence[Tensor], apply: Apply
) -> Sequence[Tensor]:
    """Emits an op that has quantised types, by what `apply` does for one that has none."""
    are_tensors = all(x.value.type.name == "tensor" for x in operands) and op.gives_tensors
    require(are_tensors, f"{op.name} takes and gives tensors")
    if op.kind not in (*_REARRANGING, *_PRODUCTS, *_CONVERTING, "add"):
        is_per_tensor = all(q.axis is None for q in (*types.operands, *types.results) if q)
        require(is_per_tensor, f"{op.name} is not defined on tensors quantised along an axis")
    if op.kind in _REARRANGING:
        results = apply(op, operands)
        op.declare_shapes([results[0].shape])
        _require_rearranged(op, operands[0].shape, types)
        return results
    if op.kind in FOLDING:
        return apply(op, _promoted(op, operands, types))
    if op.kind in _PRODUCTS:
        _require_product(op, operands, types)
        (left, right, *_), (lhs, rhs, *rest), result = types.operands, operands, types.results[0]
        if left and right and result and suits_integers(op, rhs, left, right):
            y = integer_product(op, lhs, rhs, left, right, lambda p, q: apply(op, [p, q, *rest])[0])
            return [quantize(y, result)]
    elif op.kind not in _CONVERTING:
        _require_alike(op, operands, types)
    if op.kind in _MOVING and len({*types.operands[_MOVING[op.kind]], *types.results}) == 1:
        return apply(op, operands)
    floats = [dequantize(x, q) if q else x for x, q in zip(operands, types.operands, strict=True)]
    op.declare_elements([q and q.expressed for q in types.results])
    results = zip(apply(op, floats), chain(types.results, repeat(None)), strict=False)
    return [quantize(x, q) if q else x for x, q in results]


def _promoted(op: StatementImport, operands: Sequence[Tensor], types: Quantized) -> list[Tensor]:
    """Each operand that goes into the reducer, in the type of the argument that takes it."""
    promoted, inputs = list(operands), list(range(len(operands)))
    if op.kind == "scatter" and inputs:
        del inputs[len(inputs) // 2]
    elif op.kind == "select_and_scatter":
        inputs = inputs[1:]
    elif op.get("has_dynamic_root", bool, False):
        inputs = inputs[:-1]
    for k, new in zip(inputs, cycle(types.reducer), strict=False):
        old = types.operands[k]
        if old and new and old.expressed is new.expressed and old.storage.bits <= new.storage.bits:
            promoted[k] = _requantize(operands[k], old, new)
        else:
            require(
                old == new, f"{old or 'a plain type'} cannot be promoted to {new or 'a plain one'}"
            )
    return promoted


def _require_alike(op: StatementImport, operands: Sequence[Tensor], types: Quantized) -> None:
    """The numbers that an op takes and gives may differ only in their scales and zero points."""
    elements = [*(x.element for x in operands), *op.elements]
    pairs = list(zip(elements, (*types.operands, *types.results), strict=True))
    require(
        all(q or element.kind not in Kind.INEXACT for element, q in pairs),
        "quantised tensors cannot be mixed with floats",
    )
    baselines = {(q.storage, q.expressed) for _, q in pairs if q}
    require(len(baselines) == 1, "the storage types or the expressed types differ")
    axes = {q.axis for q in types.operands if q} - {None}
    require(
        all(axes <= {q.axis} for q in types.results if q),
        "the result must be quantised along the axis that an operand is",
    )


def _require_product(op: StatementImport, operands: Sequence[Tensor], types: Quantized) -> None:
    """Either all three are quantised, or only `rhs`: the weights of a hybrid product."""
    require(len(operands) > 1 and types.results, f"{op.name} takes two tensors, and gives one")
    (lhs, rhs, *_), result = types.operands, types.results[0]
    if not rhs or bool(lhs) != bool(result):
        return require(False, "rhs must be quantised, and lhs and the result both or neither")
    floats = (
        (lhs.expressed, result.expressed) if lhs and result else (operands[0].element, op.element)
    )
    require(set(floats) == {rhs.expressed}, "the expressed types differ")
    require(not lhs or lhs.storage is rhs.storage, "the storage types of the operands differ")
    require(
        not lhs or lhs.axis is None or op.kind == "dot", "lhs must not be quantised along an axis"
    )
    result_axis = result.axis if result else None
    require(rhs.axis is not None or result_axis is None, "the result has an axis, but rhs has none")
    if op.kind == "dot_general":
        require(not any(rhs.zero_points), "the zero points of rhs must be 0", "dot_general_c15")
        is_free = rhs.axis not in op.integers("rhs_contracting_dimensions", ())
        require(is_free, "rhs is quantised along a contracting dimension", "dot_general_c16")
    elif op.kind != "dot":
        for k, axis, name in (
            (29, rhs.axis, "kernel_output_feature_dimension"),
            (30, result_axis, "output_feature_dimension"),
        ):
            is_feature = axis in (None, op.get(name, int, 0))
            require(is_feature, f"the axis of quantisation must be {name}", f"{op.kind}_c{k}")


def _require_rearranged(op: StatementImport, shape: Dims, types: Quantized) -> None:
    """The result must have the operand's quantisation, whose axis goes where its elements go."""
    expected, found = types.operands[0], types.results[0]
    if expected and expected.axis is not None and found:
        axis, sizes = expected.axis, op.shape
        if op.kind == "transpose":
            axis = op.integers("permutation").index(axis)
        elif op.kind.endswith("broadcast_in_dim"):
            axis = op.integers("broadcast_dimensions")[axis]
        else:
            axis, span = found.axis, (math.prod(shape[:axis]), shape[axis])
            is_kept = axis is not None and (math.prod(sizes[:axis]), sizes[axis]) == span
            require(is_kept, "the axis of quantisation must keep its elements", f"{op.kind}_c3")
        repeats = len(found.scales) if len(expected.scales) == 1 else 1
        scales, zero_points = expected.scales * repeats, expected.zero_points * repeats
        expected = expected._replace(axis=axis, scales=scales, zero_points=zero_points)
    require(found == expected, f"the result is {found or 'plain'}, expected {expected or 'plain'}")
