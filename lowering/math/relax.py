"""Under `fast_math`, frees the program's own arithmetic, but never that of a formula."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.dialects.utils import FastMathFlag

from xhlo.dialects import loop
from xhlo.dialects.types.elements import F32, F64
from xhlo.lowering.math.rewriting import Rewriter
from xhlo.lowering.scalar.values import where
from xhlo.machine.target import Target

HAS_FORMULAS = "loop.has_formulas"
"""An attribute of a module in whose kernels some arithmetic may rely on each rounding."""

_RELAXED = arith.FastMathFlagsAttr(
    [FastMathFlag(name) for name in ("reassoc", "nsz", "arcp", "contract", "afn")]
)
_ARITHMETIC = arith.AddfOp, arith.SubfOp, arith.MulfOp, arith.DivfOp


def relax_before_formulas(module: ModuleOp) -> None:
    """Each pass that writes formulas calls this first. Only the first of them relaxes anything."""
    if HAS_FORMULAS in module.attributes or not loop.kernels_of(module):
        return
    module.attributes[HAS_FORMULAS] = UnitAttr()
    if not Target.of(module).fast_math:
        return
    rewriter = Rewriter(module)
    for op in rewriter.find(*_ARITHMETIC, arith.MaximumfOp, arith.MinimumfOp):
        if isinstance(op, _ARITHMETIC):
            op.properties["fastmath"] = _RELAXED
        elif op.result_types[0] in (F32.type, F64.type):
            a, b = rewriter.operands(op)
            picks_first = a > b if isinstance(op, arith.MaximumfOp) else a < b
            rewriter.replace(op, [where(picks_first, a, b)])
