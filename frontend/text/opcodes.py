"""The opcodes of HLO text that are ops of the dialect, and those that we know but refuse."""

from xhlo.dialects import hlo

OPS: dict[str, type[hlo.HloOp]] = {
    op.name.removeprefix("hlo.").replace("_", "-"): op
    for op in hlo.HLO.operations
    if issubclass(op, hlo.HloOp)
    and op not in (hlo.ReturnOp, hlo.ElidedConstantOp, hlo.PackOp, hlo.UnpackOp, hlo.DftOp)
}

BEYOND_XLA = {
    *("atan", "bessel-i1e", "digamma", "erf-inv", "erfc"),
    *("lgamma", "next-after", "polygamma", "zeta"),
}
"""Functions of CHLO for which XLA has no opcode. They are printed as custom calls."""

BEYOND_XLA_PREFIX = "xhlo."

UNSUPPORTED = frozenset({"collective-reduce", "dot-general", "ragged-all-to-all"})
"""With their `-start` and `-done` forms. To support one, give it a rule and take it out here."""
