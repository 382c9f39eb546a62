"""Reads a `custom_call`. What its target stands for is in `frontend/custom_calls`."""

import re
from collections.abc import Sequence
from functools import partial
from typing import cast

from xdsl.ir import Attribute, Region

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened, tuple_type
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims
from xhlo.errors import UnsupportedError
from xhlo.frontend.custom_calls import TARGETS, Call, expand, flat_aliases
from xhlo.frontend.stablehlo.notes import hints_in
from xhlo.frontend.stablehlo.rules.dynamic_calls import NEED_SIZES, without_shape_operands
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport, filled, types_of
from xhlo.frontend.stablehlo.rules.table import Results, apply_rule, rule
from xhlo.frontend.stablehlo.syntax.attributes import Dictionary
from xhlo.frontend.stablehlo.syntax.statements import kind_of

_ALIAS = re.compile(
    r"#\w+\.output_operand_alias<\s*output_tuple_indices\s*=\s*\[([\d\s,]*)\]\s*,"
    r"\s*operand_index\s*=\s*(\d+)\s*,\s*operand_tuple_indices\s*=\s*\[([\d\s,]*)\]\s*>"
)

_FOR_THE_CALLEE = ("called_computations", "mhlo.literal", "result_tilings")
"""Attributes that a registered function would need, and has no way to get."""


@rule("custom_call", only_tensors=False)
def custom_call(op: StatementImport, *arguments: Tensor) -> Results:
    target, config = op.get("call_target_name", str), _config(op)
    arguments = (*without_shape_operands(op, arguments),)
    if target == "stablehlo.dynamic_approx_top_k":  # Its results' shapes tell its last operand.
        target, arguments = "ApproxTopK", arguments[:-1]
    if target in NEED_SIZES:
        op.name = target
        op.attributes.ignore("api_version", "has_side_effect", "operand_layouts")
        return apply_rule(kind_of(target), op, arguments)
    if op.is_open and target in TARGETS and arguments and arguments[0].value.type.name == "tensor":
        # These work element by element or row by row, and `expand` checks the outcome.
        op.declare_shapes([filled(shape, arguments[0].shape) for shape in op.open_shapes])
    called = [partial(_region, op, str(name)) for name in op.listed("called_computations")]
    is_typed = "mhlo.backend_config" in op.attributes
    settings = {
        "has_side_effect": op.get("has_side_effect", bool, False),
        "operand_layouts": _layouts(op, "operand_layouts", types_of(arguments)),
        "result_layouts": _layouts(op, "result_layouts", op.types),
        "aliases": _aliases(op, arguments),
        "api_version": max(op.get("api_version", int, 1), hlo.CustomCallOp.TYPED_FFI * is_typed),
    }
    # An op that a version of StableHLO lacks is written as a call, with its attributes in one.
    if (kind := kind_of(target)) not in (target, op.kind):
        op.name, op.kind = target, kind
        op.attributes |= op.get("mhlo.attributes", Dictionary, Dictionary())
        return apply_rule(kind, op, arguments)
    if target in TARGETS:
        types, hints = list(flattened(op.types)), hints_in(op.attributes)
        call = Call(op, target, config, types, called, hints, op.context.meshes)
        results = iter(expand(call, [leaf for x in arguments for leaf in x.leaves()]))
        return [op.nested(type, results) for type in op.types]
    for name in _FOR_THE_CALLEE:
        if op.attributes.get(name, ()) != ():
            raise UnsupportedError(f"{name} cannot be passed to the custom call {target!r}")
    return op.emit(
        hlo.CustomCallOp, *arguments, types=op.types, target=target, config=config, **settings
    )


def _region(
    op: StatementImport, callee: str, parameters: Sequence[Attribute], result: Attribute
) -> Region:
    return op.region(lambda *arguments: op.call(callee, arguments, [result]), parameters)


def _config(op: StatementImport) -> str:
    """A string, or the text of a dictionary. JAX keeps the latter under a name of its own."""
    configs = [
        config.text if isinstance(config, Dictionary) else op.get(name, str)
        for name in ("backend_config", "mhlo.backend_config")
        if (config := op.attributes.get(name, "")) != ""
    ]
    require(len(configs) < 2, "a custom call cannot have backend_config and mhlo.backend_config")
    return "".join(configs)


def _layouts(op: StatementImport, name: str, types: Sequence[Attribute]) -> list[Dims]:
    """StableHLO gives a token an empty layout, and `hlo` none."""
    tokens = {k for k, type in enumerate(flattened(types)) if isinstance(type, hlo.TokenType)}
    return [op.as_integers(name, each) for k, each in enumerate(op.listed(name)) if k not in tokens]


def _aliases(op: StatementImport, arguments: Sequence[Tensor]) -> list[Dims]:
    def paths(alias: object) -> tuple[Dims, Dims]:
        found = _ALIAS.fullmatch(str(alias))
        require(found, "output_operand_aliases must be a list of output_operand_alias")
        into_result, *into_operands = cast(re.Match[str], found).groups()
        return _numbers(into_result), _numbers(",".join(into_operands))

    result = op.types[0] if len(op.types) == 1 else tuple_type(op.types)
    listed = op.listed("output_operand_aliases")
    return flat_aliases(map(paths, listed), result, types_of(arguments))


def _numbers(text: str) -> Dims:
    return tuple(map(int, re.findall(r"\d{1,19}", text)))
