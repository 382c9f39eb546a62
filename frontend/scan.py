"""A scan along one dimension, as a loop or a `reduce_window`. `hlo` has no op for it."""

from collections.abc import Callable, Sequence

from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import describe_all, require_dimensions
from xhlo.dialects.hlo.builder import Builder, Tensor, running_totals
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import shape_of, tensor

_COMMUTING = hlo.AddOp, hlo.MultiplyOp, hlo.MaximumOp, hlo.MinimumOp


def scan(
    builder: Builder,
    body: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    inputs: Sequence[Tensor],
    inits: Sequence[Tensor],
    types: Sequence[Attribute],
    along: int,
    is_reverse: bool,
    is_associative: bool,
) -> list[Tensor]:
    """The stacked outputs and then the final carries, which have these `types`.

    `body` takes a slice of each input, then the carries. It gives a slice of each output, then
    the next carries.
    """
    require(all(type.name == "tensor" for type in types), "the results must be tensors")
    stacked = types[: max(len(types) - len(inits), 0)]
    outputs = list(map(builder.zeros, stacked))
    for each in (*inputs, *outputs):
        require_dimensions("dimension", (along,), len(each.shape))
    lengths = {each.shape[along] for each in (*inputs, *outputs)}
    require(len(lengths) == 1, f"the inputs and outputs must have one size in dimension {along}")
    (length,) = lengths
    require(length < 1 << 31, f"cannot scan {length} elements")
    if length == 0:
        return [*outputs, *inits]

    def slice_type(x: Tensor) -> Attribute:
        return tensor(x.shape[:along] + x.shape[along + 1 :], x.element)

    if is_associative and len(inputs) == len(inits) == 1:
        (x,), (init,) = inputs, inits
        if list(types) == [x.value.type, slice_type(x)] and init.value.type == types[1]:
            totals = _in_parallel(body, x, init, along, is_reverse)
            if totals is not None:
                last = [0 if is_reverse or d != along else length - 1 for d in range(len(x.shape))]
                sizes = *x.shape[:along], 1, *x.shape[along + 1 :]
                return [totals, totals.dynamic_slice(last, sizes).reshape(*init.shape)]

    # Both slicing methods take only the last dimensions, here those from `along` on.
    def corner(x: Tensor, i: Tensor) -> list[Tensor | int]:
        return [i, *[0] * len(x.shape[along + 1 :])]

    def read(x: Tensor, i: Tensor) -> Tensor:
        row = x.dynamic_slice(corner(x, i), (1, *x.shape[along + 1 :]))
        return row.reshape(*shape_of(slice_type(x)))

    def write(x: Tensor, i: Tensor, row: Tensor) -> Tensor:
        row = row.reshape(*x.shape[:along], 1, *x.shape[along + 1 :])
        return x.dynamic_update_slice(row, corner(x, i))

    def step(i: Tensor, *state: Tensor) -> list[Tensor]:
        i = length - 1 - i if is_reverse else i
        stacks, carries = state[: len(outputs)], state[len(outputs) :]
        results = body([*(read(x, i) for x in inputs), *carries])
        expected = [*map(slice_type, stacks), *(carry.value.type for carry in carries)]
        is_fit = [result.value.type for result in results] == expected
        require(is_fit, f"the body must return {describe_all(expected)}")
        written = [write(x, i, row) for x, row in zip(stacks, results, strict=False)]
        return [*written, *results[len(stacks) :]]

    return builder.for_loop(length, step, *outputs, *inits)


def _in_parallel(
    body: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    x: Tensor,
    init: Tensor,
    along: int,
    is_reverse: bool,
) -> Tensor | None:
    """A scan that puts out its carry, by one op that commutes, from one init value for all lanes.

    That is how JAX spells `cumsum` and its kin for a GPU, and as a `reduce_window` it is parallel.
    """
    builder, source = x.builder, init.value.owner
    step = builder.region(lambda *items: body(items), [init.value.type] * 2)
    results, arguments = set(yielded(step)), set(step.block.args)
    op = results.pop().owner if len(results) == 1 and len(yielded(step)) == 2 else None
    kind = type(op) if isinstance(op, _COMMUTING) and set(op.operands) == arguments else None
    step.erase()
    if isinstance(source, hlo.BroadcastOp):
        init = Tensor(builder, source.operand)
    elif isinstance(source, hlo.ConstantOp) and source.is_splat and source.array.size:
        init = builder.constant(source.array.flat[0], x.element)
    return None if kind is None or init.shape else running_totals(x, kind, init, along, is_reverse)
