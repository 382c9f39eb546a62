"""When two arrays count as equal, and how to say that they are not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import element_of, is_array
from xhlo.dialects.types.elements import BY_DTYPE, Element, Kind
from xhlo.tools.checking.failures import Fault

_SAMPLE = 4096
"""So many elements tell the typical size of an array's."""


def tolerance_of(element: Element) -> float:
    """The relative error that rounding may add up to in a float type. Narrow ones get 2 ulp."""
    bits = element.part.bits
    if bits >= 32:
        return 1e-3 if bits == 32 else 1e-7
    return float(element.floats.eps) * (2 if bits == 16 else 1)


def coarsest_tolerance(module: ModuleOp) -> float:
    """Of the floats of 16 bits or more that a module computes in. Errors carry over."""
    ops = (op for op in all_ops(module) if not isinstance(op, hlo.MovementOp | hlo.ConstantOp))
    elements = {element_of(x) for op in ops for x in op.results if is_array(x.type)}
    floats = (each for each in elements if each.kind in Kind.INEXACT and each.bits >= 16)
    return max(map(tolerance_of, floats), default=0)


@dataclass(frozen=True)
class Bounds:
    """A float passes within either bound. One that is not given follows the element type."""

    absolute: float | None = None
    relative: float | None = None
    least_tolerance: float = 0
    is_strict: bool = False
    """Whether both runs are on one platform, and so have no cause to round differently."""

    def fault(self, got: NDArray[Any], want: NDArray[Any]) -> Fault | None:
        """How two arrays of one type differ, if they do. NaNs match each other."""
        got, want = np.asarray(got), np.asarray(want)
        if got.tobytes() == want.tobytes():
            return None
        if (element := BY_DTYPE[want.dtype]).kind not in Kind.INEXACT:
            return _described("values", got != want, got, want)
        with np.errstate(all="ignore"):
            x, y = (each if element.bits >= 32 else each.astype(np.float32) for each in (got, want))
            fault = _described("values", ~self._are_near(x, y, element), got, want)
        if fault or not self.is_strict or self.absolute or element.kind is Kind.COMPLEX:
            return fault
        is_flipped = (x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y))
        return _described("signs of zeros", is_flipped, got, want)

    def _are_near(self, x: NDArray[Any], y: NDArray[Any], element: Element) -> NDArray[np.bool]:
        tolerance = max(tolerance_of(element), self.least_tolerance)
        relative = tolerance if self.relative is None else self.relative
        absolute = self.absolute
        if absolute is None:
            # An element near zero may be a sum that cancels, with the error of a typical one.
            absolute = tolerance * max(_typical_size(y), 0.01 if self.is_strict else 1)

        def near(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool]:
            is_within = np.abs(x - y) <= np.maximum(absolute, relative * np.abs(y))
            return (x == y) | (is_within & np.isfinite(y)) | (np.isnan(x) & np.isnan(y))

        if element.kind is Kind.COMPLEX:
            by_parts = near(np.real(x), np.real(y)) & near(np.imag(x), np.imag(y))
            return near(x, y) | (np.isinf(y) & by_parts)
        return near(x, y)


def _typical_size(array: NDArray[Any]) -> float:
    """The lower quartile, since the rest may be something like a mask of -1e30."""
    sizes = np.abs(array.flat[:: array.size // _SAMPLE | 1])
    sizes = np.sort(sizes[np.isfinite(sizes)])
    return float(sizes[len(sizes) // 4]) if len(sizes) else 0


def _described(
    kind: str, is_wrong: NDArray[np.bool], got: NDArray[Any], want: NDArray[Any]
) -> Fault | None:
    if not (count := np.count_nonzero(is_wrong)):
        return None
    at = tuple(map(int, np.unravel_index(np.argmax(is_wrong), want.shape)))
    where = f"{count} of {want.size} elements, the first at {list(at)}, where " if at else ""
    return Fault(kind, f"{where}{got[at]!s} should be {want[at]!s}")
