"""The types in which the CPU multiplies and sums."""

from __future__ import annotations

from collections.abc import Collection
from itertools import compress

from xdsl.ir import SSAValue

from xhlo.analysis.contraction import Axes, Axis, Contraction, Group, Moves, product_type
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Tiled
from xhlo.dialects.index import Expr
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import F32, S32, Element, Kind


class Product(Contraction):
    def __init__(self, fusion: Fusion, stored: Collection[SSAValue] = (), fields: int = 1) -> None:
        super().__init__(fusion, skips_holes=True, stored=stored)
        wide, self.target = product_type(self.op), fusion.target
        self.total: Element = S32 if wide.kind in Kind.INTEGER and wide.bits < 32 else wide
        """Of the sums. Vector units are no faster on narrower integers."""
        self.exact_steps = _exact_steps(fusion) if fields == 1 else 0
        self.element = F32 if self.exact_steps else self.total
        """In which a tile multiplies and adds."""
        self.parts = parts_of(self.element)
        self.lanes = self.target.vector_bits // self.element.part.bits
        self.fields: list[Moves] = [()]
        """From a step of k to each of the elements that it takes."""
        if fields > 1:
            require(self.fits_fields(fields), f"its k does not go into words of {fields} integers")
            *outer, (size, step) = self.summed.axes.members
            words = Axis(size // fields, {d: n * fields for d, n in step.items()})
            self.summed = Group.of(Axes.of([*outer, words] if words.size > 1 else outer), "k")
            self.fields = [tuple((d, Expr(k)) for d in step) for k in range(fields)]

    @staticmethod
    def under(fusion: Fusion, schedule: Tiled) -> Product:
        wanted = schedule.precompute_lhs, schedule.precompute_rhs
        stored = compress(fusion.anchor(hlo.ProductOp).operands, wanted)
        return Product(fusion, list(stored), schedule.fields)

    def fits_fields(self, fields: int) -> bool:
        """Whether so many neighbours along the last contracted dimension fit a word."""
        limit, steps = 1 << 32 // fields - 1, self.op.reduction_shape
        fit = all(-limit <= low and high < limit for low, high in _ranges(self.fusion))
        is_word = self.total.kind in Kind.INTEGER and self.total.bits == 32
        return is_word and fit and bool(steps) and steps[-1] % fields == 0


def parts_of(element: Element) -> int:
    """Complex numbers are kept as two real ones, so that their products need no shuffles."""
    return 1 + (element.kind is Kind.COMPLEX)


def _exact_steps(fusion: Fusion) -> int:
    """How many products of small integers f32 sums exactly, as its units are faster. Or else 0."""
    if element_of(fusion.anchors[0].results[0]).kind not in Kind.INTEGER:
        return 0
    sizes = [max(-low, high) for low, high in _ranges(fusion)]
    bound = max(sizes[::2]) * max(sizes[1::2])
    return (1 << 24) // bound if bound <= 1 << 16 else 0


def _ranges(fusion: Fusion) -> list[tuple[int, int]]:
    """Of the operands of its products. One that was widened keeps the range that it had."""

    def limits(value: SSAValue) -> tuple[int, int]:
        element = element_of(value)
        low, high = element.limits if element.kind in Kind.INTEGER else (-1 << 64, 1 << 64)
        if isinstance(op := value.owner, hlo.ConvertOp) and element.kind in Kind.INTEGER:
            inner = limits(op.operand)
            return inner if low <= inner[0] and inner[1] <= high else (low, high)
        return low, high

    return [limits(operand) for op in fusion.anchors for operand in op.operands]
