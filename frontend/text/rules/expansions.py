"""The rules of the opcodes that have no op of their own, and are spelled out in simpler ones."""

from collections.abc import Sequence

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import describe, element_of, tensor
from xhlo.dialects.types.elements import F32, U64
from xhlo.frontend.text.attributes import read_dimension
from xhlo.frontend.text.instruction_import import InstructionImport, Value, types_in
from xhlo.frontend.text.rules.table import rule
from xhlo.frontend.text.scanner import Scanner
from xhlo.frontend.text.shapes import leaves

_SEED_SPACING = (1 << 40) + 1
"""XLA's generator counts up from the state's first word, our seed, so seeds must lie far apart."""


@rule("rng-get-and-update-state")
def rng_state(b: InstructionImport) -> Value:
    b.attribute("delta", Scanner.integer)
    b.values(0)
    (state,) = b.graph().emit(
        hlo.CustomCallOp, types=[tensor([2], U64)], target="xhlo.rng_state", has_side_effect=True
    )
    return (state * [_SEED_SPACING, 1]).value


@rule("scan")
def scan_along(b: InstructionImport) -> Value:
    from xhlo.frontend.scan import scan

    graph, computation = b.graph(), b.computation("to_apply")
    operands = [Tensor(graph, operand) for operand in b.arrays()]
    along = b.attribute("dimensions", read_dimension)
    count = len(operands) - b.attribute("num_carries", Scanner.integer)
    require(0 < count <= len(operands), "expected inputs, and then num_carries init values")
    manner = b.flag("is_reverse"), b.flag("is_associative")

    def body(items: Sequence[Tensor]) -> list[Tensor]:
        arguments = [item.value for item in items]
        b.check_arguments(computation, arguments)
        root = b.importer.inline(computation, arguments, graph.point.block)
        return [Tensor(graph, value) for value in leaves(root)]

    inputs, inits, types = operands[:count], operands[count:], types_in(b.declared())
    results = scan(graph, body, inputs, inits, types, along, *manner)
    return b.bundle([result.value for result in results])


@rule("ragged-dot")
def grouped_dot(b: InstructionImport) -> Value:
    from xhlo.frontend.ragged_dot import ragged_dot

    lhs, rhs, sizes = b.tensors(b.arrays(3))
    element = element_of(b.declared_array().type)
    ragged = b.attribute("lhs_ragged_dims", Scanner.integers)
    group = b.attribute("rhs_group_dims", Scanner.integers, ())
    names = [name for name in hlo.DotOp.declared_settings() if name.endswith("_dims")]
    dims = {name: b.attribute(name, Scanner.integers, ()) for name in names}
    return ragged_dot(lhs, rhs, sizes, element, ragged, group, **dims).value


@rule("scaled-dot")
def scaled_dot(b: InstructionImport) -> Value:
    lhs, rhs, lhs_scales, rhs_scales = b.tensors(b.arrays(4))
    operands = _scaled(lhs, lhs_scales), _scaled(rhs, rhs_scales)
    (product,) = lhs.builder.emit(hlo.DotOp, *operands, **b.settings(hlo.DotOp))
    return product.convert(element_of(b.declared_array().type)).value


def _scaled(x: Tensor, scales: Tensor) -> Tensor:
    """Each scale covers a block of `x`."""
    blocks = list(zip(x.shape, scales.shape or [1] * len(x.shape), strict=False))
    require(
        len(scales.shape) in (0, len(x.shape)) and all(k and n % k == 0 for n, k in blocks),
        f"{describe(scales.value)} does not divide {describe(x.value)} into blocks",
    )
    split = tuple(size for n, k in blocks for size in (k, n // k))
    spread = scales.convert(F32).broadcast(split, range(0, 2 * len(scales.shape), 2))
    return x.convert(F32) * spread.reshape(*x.shape)
