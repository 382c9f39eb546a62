"""Takes out of a `map` the ops that no kernel can hold."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, map_by_loop
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.errors import UnsupportedError

_BETWEEN_KERNELS = hlo.RngOp, hlo.CustomCallOp, hlo.CollectiveOp, hlo.TransferOp


class ExpandMapsPass(ModulePass):
    """Turns a `map` that holds `rng`, a custom call or a transfer into a loop over its elements.

    The runtime carries out such an op between kernels, once for each element, in row-major order.
    """

    name = "hlo-expand-maps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        while maps := dict.fromkeys(filter(None, map(_map_around, ops_in(op, *_BETWEEN_KERNELS)))):
            for each in maps:
                builder = Builder.before(each)
                result = map_by_loop(each.body, *(Tensor(builder, x) for x in each.inputs))
                replace(each, [result.value])


def _map_around(op: hlo.HloOp) -> hlo.MapOp | None:
    """The outermost. A reducer or a comparator runs in no set order, and so can have no effects."""
    outer: Operation | None = op
    found = None
    while isinstance(outer := outer.parent_op(), hlo.HloOp):
        if isinstance(outer, hlo.MapOp):
            found = outer
        elif not isinstance(outer, hlo.WhileOp | hlo.ConditionalOp | hlo.FusionOp):
            if not op.has_effects:
                return None
            message = f"only the interpreter runs {_named(op)} inside a {outer.opcode}"
            raise UnsupportedError(message, place_of(op))
    return found


def _named(op: hlo.HloOp) -> str:
    if not isinstance(op, hlo.CustomCallOp):
        return op.opcode
    return "the check of a size" if op.target == hlo.SIZE_ERROR else op.target
