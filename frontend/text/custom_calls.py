"""Custom calls. Some are only a way to spell an op, an annotation or an edge of a `shard_map`."""

import re

from xhlo.dialects import hlo
from xhlo.dialects.arrays import rank_of, shape_of
from xhlo.errors import UnsupportedError
from xhlo.frontend.annotations import (
    ANNOTATIONS,
    INTO_MANUAL,
    MANUAL_EDGES,
    OUT_OF_MANUAL,
    UNDEFINED,
)
from xhlo.frontend.shardings import Sharding, read_shardings
from xhlo.frontend.text.builder import Builder, Value, has_shape
from xhlo.frontend.text.opcodes import BEYOND_XLA, BEYOND_XLA_PREFIX, OPS
from xhlo.frontend.text.rules import rule
from xhlo.frontend.text.scanner import STRING, Scanner
from xhlo.frontend.text.shapes import Leaf, Shape, bundle, leaves, read_shape, row_major, type_of

_HINT = re.compile(rf"xla\.sdy\.(\w+)=({STRING})")
_NAMED_MESH = re.compile(r"(?<![\w$.])([\w$.]++)\s*=\s*#sdy\.mesh(<[^<>]*>)")


@rule("custom-call")
def custom_call(b: Builder) -> Value:
    target, shape = b.attribute("custom_call_target", Scanner.string), b.declared()
    has_side_effect = b.flag("custom_call_has_side_effect")
    constraints = b.attribute("operand_layout_constraints", _read_shapes, ())
    b.unread.clear()
    if target in (INTO_MANUAL, OUT_OF_MANUAL) and (shardings := _shardings(b, target)):
        cross = Sharding.piece if target == INTO_MANUAL else Sharding.whole
        operands = b.tensors(leaves(tuple(b.operands)))
        return b.bundle([x.value for x in map(cross, shardings, operands)])
    if target in MANUAL_EDGES and not has_shape(bundle(b.operands), shape):
        b.fail(f"{target} over more than one device is not supported", UnsupportedError)
    if target in UNDEFINED:
        return b.zeros(shape)
    if target in ANNOTATIONS:
        return bundle(b.operands)
    if (opcode := target.removeprefix(BEYOND_XLA_PREFIX)) != target and opcode in BEYOND_XLA:
        return b.result(OPS[opcode], *b.arrays())
    if target == "TopK":
        return _top_k(b, shape)
    (result,) = b.emit(
        hlo.CustomCallOp,
        *map(b.pack, b.operands),
        types=[type_of(shape)],
        target=target,
        config=b.text("backend_config"),
        has_side_effect=has_side_effect,
        operand_layouts=_layouts(constraints),
        result_layouts=_layouts(shape),
    )
    return b.unpack(result)


def _read_shapes(scanner: Scanner) -> Shape:
    return scanner.listed(lambda: read_shape(scanner))


def _layouts(shape: Shape) -> list[tuple[int, ...]]:
    """One for each array, or none if all are row-major."""
    layouts = [leaf.layout for leaf in leaves(shape) if leaf.type.name == "tensor"]
    return layouts if any(layout != row_major(len(layout)) for layout in layouts) else []


def _top_k(b: Builder, shape: Shape) -> Value:
    values = shape[0] if isinstance(shape, tuple) and shape else None
    if not (isinstance(values, Leaf) and values.type.name == "tensor" and rank_of(values.type)):
        b.fail("TopK must give a tuple of values and indices")
    return b.result(hlo.TopKOp, *b.arrays(1), k=shape_of(values.type)[-1])


def _shardings(b: Builder, target: str) -> list[Sharding]:
    """One for each operand of an edge, if its frontend attributes list them."""
    attributes = _HINT.findall(b.text("frontend_attributes"))
    hints = {name: quoted[1:-1].replace("\\", "") for name, quoted in attributes}
    listed = hints.get("in_shardings" if target == INTO_MANUAL else "out_shardings")
    if listed is None:
        return []
    meshes = dict(_NAMED_MESH.findall(b.importer.header("frontend_attributes").replace("\\", "")))
    count = len(leaves(tuple(b.operands)))
    return read_shardings(listed, hints.get("manual_axes", ""), meshes, count)
