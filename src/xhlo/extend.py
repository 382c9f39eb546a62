"""What a program needs to build modules, change pipelines and add ops. See docs/extending.md.

The names here, in `xhlo` and in `xhlo.testing` are public, and so is what `xhlo.dialects.hlo`
defines. All others may change.
"""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, build_module, concatenate
from xhlo.dialects.index import Index
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.elements import BY_NAME as ELEMENTS
from xhlo.dialects.types.elements import Element, Kind
from xhlo.lowering.elemental.emitter import Emitter, pattern_for
from xhlo.lowering.scalar.values import Scalar, where
from xhlo.machine.target import Target
from xhlo.passes.expand.rule import expand
from xhlo.passes.fusion import FusePass, FusionPolicy
from xhlo.passes.simplify import SimplifyPass
from xhlo.passes.simplify.folding import constant_of
from xhlo.passes.statistics import tally
from xhlo.pipelines import pipeline
from xhlo.reference.meaning import meaning as meaning_of

__all__ = [
    "ELEMENTS",
    "Builder",
    "Element",
    "Emitter",
    "FusePass",
    "FusionPolicy",
    "Index",
    "Kind",
    "Scalar",
    "SimplifyPass",
    "Target",
    "Tensor",
    "build_module",
    "concatenate",
    "constant_of",
    "element_of",
    "expand",
    "hlo",
    "meaning_of",
    "operation",
    "pattern_for",
    "pipeline",
    "require",
    "setting",
    "shape_of",
    "tally",
    "tensor",
    "where",
]
