"""Gives each fusion its loops."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.graph import replace
from xhlo.lowering.kernel.kernel import FusionLowering, Skeleton
from xhlo.machine.target import Target


@dataclass(frozen=True)
class LowerFusionsPass(ModulePass):
    """A fusion becomes launches of kernels, by the platform's skeleton for its kind.

    A skeleton says only where elements are needed, and leaves the fusion's ops in the kernel.
    """

    name = "hlo-lower-fusions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        skeletons = _skeletons_for(Target.of(op))
        taken, counts = set(loop.kernels_of(op)), Counter[str]()

        def new_name(stem: str) -> str:
            counts[stem] += 1
            name = f"{stem}_{counts[stem]}"
            return new_name(stem) if name in taken else name

        for function in hlo.functions_of(op).values():
            for inner in host_ops(function.body.block):
                if isinstance(inner, hlo.FusionOp):
                    fusion = FusionLowering(inner, op, new_name)
                    results = skeletons.get(fusion.kind, skeletons["loop"])(fusion)
                    replace(inner, results or skeletons["loop"](fusion) or ())


def _skeletons_for(target: Target) -> Mapping[str, Skeleton]:
    if target.is_gpu:
        from xhlo.lowering.nvptx.skeletons import SKELETONS
    else:
        from xhlo.lowering.cpu.skeletons import SKELETONS

    return SKELETONS
