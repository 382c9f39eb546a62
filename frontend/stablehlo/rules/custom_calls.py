"""Custom calls. Some are only a way to spell an op or an annotation."""

from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.arrays import Dims, element_of, shape_of, tensor
from xhlo.dialects.elements import PRED
from xhlo.dialects.hlo.base import flattened, require_dimensions
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.op import require
from xhlo.errors import UnsupportedError
from xhlo.frontend.annotations import ANNOTATIONS, MANUAL_EDGES, UNDEFINED
from xhlo.frontend.stablehlo.rules.movement import prefix
from xhlo.frontend.stablehlo.rules.site import Site, types_of
from xhlo.frontend.stablehlo.rules.table import RULES, Results, apply_rule, rule
from xhlo.frontend.stablehlo.syntax.attributes import Dictionary
from xhlo.frontend.stablehlo.syntax.statements import kind_of


@rule("custom_call", only_tensors=False)
def custom_call(op: Site, *arguments: Tensor) -> Results:
    target = op.get("call_target_name", str)
    if target in MANUAL_EDGES:
        hints = op.get("mhlo.frontend_attributes", Dictionary, Dictionary())
        if types_of(arguments) != op.types or "unreduced" in hints.text:
            raise UnsupportedError(f"{target} over more than one device is not supported")
    if target in ANNOTATIONS:
        return arguments
    if target in UNDEFINED:
        return [_zeros(op, type) for type in op.types]
    if (kind := kind_of(target)) != target and kind != op.kind:
        op.name, op.kind = target, kind
        op.attributes |= op.get("mhlo.attributes", Dictionary, Dictionary())
        return apply_rule(kind, op, arguments)
    if (kind := f"@{target}") in RULES:
        op.attributes |= op.get("mhlo.backend_config", Dictionary, Dictionary())
        return apply_rule(kind, op, arguments)
    config = op.attributes.get("backend_config") or op.attributes.get("mhlo.backend_config", "")
    return op.emit(
        hlo.CustomCallOp,
        *arguments,
        types=op.types,
        target=target,
        config=config.text if isinstance(config, Dictionary) else str(config),
        has_side_effect=op.get("has_side_effect", bool, False),
        operand_layouts=_layouts(op, "operand_layouts", types_of(arguments)),
        result_layouts=_layouts(op, "result_layouts", op.types),
    )


def _zeros(op: Site, type: Attribute) -> Tensor:
    if isinstance(type, TupleType):
        return op.emit(hlo.TupleOp, *(_zeros(op, item) for item in type.types))[0]
    if isinstance(type, hlo.TokenType):
        return op.emit(hlo.AfterAllOp)[0]
    return op.constant(0, element_of(type), shape_of(type))


def _layouts(op: Site, name: str, types: Sequence[Attribute]) -> list[Dims]:
    """StableHLO gives a token an empty layout, and `hlo` none."""
    layouts = cast(Sequence[object], op.get(name, tuple, ()))
    tokens = {k for k, type in enumerate(flattened(types)) if isinstance(type, hlo.TokenType)}
    return [op.as_integers(name, each) for k, each in enumerate(layouts) if k not in tokens]


@rule("@TopK")
def top_k(op: Site, operand: Tensor) -> Results:
    """`k` is the length of the results' rows."""
    shapes = [shape_of(type) for type in op.types if type.name == "tensor"]
    require(shapes and shapes[0], "TopK gives values and indices")
    return op.emit(hlo.TopKOp, operand, k=shapes[0][-1])


@rule("@ApproxTopK")
def approximate_top_k(op: Site, *operands: Tensor) -> Results:
    """The exact answer: the inputs sorted, and cut to size. Their init values are not needed."""
    inputs, along = operands[: len(operands) // 2], op.get("reduction_dim", int)
    comparators = cast(Sequence[object], op.get("called_computations", tuple))
    require(len(comparators) == 1, "ApproxTopK needs one comparator")
    require(
        [type.name for type in op.types] == ["tensor"] * len(inputs),
        "ApproxTopK gives a tensor for each input",
    )

    def compare(*pairs: Tensor) -> Results:
        return op.emit(hlo.CallOp, *pairs, types=[tensor((), PRED)], callee=str(comparators[0]))

    comparator = op.region(compare, [tensor((), each.element) for each in inputs for _ in range(2)])
    ordered = op.emit(hlo.SortOp, *inputs, regions=[comparator], dimension=along)
    require_dimensions("reduction_dim", (along,), len(shape := shape_of(op.types[0])))
    return [prefix(each, along, shape[along]) for each in ordered]
