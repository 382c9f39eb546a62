"""Makes a program with bounded dimensions static."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.ir.search import ops_in


@dataclass(frozen=True)
class PadBoundedPass(ModulePass):
    """Carries each true size as a scalar, and masks the padding before an op that would mix it in.

        %kept = hlo.set_dimension_size %x, %n dimension = 0 : tensor<8xf32>
        %total = hlo.reduce %kept, %zero dimensions = [0] ...

    becomes a check that `n` is from 0 to 8, and the sum of `select(iota < n, x, 0)`. A module that
    has such ops loses its tuples and its calls first.
    """

    name = "hlo-pad-bounded"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not ops_in(op, hlo.SizeOp):
            return
        # Few programs need these, so the others do not wait for them to load.
        from xhlo.passes.bounded.padder import pad_function
        from xhlo.passes.flatten_tuples import FlattenTuplesPass
        from xhlo.passes.inline import InlinePass

        FlattenTuplesPass().apply(ctx, op)
        InlinePass().apply(ctx, op)
        for function in hlo.functions_of(op).values():
            pad_function(function)
