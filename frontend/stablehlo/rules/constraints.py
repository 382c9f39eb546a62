"""What StableHLO demands of an op beyond what `hlo` does. MHLO and HLO text are more lenient.

A name such as `gather_c7` is constraint (C7) of `gather` in the specification, and `rng_i3` the
type of the input (I3) of `rng`. A bare op stands for a rule that only StableHLO's verifier has.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, shape_of
from xhlo.dialects.types.elements import S32, Kind
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport, field_of, types_of
from xhlo.frontend.stablehlo.syntax.attributes import Dictionary, Record
from xhlo.frontend.stablehlo.syntax.literals import Dense

Test: TypeAlias = Callable[[StatementImport, Sequence[Tensor]], object]
"""Whether an op with these operands meets a constraint. It has as many as its rule takes."""


class Constraint(NamedTuple):
    name: str
    message: str
    holds: Test


CONSTRAINTS: dict[str, list[Constraint]] = defaultdict(list)


def require_constraints(op: StatementImport, operands: Sequence[Tensor]) -> None:
    for name, message, holds in CONSTRAINTS.get(op.name, ()):
        require(holds(op, operands), message, name)


def _demand(names: str, message: str, holds: Test) -> None:
    for name in names.split():
        op = re.sub(r"_[ci]\d+$", "", name)
        CONSTRAINTS[f"stablehlo.{op}"].append(Constraint(name * (name != op), message, holds))


# Elements.


def _takes(kinds: Kind) -> Test:
    return lambda op, xs: xs[0].element.kind in kinds


def _are_alike(xs: Sequence[Tensor]) -> bool:
    return len({x.element for x in xs}) <= 1


def _are_floats(xs: Sequence[Tensor]) -> bool:
    return all(x.element.kind is Kind.FLOAT for x in xs)


_demand("abs_i1 sign_i1", "the operand must be signed", _takes(Kind.SIGNED | Kind.INEXACT))
_demand("real_i1 imag_i1", "the operand must be a float or complex", _takes(Kind.INEXACT))
_demand("iota", "the result must hold numbers", lambda op, xs: op.element.bits > 1)
_demand(
    "bitcast_convert_c2",
    "the operand and the result must both be complex, or neither",
    lambda op, xs: (xs[0].element.kind is Kind.COMPLEX) == (op.element.kind is Kind.COMPLEX),
)
_demand(
    "convolution_c27 dynamic_conv_c27",
    "both operands must have one element type, or be 8-bit floats",
    lambda op, xs: _are_alike(xs[:2]) or all(x.element.name.startswith("f8") for x in xs[:2]),
)
_demand(
    "select_and_scatter_c1",
    "the operand and the source must have one element type, or be floats",
    lambda op, xs: op.quantized or _are_alike(xs[:2]) or _are_floats(xs[:2]),
)
for _name, _first in ("dynamic_slice_c3", 1), ("dynamic_update_slice_c5", 2):
    _demand(
        _name, "the start indices must have one type", lambda op, xs, k=_first: _are_alike(xs[k:])
    )


# Dimensions and sizes.


def _is_sorted(dimensions: Dims) -> bool:
    return list(dimensions) == sorted(dimensions)


def _has_fitting_hints(op: StatementImport, operands: Sequence[Tensor]) -> bool:
    hints = [d for k in ("", "non") for d in op.integers(f"known_{k}expanding_dimensions", ())]
    return len(set(hints) & set(range(len(operands[0].shape)))) == len(hints)


for _names, _field in {
    "gather_c7 dynamic_gather_c6": "collapsed_slice_dims",
    "gather_c10 dynamic_gather": "operand_batching_dims",
    "scatter_c10": "inserted_window_dims",
    "scatter_c12": "input_batching_dims",
}.items():
    _demand(
        _names, f"{_field} must be sorted", lambda op, _, k=_field: _is_sorted(op.integers(k, ()))
    )

_demand(
    "dynamic_broadcast_in_dim",
    "the known expanding and nonexpanding dimensions must be distinct ones of the operand",
    _has_fitting_hints,
)
_demand(
    "map_c3",
    "dimensions must list those of the inputs, in order",
    lambda op, xs: not xs or op.integers("dimensions") == tuple(range(len(xs[0].shape))),
)
_demand(
    "reduce_window_c4 select_and_scatter_c4",
    "window_dimensions must have an entry for each dimension of the operand",
    lambda op, xs: len(op.integers("window_dimensions", ())) == len(xs[0].shape),
)
_demand(
    "reduce_window_i2",
    "each init value must be a scalar",
    lambda op, xs: len(xs) % 2 or not any(x.shape for x in xs[len(xs) // 2 :]),
)
_demand("select_and_scatter_i3", "the init value must be a scalar", lambda op, xs: not xs[2].shape)
_demand(
    "rng_i3 dynamic_iota_i1 dynamic_reshape_i2 dynamic_broadcast_in_dim_i2",
    "the shape must be a vector with an entry for each dimension of the result",
    lambda op, xs: xs[-1].shape == (op.rank,),
)
for _names, _first in ("dynamic_pad_c2 dynamic_gather_c11", 2), ("real_dynamic_slice", 1):
    _demand(
        _names,
        "each list of sizes must be a vector with an entry for each dimension of the operand",
        lambda op, xs, k=_first: {x.shape for x in xs[k:]} == {(len(xs[0].shape),)},
    )
_demand(
    "set_dimension_size",
    "the size must be an s32 scalar",
    lambda op, xs: (xs[1].shape, xs[1].element) == ((), S32),
)


# Products.


def _algorithm(op: StatementImport) -> Record:
    return op.get("algorithm", Record, Record())


_demand(
    "dot_general_c11 convolution_c24 dynamic_conv_c24 dot",
    "precision_config must have at most two entries",
    lambda op, xs: len(op.listed("precision_config")) <= 2,
)
_demand(
    "dot_general_c21",
    "with an algorithm, each precision must be DEFAULT",
    lambda op, xs: not _algorithm(op) or all(p == "DEFAULT" for p in op.listed("precision_config")),
)
for _k, _field in enumerate(("lhs_precision_type", "rhs_precision_type", "accumulation_type"), 8):
    _demand(
        f"dot_general_i{_k}",
        f"{_field} must be a float type",
        lambda op, xs, k=_field: re.match(r"[bt]?f\d", field_of(_algorithm(op), k, str, "f32")),
    )
for _k, _field in enumerate(
    ("lhs_component_count", "rhs_component_count", "num_primitive_operations"), 22
):
    _demand(
        f"dot_general_c{_k}",
        f"{_field} must be positive",
        lambda op, xs, k=_field: field_of(_algorithm(op), k, int, 1) > 0,
    )
_demand(
    "dynamic_conv_c4",
    "the padding must have two columns, and a row for each spatial dimension",
    lambda op, xs: xs[2].shape == (len(xs[0].shape) - 2, 2),
)


# Collectives and transfers.


def _members(op: StatementImport) -> Dims | None:
    """Those of all groups, with the -1 that pads short ones. Axes of a mesh give None."""
    is_matrix = isinstance(op.attributes.get("replica_groups"), Dense)
    return op.integers("replica_groups") if is_matrix else None


def _leaves_no_gap(op: StatementImport, operands: Sequence[Tensor]) -> bool:
    members = [member for member in _members(op) or () if member != -1]
    return set(members) <= set(range(len(members)))


def _has_global_ids(op: StatementImport) -> bool:
    return op.get("use_global_device_ids", bool, False)


def _has_channel_type(with_host: int) -> Test:
    return lambda op, xs: (
        op.get("type", int, 0) == (with_host if op.get("is_host_transfer", bool, False) else 1)
    )


def _has_layouts(op: StatementImport, operands: Sequence[Tensor]) -> bool:
    layouts = op.attributes.get("layout", ((),) * (len(op.declared) - 1))
    return isa(layouts, tuple[tuple[int, ...], ...]) and len(layouts) == len(op.declared) - 1


for _names, _field in {
    "all_gather all_reduce all_to_all reduce_scatter": "replica_groups",
    "collective_broadcast collective_reduce": "replica_groups",
    "collective_permute": "source_target_pairs",
}.items():
    _demand(_names, f"{_field} is missing", lambda op, xs, k=_field: k in op.attributes)
_demand(
    "all_gather_c4 all_to_all_c7 reduce_scatter_c5",
    "replica_groups must not be padded with -1",
    lambda op, xs: -1 not in (_members(op) or ()),
)
_demand(
    "all_gather_c4 all_reduce_c3 all_to_all_c7 reduce_scatter_c5 collective_reduce_c2",
    "replica_groups must number their members from 0 up, with no gap",
    _leaves_no_gap,
)
_demand(
    "all_gather_c3 all_reduce_c2 reduce_scatter_c4 collective_reduce",
    "with use_global_device_ids, replica_groups must not be empty",
    lambda op, xs: not _has_global_ids(op) or _members(op) != (),
)
_demand("all_to_all_c8", "replica_groups must not be empty", lambda op, xs: _members(op) != ())
for _names, _least in (
    ("all_reduce_c4 reduce_scatter_c6 collective_reduce", 1),
    ("all_gather_c5", 0),  # StableHLO's verifier allows 0 here, though its specification does not.
):
    _demand(
        _names,
        "with use_global_device_ids, the channel's handle must be positive",
        lambda op, xs, least=_least: not _has_global_ids(op) or op.get("handle", int, 0) >= least,
    )
_demand("collective_broadcast_c3 collective_reduce", "there must be an operand", lambda op, xs: xs)
_demand("send_c5", "the channel's type must be 2 to the host, and else 1", _has_channel_type(2))
_demand("recv_c5", "the channel's type must be 3 from the host, and else 1", _has_channel_type(3))
_demand(
    "infeed",
    "the results must be tensors, and then one token",
    lambda op, xs: (
        [type.name for type in op.declared] == [*["tensor"] * (len(op.declared) - 1), "hlo.token"]
    ),
)
_demand("infeed", "layout must have a list of dimensions for each array", _has_layouts)

_ASYNCHRONOUS = re.compile(r"all_.*|collective_.*|reduce_scatter|(dynamic_(update_)?)?slice")

_demand(
    "async_start_c1",
    "the body must be one op and a return",
    lambda op, xs: len(op.bodies[0].statements) == 2,
)
_demand(
    "async_start_c2",
    "only a collective or a slice can be asynchronous",
    lambda op, xs: _ASYNCHRONOUS.fullmatch(op.bodies[0].statements[0].kind),
)


# Calls.


def _is_laid_out(op: StatementImport, name: str, types: Sequence[Attribute]) -> bool:
    """Whether each of `types` is no tuple, and has a layout of its rank. A token's is empty."""
    ranks = [len(shape_of(type)) if type.name == "tensor" else 0 for type in types]
    return name not in op.attributes or (
        not any(isinstance(type, TupleType) for type in types)
        and ranks == [len(op.as_integers(name, each)) for each in op.listed(name)]
    )


def _only_orders(op: StatementImport) -> bool:
    """Such a call may take a future, which has no layout, but is read as its array."""
    return op.get("call_target_name", str) == "control_dep"


def _results(op: StatementImport) -> Sequence[Attribute]:
    """A lone tuple stands for its elements."""
    only = op.declared[0] if len(op.declared) == 1 else None
    return only.types.data if isinstance(only, TupleType) else op.declared


def _has_fitting_config(op: StatementImport, operands: Sequence[Tensor]) -> bool:
    kind = Dictionary if op.get("api_version", int, 1) == 4 else str
    return isinstance(op.attributes.get("backend_config", kind()), kind)


_demand(
    "composite_c1",
    "the name must have a namespace, as in my.op",
    lambda op, xs: re.fullmatch(r"(?a)[A-Za-z]\w*(\.[\w$]+)+", op.get("name", str, "no.name")),
)
_demand(
    "custom_call",
    "operand_layouts and result_layouts need each other",
    lambda op, xs: ("operand_layouts" in op.attributes) == ("result_layouts" in op.attributes),
)
_demand(
    "custom_call",
    "operand_layouts must order the dimensions of each operand, and none may be a tuple",
    lambda op, xs: _only_orders(op) or _is_laid_out(op, "operand_layouts", types_of(xs)),
)
_demand(
    "custom_call",
    "result_layouts must order the dimensions of each result, and none may be a nested tuple",
    lambda op, xs: _is_laid_out(op, "result_layouts", _results(op)),
)
_demand(
    "custom_call",
    "backend_config must be a dictionary if api_version is 4, and else a string",
    _has_fitting_config,
)
