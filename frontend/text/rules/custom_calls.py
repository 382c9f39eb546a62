"""Reads a `custom-call`. What its target stands for is in `frontend/custom_calls`."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Attribute, Block, Region

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, is_array, rank_of, row_major
from xhlo.errors import UnsupportedError
from xhlo.frontend.text.aliases import read_alias
from xhlo.frontend.text.instruction_import import InstructionImport, Value, arranged, types_in
from xhlo.frontend.text.notes import read_hints
from xhlo.frontend.text.rules.table import rule
from xhlo.frontend.text.scanner import Scanner, token
from xhlo.frontend.text.shapes import Leaf, Shape, leaves, read_shape, type_of
from xhlo.frontend.text.syntax import Computation

_API_VERSION = token(rf"(?i:API_VERSION_({'|'.join(hlo.CustomCallOp.API_VERSIONS)}))\b")

_CALLING = ("called_computations", "to_apply")
_FOR_THE_CALLEE = {
    *_CALLING,
    *("window", "dim_labels", "feature_group_count", "batch_group_count", "padding_type"),
    "literal",
}
"""Attributes that a registered function would need, and has no way to get."""


@rule("custom-call")
def custom_call(b: InstructionImport) -> Value:
    from xhlo.frontend.custom_calls import TARGETS, flat_aliases

    target, shape = b.attribute("custom_call_target", Scanner.string), b.declared()
    config, has_side_effect = b.text("backend_config"), b.flag("custom_call_has_side_effect")
    api_version = b.attribute("api_version", _read_api_version, 1)
    constraints = leaves(b.attribute("operand_layout_constraints", _read_shapes, ()))
    paths = b.attribute("output_to_operand_aliasing", _read_aliases, ())
    if target in TARGETS:
        return _expand(b, target, config)
    if refused := b.unread & _FOR_THE_CALLEE:
        b.fail(f"{min(refused)} cannot be passed to the custom call {target!r}", UnsupportedError)
    if any(leaf.is_tiled for leaf in (*constraints, *leaves(shape))):
        b.fail("a custom call cannot have tiled layouts", UnsupportedError)
    operands = [b.pack(operand) for operand in b.operands]
    aliases = flat_aliases(paths, type_of(shape), [operand.type for operand in operands])
    (result,) = b.emit(
        hlo.CustomCallOp,
        *operands,
        types=[type_of(shape)],
        target=target,
        config=config,
        has_side_effect=has_side_effect,
        operand_layouts=_layouts(constraints or _unconstrained(b, aliases), bool(constraints)),
        result_layouts=_layouts(leaves(shape)),
        aliases=aliases,
        api_version=api_version,
    )
    return b.unpack(result)


def _expand(b: InstructionImport, target: str, config: str) -> Value:
    from xhlo.frontend.custom_calls import Call, expand

    called = [each for name in _CALLING if name in b.unread for each in b.computations(name)]
    regions = [partial(_region, b, each) for each in called]
    hints = read_hints(b.importer.scanner, b.instruction.attributes.get("frontend_attributes"))
    types = types_in(b.declared())
    call = Call(b.graph(), target, config, types, regions, hints, b.importer.meshes)
    results = expand(call, b.tensors(leaves(tuple(b.operands))))
    return arranged((result.value for result in results), b.declared())


def _region(
    b: InstructionImport,
    computation: Computation,
    parameters: Sequence[Attribute],
    result: Attribute,
) -> Region:
    """A comparator of values alone is given their places too, and ignores them."""
    block = Block(arg_types=parameters)
    arguments = block.args[: len(computation.parameters)]
    b.check_arguments(computation, arguments)
    block.add_op(hlo.ReturnOp.make(leaves(b.importer.inline(computation, arguments, block))))
    return Region(block)


def _read_api_version(scanner: Scanner) -> int:
    name = scanner.read(_API_VERSION, "a version such as API_VERSION_TYPED_FFI")[1]
    return hlo.CustomCallOp.API_VERSIONS.index(name.upper())


def _read_shapes(scanner: Scanner) -> Shape:
    return scanner.listed(lambda: read_shape(scanner))


def _read_aliases(scanner: Scanner) -> Sequence[tuple[Dims, Dims]]:
    return scanner.listed(lambda: read_alias(scanner))


def _unconstrained(b: InstructionImport, aliases: Sequence[Dims]) -> list[Leaf]:
    """An operand is row-major, unless it lies in a result."""
    results = leaves(b.declared())
    shared = {operand: results[result] for result, operand in aliases}
    return [
        shared[k] if k in shared and shared[k].type == x.type else _row_major(x.type)
        for k, x in enumerate(leaves(tuple(b.operands)))
    ]


def _row_major(type: Attribute) -> Leaf:
    return Leaf(type, row_major(rank_of(type)) if is_array(type) else ())


def _layouts(shapes: Sequence[Leaf], are_constraints: bool = False) -> list[Dims]:
    """One for each array, or none if all just happen to be row-major."""
    layouts = [leaf.layout for leaf in shapes if is_array(leaf.type)]
    is_plain = all(layout == row_major(len(layout)) for layout in layouts)
    return [] if is_plain and not are_constraints else layouts
