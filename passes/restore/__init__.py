"""Undoes what XLA's passes did for its own back end, where that hides an op from ours."""

from collections.abc import Sequence
from inspect import getmodule

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from xhlo.dialects.hlo.program import OPTIMIZED
from xhlo.passes.restore import folds, indexing, layouts, ordering
from xhlo.passes.simplify import SimplifyPass, converts, folding, products, structure, views

_HARMLESS = structure, folding, views, converts, products


class RestoreOpsPass(ModulePass):
    """In a module that XLA has optimised, puts together again the ops that it took apart.

        %parts = hlo.reduce_window %x window = [32] strides = [32]
        %sum = hlo.reduce %parts                              =>     %sum = hlo.reduce %x

    Sums may be regrouped, and no other value changes. Any other module is left as it is.
    """

    name = "hlo-restore-ops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if op.attributes.pop(OPTIMIZED, None) is not None:
            _Restoring().apply(ctx, op)


class _Restoring(SimplifyPass):
    def patterns(self) -> Sequence[RewritePattern]:
        return (
            layouts.Copy(),
            # The other families would change XLA's idioms before they are recognised.
            *(each for each in super().patterns() if getmodule(each) in _HARMLESS),
            layouts.TransposeOfConvolution(),
            folds.TreeOfWindows(),
            folds.ScanInBlocks(),
            folds.ScanOfTranspose(),
            folds.ScanOfPadding(),
            indexing.ScatterToSelected(),
            indexing.BatchAsIndices(),
            ordering.SliceOfConvert(),
            ordering.StartOfSort(),
        )
