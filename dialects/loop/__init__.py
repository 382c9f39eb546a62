"""The `loop` dialect: kernels as loop nests over scalars, and the host code that launches them."""

from xdsl.ir import Dialect

from xhlo.dialects.ir.op import defined_ops
from xhlo.dialects.loop.control import (
    ForOp,
    IfOp,
    LoopOp,
    OutlineOp,
    PollOp,
    ReduceOp,
    ScanOp,
    YieldOp,
)
from xhlo.dialects.loop.fragments import LoadMatricesOp, MmaOp
from xhlo.dialects.loop.functions import RARE, MathOp
from xhlo.dialects.loop.gpu import AtomicOp, BarrierOp, LockedOp, RoutineOp, ShuffleOp, UpdateOp
from xhlo.dialects.loop.indexing import IndexingOp, IndexMapAttr, VariableOp, var_of
from xhlo.dialects.loop.kernels import ARENA, ExternOp, KernelOp, LaunchOp, kernels_of
from xhlo.dialects.loop.memory import (
    AccessOp,
    AllocOp,
    BoundOp,
    CopyOp,
    IndexOp,
    LoadOp,
    PrefetchOp,
    StoreOp,
    TransposeOp,
    scalar_type,
)
from xhlo.dialects.loop.requests import CacheOp, ElementOp, FillOp, LookupOp, RequestOp, SplatOp

LOOP = Dialect("loop", defined_ops("loop"), [IndexMapAttr])

__all__ = [
    "ARENA",
    "LOOP",
    "RARE",
    "AccessOp",
    "AllocOp",
    "AtomicOp",
    "BarrierOp",
    "BoundOp",
    "CacheOp",
    "CopyOp",
    "ElementOp",
    "ExternOp",
    "FillOp",
    "ForOp",
    "IfOp",
    "IndexMapAttr",
    "IndexOp",
    "IndexingOp",
    "KernelOp",
    "LaunchOp",
    "LoadMatricesOp",
    "LoadOp",
    "LockedOp",
    "LookupOp",
    "LoopOp",
    "MathOp",
    "MmaOp",
    "OutlineOp",
    "PollOp",
    "PrefetchOp",
    "ReduceOp",
    "RequestOp",
    "RoutineOp",
    "ScanOp",
    "ShuffleOp",
    "SplatOp",
    "StoreOp",
    "TransposeOp",
    "UpdateOp",
    "VariableOp",
    "YieldOp",
    "kernels_of",
    "scalar_type",
    "var_of",
]
