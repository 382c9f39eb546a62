"""The opcode `shuffle`, which reorders elements in a pattern that is known at compile time."""

from typing import Any

from numpy.typing import NDArray

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import require_dimensions, require_lengths
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, describe
from xhlo.dialects.types.elements import BY_NAME, S64
from xhlo.errors import UnsupportedError
from xhlo.frontend.text.instruction_import import InstructionImport, Value
from xhlo.frontend.text.literals import read_literal
from xhlo.frontend.text.rules.table import rule
from xhlo.frontend.text.scanner import Scanner, token

_LITERAL = token(r"([su]\d+)\[((?:\d{1,19},?)*+)\](?:\{[\d,]*\})?\s+(\{[-\d\s,{}]*\})")


@rule("shuffle")
def shuffle(b: InstructionImport) -> Value:
    (x,), dimensions = b.tensors(b.arrays(1)), b.attribute("dimensions", Scanner.integers)
    require_dimensions("dimensions", dimensions, len(x.shape))
    match mode := b.attribute("mode", Scanner.name):
        case "rotate":
            return _rotate(x, dimensions, b.attribute("shifts", Scanner.integers)).value
        case "permute":
            indices = b.constant(b.attribute("indices", _read_indices))
            return _permute(x, dimensions, Tensor(x.builder, indices)).value
        case _:
            b.fail(f"a shuffle in the mode {mode} is not supported", UnsupportedError)


def _rotate(x: Tensor, dimensions: Dims, shifts: Dims) -> Tensor:
    """To the left: a shift of 1 turns `[a, b, c]` into `[b, c, a]`."""
    require_lengths(len(dimensions), shifts=shifts)
    for d, shift in zip(dimensions, shifts, strict=True):
        cut, before = shift % max(x.shape[d], 1), [slice(None)] * d
        x = concatenate([x[*before, cut:], x[*before, :cut]], d)
    return x


def _read_indices(scanner: Scanner) -> NDArray[Any]:
    name, sizes, elements = scanner.read(_LITERAL, "a literal such as s32[2] {1, 0}").groups()
    shape = tuple(map(int, sizes.replace(",", " ").split()))
    require(name in BY_NAME, f"there is no element type {name}")
    return read_literal(elements, shape, BY_NAME[name])


def _permute(x: Tensor, dimensions: Dims, indices: Tensor) -> Tensor:
    """`indices` broadcast to `x`, and say where along `dimensions` each element comes from.

    Their last dimension holds those coordinates, and may be left out if there is only one.
    """
    rank, failure = len(x.shape), f"{describe(indices.value)} cannot permute {describe(x.value)}"
    indices = (
        indices.convert(S64)[..., None] if len(indices.shape) == rank else indices.convert(S64)
    )
    require(dimensions and indices.shape[rank:] == (len(dimensions),), failure)
    coordinates = [
        indices[..., dimensions.index(d), None].broadcast((*x.shape, 1))
        if d in dimensions
        else x.builder.iota(size, S64).broadcast((*x.shape, 1), [d])
        for d, size in enumerate(x.shape)
    ]
    return x.builder.emit(
        hlo.GatherOp,
        x,
        concatenate(coordinates, rank),
        collapsed_slice_dims=range(rank),
        start_index_map=range(rank),
        index_vector_dim=rank,
        slice_sizes=[min(size, 1) for size in x.shape],
    )[0]
