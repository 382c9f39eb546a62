"""Fourier transforms."""

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import operand_def, result_def

from xhlo.dialects.hlo.base import (
    HloOp,
    require_dimensions,
)
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import Dims, describe, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import F32, F64, Kind, complex_of


class _Transform(HloOp):
    operand = operand_def(TensorType)
    result = result_def(TensorType)
    fft_type = setting(str)

    @property
    def is_inverse(self) -> bool:
        return self.fft_type in ("IFFT", "IRFFT")


@operation
class FftOp(_Transform):
    """A discrete Fourier transform of the last dimensions: FFT, IFFT, RFFT or IRFFT."""

    name = "hlo.fft"
    fft_length = setting(Dims)

    def infer(self) -> Sequence[Attribute]:
        rank, length = rank_of(self.operand), self.fft_length
        require(
            1 <= len(length) <= min(3, rank) and min(length) >= 0,
            f"fft_length {list(length)} does not suit {describe(self.operand)}",
        )
        return [_transformed(self.operand, self.fft_type, length, rank - 1)]


@operation
class DftOp(_Transform):
    """As `hlo.fft`, but of any one `dimension`. `hlo-split-fft` makes it for a kernel."""

    name = "hlo.dft"
    length = setting(int)
    dimension = setting(int)

    def infer(self) -> Sequence[Attribute]:
        require_dimensions("dimension", (self.dimension,), rank_of(self.operand))
        require(self.length > 0, "length must be positive")
        return [_transformed(self.operand, self.fft_type, (self.length,), self.dimension)]


def _transformed(x: SSAValue, fft_type: str, length: Dims, last: int) -> Attribute:
    """The type of a transform of the dimensions up to the `last`."""
    shape, element, is_real = shape_of(x), element_of(x), fft_type == "RFFT"
    require(fft_type in ("FFT", "IFFT", "RFFT", "IRFFT"), f"no fft_type {fft_type}")
    require(
        element in (F32, F64) if is_real else element.kind is Kind.COMPLEX,
        f"{fft_type} is not defined on {element}",
    )
    before, after = (*shape[: last + 1 - len(length)], *length[:-1]), shape[last + 1 :]
    full, half = ((*before, n, *after) for n in (length[-1], length[-1] and length[-1] // 2 + 1))
    takes = tensor(half if fft_type == "IRFFT" else full, element)
    require(x.type == takes, f"fft_length {list(length)} needs {describe(takes)}")
    if is_real:
        return tensor(half, complex_of(element))
    return tensor(full, element.part) if fft_type == "IRFFT" else takes
