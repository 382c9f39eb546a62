"""Where xhlo promises a value that another implementation need not give, and why."""

from collections.abc import Set
from enum import Enum
from typing import TypeAlias

from xhlo.dialects import hlo
from xhlo.dialects.types.elements import Element, Kind


class Gap(Enum):
    """A kind of program that the generator can leave out."""

    # What the specification leaves open.
    SCATTER_ORDER = "Colliding updates of a scatter may apply in any order."
    FOLD_ORDER = "XLA may reorder a reduction, so its combiner must commute."
    INIT_COUNT = "An init value may count any number of times: twice in a sum, or not at all."
    WIDE_PRODUCTS = "A product may be regrouped, even if it then overflows."
    NARROW_SUMS = "A sum of 16-bit floats may round after each term, and so stall."
    WEIGHTS_OVER_PADDING = "XLA multiplies a NaN weight by padding in some kernels, not in all."
    RANDOM_NUMBERS = (
        "Each implementation has its own `rng`, and its own sizes of a generator's state."
    )
    SELF_DIVISION = "An integer 0 / 0 is open, and jaxlib 0.12 folds x / x to 1."
    COMPLEX_LIMITS = "Complex functions are not specified at poles, infinities and NaN."

    # What XLA:CPU does otherwise than the specification, C or SciPy says.
    SUBNORMALS = "XLA:CPU flushes subnormals to zero."
    LARGE_POWERS = (
        "XLA's integer `power` reads six bits of the exponent, and its top bit as a sign."
    )
    PACKED_BITS = "XLA:CPU counts the bits of a 2-bit or 4-bit integer in a whole byte."
    TWIN_INPUTS = "jaxlib 0.10 gives wrong results for a scatter that has one input twice."
    COMPLEX_ORDER = "XLA:CPU orders complex numbers by their real parts alone, or not at all."
    GAMMA_LIMITS = "XLA's `digamma`, `polygamma` and `zeta` lack some of SciPy's poles and limits."

    # What XLA:CPU lacks.
    RARE_TYPES = "XLA:CPU has no f6, takes 0 to 2^-127 in f8e8m0fnu, and an f4 -6 to INT_MIN."
    PACKED_PRODUCTS = "XLA:CPU has no dot or convolution on types of 2 or 4 bits."
    STOCHASTIC_FLOATS = "XLA:CPU's `stochastic-convert` gives only integers."
    COLLECTIVES = "XLA runs on one device here."

    # What XLA:CPU crashes on.
    SCALAR_WINDOWS = "A `select-and-scatter` of a scalar ends XLA's process."


Gaps: TypeAlias = Set[Gap]

ON_CUDA = frozenset({Gap.SCATTER_ORDER})


def gap_of(kind: type[hlo.HloOp], element: Element) -> Gap | None:
    """The gap that an element-wise op on this type falls into, whatever its operands, or None."""
    if kind is hlo.PowerOp and element.kind in Kind.INTEGER:
        return Gap.LARGE_POWERS
    if kind in (hlo.PopcntOp, hlo.CountLeadingZerosOp) and element.bits < 8:
        return Gap.PACKED_BITS
    if kind in (hlo.MaximumOp, hlo.MinimumOp, hlo.ClampOp) and element.kind is Kind.COMPLEX:
        return Gap.COMPLEX_ORDER
    return None
