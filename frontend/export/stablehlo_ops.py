"""The name and the attributes that each op has in StableHLO.

An op that is in neither table has its own name, and each of its settings is an attribute.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened
from xhlo.dialects.hlo.collectives import Groups
from xhlo.dialects.types.arrays import Dims, element_of, is_array, rank_of, row_major
from xhlo.dialects.types.elements import BY_NAME, Element, Kind
from xhlo.errors import Error, UnsupportedError
from xhlo.frontend.export.functions import IN_CHLO
from xhlo.frontend.opcodes import RENAMED
from xhlo.frontend.precision import Algorithm
from xhlo.frontend.stablehlo.syntax.attributes import AttributeParser
from xhlo.frontend.stablehlo.syntax.scanner import quoted
from xhlo.frontend.stablehlo.syntax.structs import DOT_FIELDS
from xhlo.frontend.text.aliases import paths_of
from xhlo.frontend.text.literals import nested
from xhlo.frontend.text.shapes import bundle, shape_of_type

Attributes: TypeAlias = Mapping[str, object]
"""A string is an attribute's text, and a tuple an array of integers. None is left out."""

UNIT = object()
"""An attribute that is only a name."""

_LONGEST_LISTED = 64
"""Elements. A longer constant is a string of its bytes."""

NAMES: dict[type[hlo.HloOp], str] = {
    hlo.BroadcastOp: "stablehlo.broadcast_in_dim",
    hlo.DotOp: "stablehlo.dot_general",
    hlo.ElidedConstantOp: "stablehlo.constant",
    hlo.OptBarrierOp: "stablehlo.optimization_barrier",
    hlo.ConditionalOp: "stablehlo.case",
    hlo.CallOp: "func.call",
    hlo.TopKOp: "chlo.top_k",
    hlo.StochasticConvertOp: "mhlo.stochastic_convert",
    **{kind: f"c{kind.name}" for kind in (*IN_CHLO, hlo.ErfOp)},
}


def spelled(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return f"{value} : i64"
        case tuple():
            items = ", ".join(map(str, cast(Dims, value)))
            return f"array<i64: {items}>" if items else "array<i64>"
        case list():
            return f"[{', '.join(map(spelled, cast(list[object], value)))}]"
        case dict():
            given = ((k, v) for k, v in cast(Attributes, value).items() if v is not None)
            return f"{{{', '.join(k if v is UNIT else f'{k} = {spelled(v)}' for k, v in given)}}}"
        case _:
            return str(value)


def word(text: str) -> str:
    """A symbol or a key, in quotes where it needs them."""
    return (
        text
        if text.isascii() and text.replace(".", "_").isidentifier() and text[0] != "."
        else quoted(text)
    )


def checked(text: str) -> str:
    """The text of an attribute that the input gave as a string."""
    parser = AttributeParser(text, "")
    try:
        parser.attribute()
        if parser.at_end and "//" not in text.rpartition('"')[2]:
            return text
    except (Error, RecursionError):
        pass
    raise UnsupportedError(f"{text!r} is not an attribute of StableHLO")


def _enum(kind: str, value: str) -> str:
    return f"#stablehlo<{kind} {value.upper()}>"


def _struct(kind: str, **fields: object) -> str:
    given = {k: [*cast(Dims, v)] if isinstance(v, tuple) else v for k, v in fields.items()}
    return f"#stablehlo.{kind}<{', '.join(f'{k} = {v}' for k, v in given.items() if v != [])}>"


def _matrix(rows: Iterable[Sequence[int]], width: int = 0) -> str:
    """Short rows are filled up with -1."""
    rows = list(rows)
    width = max(map(len, rows), default=width)
    full = [[*row, *[-1] * (width - len(row))] for row in rows]
    return f"dense<{full or ''}> : tensor<{len(rows)}x{width}xi64>"


def layout(order: Sequence[int]) -> str:
    return f"dense<{list(order) or ''}> : tensor<{len(order)}xindex>"


def _number(value: Any, element: Element) -> str:
    if element.kind is not Kind.FLOAT:
        return str(bool(value) if element.kind is Kind.BOOL else int(value)).lower()
    with np.errstate(invalid="ignore"):
        if not np.isfinite(exact := np.float64(value)):
            return f"0x{int.from_bytes(value.tobytes(), 'little'):0{element.bits // 4}X}"
    return np.format_float_scientific(value if element.bits == 32 else exact, trim="0")


def _literal(op: hlo.ConstantOp) -> str:
    element, array = element_of(op.result), op.array
    if not array.size:
        return ""
    if not op.is_splat and array.size > _LONGEST_LISTED and element.bits >= 8:
        return f'"0x{memoryview(op.literal.data[1]).hex()}"'
    words = [
        _number(x, element.part) for x in np.frombuffer(op.literal.data[1], element.part.dtype)
    ]
    return nested(words, element, () if op.is_splat else array.shape, "[]")


def _window(op: hlo.WindowedOp, **names: str) -> Attributes:
    padding = _matrix(zip(op.low, op.high, strict=True), 2)
    return {"window_strides": op.strides, "padding": padding, **_renamed(op, **names)}


def _renamed(op: hlo.HloOp, **names: str) -> Attributes:
    return {name: getattr(op, setting) for name, setting in names.items()}


def _precision(op: hlo.ProductOp) -> Attributes:
    return {"precision_config": [_enum("precision", level) for level in op.precision] or None}


def _algorithm(op: hlo.DotOp) -> str:
    algorithm = Algorithm.named(op.algorithm, element_of(op.lhs), element_of(op.rhs))
    lhs, rhs, sums = (BY_NAME[name].type if name in BY_NAME else name for name in algorithm[:3])
    return _struct(
        "dot_algorithm",
        lhs_precision_type=lhs,
        rhs_precision_type=rhs,
        accumulation_type=sums,
        lhs_component_count=1,
        rhs_component_count=1,
        num_primitive_operations=algorithm.products,
        allow_imprecise_accumulation=spelled(op.algorithm.endswith("fast_accum")),
    )


def _dot(op: hlo.DotOp) -> Attributes:
    numbers = _struct("dot", **{field: getattr(op, name) for name, field in DOT_FIELDS.items()})
    request = {"algorithm": _algorithm(op)} if op.algorithm else _precision(op)
    return {"dot_dimension_numbers": numbers, **request}


def _convolution(op: hlo.ConvolutionOp) -> Attributes:
    def labels(dims: Dims, letters: str) -> str:
        names = [*letters, *map(str, range(len(dims) - 2))]
        return f"[{', '.join(names[dims.index(d)] for d in range(len(dims)))}]"

    lhs, rhs, result = map(labels, (op.lhs_dims, op.rhs_dims, op.result_dims), ("bf", "oi", "bf"))
    flags = ", ".join(spelled(d in op.reversed) for d in range(len(op.strides)))
    return {
        "dimension_numbers": f"#stablehlo.conv<{lhs}x{rhs}->{result}>",
        **_window(op, lhs_dilation="base_dilations", rhs_dilation="window_dilations"),
        "window_reversal": f"array<i1: {flags}>" if op.reversed else None,
        "feature_group_count": op.feature_group_count,
        "batch_group_count": op.batch_group_count,
        **_precision(op),
    }


def _indexed(op: hlo.HloOp, name: str, own: str) -> Attributes:
    """A gather or a scatter. All settings but its `own` one are fields of a struct."""
    fields = op.settings
    return {own: fields.pop(own), name: _struct(op.opcode, **fields)}


def _custom_call(op: hlo.CustomCallOp) -> Attributes:
    def layouts(types: Sequence[Attribute], given: Groups) -> list[str] | None:
        rest, leaves = iter(given), flattened(types)
        orders = (next(rest, row_major(rank_of(x))) if is_array(x) else () for x in leaves)
        return list(map(layout, orders)) if op.operand_layouts or op.result_layouts else None

    outputs = paths_of(bundle([*map(shape_of_type, op.result_types)]))
    inputs = paths_of((*map(shape_of_type, op.operand_types),))
    aliases = [
        f"#stablehlo.output_operand_alias<output_tuple_indices = {list(outputs[o])}, "
        f"operand_index = {inputs[i][0]}, operand_tuple_indices = {list(inputs[i][1:])}>"
        for o, i in op.aliases
    ]
    is_typed = op.api_version == op.TYPED_FFI
    return {
        "call_target_name": quoted(op.target),
        "has_side_effect": op.has_side_effect or None,
        "backend_config": checked(op.config or "{}") if is_typed else quoted(op.config),
        "api_version": f"{op.api_version} : i32",
        "operand_layouts": layouts(op.operand_types, op.operand_layouts),
        "result_layouts": layouts(op.result_types, op.result_layouts),
        "output_operand_aliases": aliases or None,
    }


def channel(handle: int, kind: int = 1) -> str:
    """The kinds are 1 between devices, 2 to the host and 3 from it."""
    return _struct("channel_handle", handle=handle, type=kind)


def _message(op: hlo.ChannelOp) -> Attributes:
    kind = 1 if not op.is_host_transfer else 2 if isinstance(op, hlo.SendOp) else 3
    return {
        "channel_handle": channel(op.channel_id, kind),
        "is_host_transfer": op.is_host_transfer,
        "source_target_pairs": _matrix(op.source_target_pairs) if op.source_target_pairs else None,
    }


def _groups(op: hlo.GroupedOp, **names: str) -> Attributes:
    return {"replica_groups": _matrix(op.replica_groups), **_renamed(op, **names)}


def _batch_norm(op: hlo.BatchNormOp) -> Attributes:
    epsilon = _number(np.float32(op.epsilon), BY_NAME["f32"])
    return {"epsilon": f"{epsilon} : f32", "feature_index": op.feature_index}


def attributes_of(op: hlo.HloOp) -> Attributes:
    if special := _ATTRIBUTES.get(type(op)):
        return special(op)
    return {RENAMED.get(type(op), {}).get(name, name): v for name, v in op.settings.items()}


_ATTRIBUTES: dict[type[hlo.HloOp], Callable[[Any], Attributes]] = {
    hlo.AllGatherOp: lambda op: _groups(op, all_gather_dim="dimension"),
    hlo.AllReduceOp: _groups,
    hlo.AllToAllOp: lambda op: _groups(
        op, split_dimension="dimension", concat_dimension="dimension", split_count="pieces"
    ),
    hlo.BatchNormGradOp: _batch_norm,
    hlo.BatchNormInferenceOp: _batch_norm,
    hlo.BatchNormTrainingOp: _batch_norm,
    hlo.CollectiveBroadcastOp: _groups,
    hlo.CollectivePermuteOp: lambda op: {"source_target_pairs": _matrix(op.source_target_pairs, 2)},
    hlo.CompareOp: lambda op: {
        "comparison_direction": _enum("comparison_direction", op.direction),
        "compare_type": _enum("comparison_type", "TOTALORDER") if op.total_order else None,
    },
    hlo.ConstantOp: lambda op: {"value": f"dense<{_literal(op)}> : {op.result.type}"},
    hlo.ConvolutionOp: _convolution,
    hlo.CustomCallOp: _custom_call,
    hlo.DotOp: _dot,
    hlo.ElidedConstantOp: lambda op: {"value": f"dense_resource<__elided__> : {op.result.type}"},
    hlo.FftOp: lambda op: op.settings | {"fft_type": _enum("fft_type", op.fft_type)},
    hlo.GatherOp: lambda op: _indexed(op, "dimension_numbers", "slice_sizes"),
    hlo.GetTupleElementOp: lambda op: {"index": f"{op.index} : i32"},
    hlo.MapOp: lambda op: {"dimensions": tuple(range(rank_of(op.result)))},
    hlo.PartitionIdOp: lambda op: {},
    hlo.RecvOp: _message,
    hlo.ReducePrecisionOp: lambda op: {k: f"{bits} : i32" for k, bits in op.settings.items()},
    hlo.ReduceScatterOp: lambda op: _groups(op, scatter_dimension="dimension"),
    hlo.ReduceWindowOp: lambda op: _window(
        op,
        window_dimensions="window",
        base_dilations="base_dilations",
        window_dilations="window_dilations",
    ),
    hlo.RngBitGeneratorOp: lambda op: {"rng_algorithm": _enum("rng_algorithm", op.algorithm)},
    hlo.RngOp: lambda op: {"rng_distribution": _enum("rng_distribution", op.distribution)},
    hlo.ScatterOp: lambda op: _indexed(op, "scatter_dimension_numbers", "unique_indices"),
    hlo.SelectAndScatterOp: lambda op: _window(op, window_dimensions="window"),
    hlo.SendOp: _message,
    hlo.SortOp: lambda op: op.settings | {"is_stable": True},
    hlo.TopKOp: lambda op: {"k": op.k},
    hlo.TriangularSolveOp: lambda op: (
        op.settings | {"transpose_a": _enum("transpose", op.transpose_a)}
    ),
    hlo.WhileOp: lambda op: {},
}
