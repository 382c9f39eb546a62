"""What XLA and StableHLO call the ops of the dialect, and the opcodes that we know but refuse."""

from xhlo.dialects import hlo

OPS: dict[str, type[hlo.HloOp]] = {
    op.name.removeprefix("hlo.").replace("_", "-"): op
    for op in hlo.HLO.operations
    if issubclass(op, hlo.HloOp)
    and op not in (hlo.ReturnOp, hlo.ElidedConstantOp, hlo.PackOp, hlo.UnpackOp)
    and op not in (hlo.DftOp, hlo.SegmentSumOp, hlo.LapackOp)
}

BEYOND_XLA = {
    *("atan", "bessel-i1e", "digamma", "erf-inv", "erfc"),
    *("lgamma", "next-after", "polygamma", "zeta"),
}
"""Functions of CHLO for which XLA has no opcode. `xhlo.lgamma` is a custom call for one."""

BEYOND_XLA_PREFIX = "xhlo."

COMPOSITES: dict[str, type[hlo.HloOp]] = {
    op.name: op for op in OPS.values() if issubclass(op, hlo.ElementwiseOp)
}
"""An op that XLA lacks is printed as a composite with the op's name, and read back by that."""

UNSUPPORTED = frozenset({"collective-reduce", "dot-general", "ragged-all-to-all"})
"""With their `-start` and `-done` forms. To support one, give it a rule and take it out here."""

RENAMED: dict[type[hlo.HloOp], dict[str, str]] = {
    hlo.BroadcastOp: {"dimensions": "broadcast_dimensions"},
    hlo.DynamicSliceOp: {"sizes": "slice_sizes"},
    hlo.PadOp: {
        "low": "edge_padding_low",
        "high": "edge_padding_high",
        "interior": "interior_padding",
    },
    hlo.SliceOp: {"starts": "start_indices", "limits": "limit_indices"},
    hlo.TransposeOp: {"dimensions": "permutation"},
}
"""The attribute for each setting that has another name in StableHLO, and is otherwise the same."""
