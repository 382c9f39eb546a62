"""The first elements of rows, in some order. An approximate answer is allowed; ours is exact."""

from collections.abc import Sequence

from xdsl.ir import Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import shape_of, tensor
from xhlo.dialects.types.elements import PRED, S32
from xhlo.frontend.custom_calls.table import Call, target

_OF_APPROXIMATION = (
    *("recall_target", "log2_reduction", "reduction_input_size_override", "is_fallback"),
    *("top_k", "aggregate_to_topk", "to_apply_type"),
)
"""Entries that say how rough the answer may be, or how long, which its type tells too."""


@target("TopK", "mhlo.topk", computations=range(2))
def top_k(call: Call, x: Tensor) -> Sequence[Tensor]:
    """`k` is the length of the results' rows. A comparator, if there is one, gives the order."""
    entries = call.entries("k", "largest", "is_stable", "order")
    shape, largest = shape_of(call.types[0]), entries.get("largest") != "false"
    require(shape and x.shape, f"{call.target} needs rows")
    if call.computations:
        # Only a stable sort in partial order must treat 0 and -0 as a tie.
        keeps_ties = (entries.get("order"), entries.get("is_stable")) == ("PARTIAL", "true")
        places = call.graph.iota(x.shape[-1], S32).broadcast(x.shape)
        comparator = _comparator(call, [x, places])
        if keeps_ties or (direction := _direction(comparator)) not in ("GT", "LT"):
            return _sorted_prefixes(call, [x, places], comparator, len(x.shape) - 1)
        largest = direction == "GT"
    return call.graph.emit(hlo.TopKOp, x, k=shape[-1], largest=largest)


@target("ApproxTopK", "PartialReduce", computations=range(1, 2))
def approximate_top_k(call: Call, first: Tensor, *others: Tensor) -> Sequence[Tensor]:
    """The operands are inputs, and then their init values, which an exact answer does not need."""
    along = call.entries("reduction_dim", *_OF_APPROXIMATION).get("reduction_dim")
    dimensions = {str(d): d for d in range(len(first.shape))}
    require(along in dimensions, "reduction_dim must be a dimension of the inputs")
    inputs = [first, *others][: (1 + len(others)) // 2]
    return _sorted_prefixes(call, inputs, _comparator(call, inputs), dimensions[str(along)])


def _comparator(call: Call, inputs: Sequence[Tensor]) -> Region:
    pairs = [tensor((), x.element) for x in inputs for _ in range(2)]
    return call.computations[0](pairs, tensor((), PRED))


def _direction(comparator: Region) -> str | None:
    """`GT` for a comparator that is just `a > b` on its first two arguments, and so on."""
    match [value.owner for value in yielded(comparator)]:
        case [hlo.CompareOp() as compare]:
            is_plain = tuple(map(_compared, compare.operands)) == comparator.block.args[:2]
            return compare.direction if is_plain else None
        case _:
            return None


def _compared(key: SSAValue) -> SSAValue:
    """XLA compares a float x in total order by the key `select(bits < 0, flipped, bits)`."""
    if isinstance(key.owner, hlo.SelectOp):
        bits = key.owner.on_false.owner
        if isinstance(bits, hlo.BitcastOp | hlo.BitcastConvertOp):
            return bits.operand
    return key


def _sorted_prefixes(
    call: Call, inputs: Sequence[Tensor], comparator: Region, along: int
) -> list[Tensor]:
    """The inputs sorted, and cut to the size of the call's results."""
    values = (x.value for x in inputs)
    ordered = call.graph.insert(hlo.SortOp.checked(*values, regions=[comparator], dimension=along))
    return [x[tuple(map(slice, shape_of(call.types[0])[: len(x.shape)]))] for x in ordered]
