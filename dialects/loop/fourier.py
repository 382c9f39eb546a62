"""The steps of the CPU's Fourier transforms. Each becomes a call of a function.

The function depends only on the op's settings and element type, and takes all sizes as arguments.
So it is written and compiled once for all the transforms of a program.
"""

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.irdl import operand_def, var_operand_def

from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.loop.indexing import IndexingOp
from xhlo.dialects.types.arrays import element_of, is_array
from xhlo.dialects.types.elements import F32, F64, S32


class FourierStepOp(IndexingOp):
    """Goes from one array of [point, part, lane] to another, with a table of [entry, part].

    Its index has a position in each array, and then the sizes.
    """

    source = operand_def(MemRefType)
    target = operand_def(MemRefType)
    table = operand_def()
    arguments = var_operand_def(IndexType)
    lanes = setting(int)

    def check_step(self, sizes: int) -> None:
        elements = {element_of(x) if is_array(x.type) else None for x in self.inputs[:3]}
        require(elements in ({F32}, {F64}), "the arrays must all hold f32, or all f64")
        entries = len(self.inputs) + sizes
        require(len(self.map.data[1]) == entries, f"the index must have {entries} entries")
        require(self.lanes in (1, 2, 4, 8, 16), "lanes must be a power of two up to 16")


@operation
class ButterfliesOp(FourierStepOp):
    """`loop.butterflies %x, %y, %roots[0, 256, 0, 4, 1] lanes = 8 radix = 4`: a Stockham stage.

    The sizes are the points of a transform after it, and how many lie abreast before it.
    """

    name = "loop.butterflies"
    radix = setting(int)
    is_real = setting(bool, False)
    """Whether the source is [real, lane]. The results that mirror others are then left out."""

    def check(self) -> None:
        self.check_step(2)
        require(self.radix in (2, 4, *range(3, 16, 2)), f"there is no radix {self.radix}")


@operation
class OddButterfliesOp(FourierStepOp):
    """As `loop.butterflies`, with any odd radix r as a third size. It spoils its source.

    After the roots, its table has those of order r to the power of `q * p`, for each q from 0 and
    each p from 1, both up to r / 2.
    """

    name = "loop.odd_butterflies"

    def check(self) -> None:
        self.check_step(3)


@operation
class MixOp(FourierStepOp):
    """As `loop.tangle`, on the points `places[2 * k]` and `places[2 * k + 1]`, for k below n."""

    name = "loop.mix"
    source = operand_def(MemRefType)
    target = operand_def(MemRefType)
    table = operand_def()
    places = operand_def()
    arguments = var_operand_def(IndexType)

    def check(self) -> None:
        self.check_step(1)
        require(is_array(self.places.type) and element_of(self.places) is S32, "places must be s32")


@operation
class TangleOp(FourierStepOp):
    """`y[k] = table[2 * k] * x[k] + table[2 * k + 1] * conj(x[n - k])`, for k up to its size n."""

    name = "loop.tangle"

    def check(self) -> None:
        self.check_step(1)
