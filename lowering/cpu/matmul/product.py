"""The types in which the CPU multiplies and sums."""

from collections.abc import Collection

from xdsl.ir import SSAValue

from xhlo.analysis.contraction import Contraction, product_type
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import F32, S32, Element, Kind


class Product(Contraction):
    def __init__(self, fusion: Fusion, stored: Collection[SSAValue] = ()) -> None:
        super().__init__(fusion, skips_holes=True, stored=stored)
        wide, self.target = product_type(self.op), fusion.target
        self.total: Element = S32 if wide.kind in Kind.INTEGER and wide.bits < 32 else wide
        """Of the sums. Vector units are no faster on narrower integers."""
        self.exact_steps = _exact_steps(self.op)
        self.element = F32 if self.exact_steps else self.total
        """In which a tile multiplies and adds."""
        self.parts = parts_of(self.element)
        self.lanes = self.target.vector_bits // self.element.part.bits


def parts_of(element: Element) -> int:
    """Complex numbers are kept as two real ones, so that their products need no shuffles."""
    return 1 + (element.kind is Kind.COMPLEX)


def _exact_steps(op: hlo.ProductOp) -> int:
    """How many products of small integers f32 sums exactly, as its units are faster. Or else 0."""
    if element_of(op.result).kind not in Kind.INTEGER:
        return 0
    bound = 1
    for operand in op.operands:
        element = element_of(operand)
        if isinstance(widening := operand.owner, hlo.ConvertOp) and element.kind is Kind.SIGNED:
            element = min(element, element_of(widening.operand), key=_magnitude)
        bound *= _magnitude(element)
    return (1 << 24) // bound if bound <= 1 << 16 else 0


def _magnitude(element: Element) -> int:
    return max(map(abs, element.limits)) if element.kind in Kind.INTEGER else 1 << 64
