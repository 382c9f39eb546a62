"""The aliases of a custom call, which both syntaxes give as paths into tuples."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Attribute

from xhlo.dialects.hlo.base import flattened, tuple_type
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims


def flat_aliases(
    paths: Iterable[tuple[Dims, Dims]], result: Attribute, operands: Sequence[Attribute]
) -> list[Dims]:
    """Pairs of a flat result and a flat operand. A path into `operands` starts with a position.

    With a result of `(f32[], (s32[], f32[]))`, the path `(1,)` names the flat results 1 and 2.
    """
    pairs: list[Dims] = []
    for into_result, into_operands in paths:
        outputs, inputs = _leaves(result, into_result), _leaves(tuple_type(operands), into_operands)
        require(len(outputs) == len(inputs), "the two sides of an alias must have one type")
        pairs += zip(outputs, inputs, strict=True)
    return pairs


def _leaves(type: Attribute, path: Dims) -> range:
    start = 0
    for k in path:
        items = type.types.data if isinstance(type, TupleType) else ()
        require(0 <= k < len(items), "an alias names an operand or a result that does not exist")
        start, type = start + len(list(flattened(items[:k]))), items[k]
    return range(start, start + len(list(flattened([type]))))
