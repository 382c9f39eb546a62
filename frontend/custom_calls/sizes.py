"""The calls by which XLA, once it has padded a module, takes bounded arrays in and out."""

from collections.abc import Sequence

from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.elements import S32
from xhlo.frontend.bounds import size_of, with_size
from xhlo.frontend.custom_calls.table import Call, target


@target("PadToStatic")
def pad_to_static(call: Call, x: Tensor) -> Sequence[Tensor]:
    sizes = [size_of(x, d) for d in range(len(x.shape))]
    for d, bound in enumerate(x.shape):
        x = with_size(x, d, call.graph.constant(bound, S32))
    return [x, *sizes]


@target("SliceToDynamic")
def slice_to_dynamic(call: Call, x: Tensor, *sizes: Tensor) -> Sequence[Tensor]:
    require(len(sizes) == len(x.shape), f"{call.target} takes a size for each dimension")
    for d, size in enumerate(sizes):
        x = with_size(x, d, size)
    return [x]
