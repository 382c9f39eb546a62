"""The custom calls in which JAX asserts shapes, and spells ops whose settings are symbolic."""

import re
from collections.abc import Sequence

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import require_lengths
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import Kind
from xhlo.errors import ArgumentError
from xhlo.frontend.artifacts import PLATFORM_INDEX
from xhlo.frontend.stablehlo.rules.folds import edges
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, apply_rule, rule

NEED_SIZES = {
    *("shape_assertion", PLATFORM_INDEX, "stablehlo.dynamic_reduce_window"),
    *("stablehlo.dynamic_top_k", "stablehlo.dynamic_rng_bit_generator"),
}
"""Their rules are those of ops of the same names."""


def without_shape_operands(op: StatementImport, arguments: Sequence[Tensor]) -> Sequence[Tensor]:
    """Declares the results' shapes, which some operands are there only to give."""
    if "indices_of_shape_operands" not in op.attributes:
        return arguments
    positions = op.integers("indices_of_shape_operands")
    integers = [k for k, x in enumerate(arguments) if x.element.kind in Kind.INTEGER]
    is_valid = all(k in integers for k in positions)
    require(is_valid, "indices_of_shape_operands must be positions of operands that are integers")
    op.declare_shapes([op.sizes(arguments[k]) for k in positions])
    layouts = op.listed("operand_layouts")
    op.attributes["operand_layouts"] = (*(x for k, x in enumerate(layouts) if k not in positions),)
    return [x for k, x in enumerate(arguments) if k not in positions]


@rule("shape_assertion")
def shape_assertion(op: StatementImport, condition: Tensor, *inputs: Tensor) -> Results:
    message = op.get("error_message", str)
    if not op.size(condition):
        values = {f"{{{k}}}": str(op.size(x)) for k, x in enumerate(inputs)}
        raise ArgumentError(re.sub(r"\{\d+\}", lambda m: values.get(m[0], m[0]), message))
    return ()


@rule(PLATFORM_INDEX)
def platform_index(op: StatementImport) -> Results:
    """Any platform can run the ops for the CPU."""
    names, own = (
        op.get("backend_config", str).split(","),
        op.context.platform().removesuffix("-sim"),
    )
    found = [names.index(name) for name in (own, "cpu") if name in names]
    return op.constant([*found, 0][0], op.element)


@rule("dynamic_top_k")
def dynamic_top_k(op: StatementImport, x: Tensor, k: Tensor) -> Results:
    return op.emit(hlo.TopKOp, x, k=op.size(k), largest=True)


@rule("dynamic_rng_bit_generator")
def dynamic_rng_bit_generator(op: StatementImport, state: Tensor, shape: Tensor) -> Results:
    op.declare_shapes([state.shape, op.sizes(shape)])
    return apply_rule("rng_bit_generator", op, [state])


@rule("dynamic_reduce_window")
def dynamic_reduce_window(op: StatementImport, *operands: Tensor) -> Results:
    require(len(operands) >= 7 and len(operands) % 2, "expected inputs, inits and five lists")
    *others, padding = list(operands)
    values, lists = others[:-4], others[-4:]
    callees = op.listed("called_computations")
    require_lengths(1, called_computations=callees)
    scalars = [tensor((), x.element) for x in values[len(values) // 2 :]]
    reducer = op.region(lambda *xs: op.call(str(callees[0]), xs, scalars), scalars * 2)
    names = "window", "strides", "base_dilations", "window_dilations"
    settings = dict(zip(names, map(op.sizes, lists), strict=True)) | edges(op.sizes(padding))
    return op.emit(hlo.ReduceWindowOp, *values, regions=[reducer], **settings)
