"""The factorisations that TensorFlow asks of XLA by name. They become jaxlib's LAPACK calls."""

import math
import re
from collections.abc import Sequence

from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.hlo.lapack import column_major, target_of
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import describe, tensor
from xhlo.dialects.types.elements import F32, S32, Kind
from xhlo.frontend.custom_calls.table import Call, target

_EIGH_CONFIG = re.compile(r"\s*(\d)\s*,\s*\d\s*,\s*\d+\s*,\s*[-+.\deE]+\s*")
"""`lower,sort,iterations,tolerance`. LAPACK's values are always sorted, and converged."""


@target("Eigh")
def eigh(call: Call, a: Tensor) -> Sequence[Tensor]:
    """The eigenvectors and the eigenvalues of the Hermitian matrix that one triangle gives."""
    config, wide = _EIGH_CONFIG.fullmatch(call.config), _widened(a)
    require(config, "the backend_config of Eigh must be lower,sort,iterations,tolerance")
    require(a.shape[-1] == a.shape[-2], f"Eigh needs square matrices, not {describe(a.value)}")
    uplo = "U" if config and config[1] == "0" else "L"
    vectors, values, info = _lapack(
        "syevd",
        [wide],
        [tensor(a.shape[:-1], wide.element.part), tensor(a.shape[:-2], S32)],
        f"{{mode = {ord('V')} : ui8, uplo = {ord(uplo)} : ui8}}",
    )
    has_converged = info.equals(0)
    return [
        vectors.where(has_converged[..., None, None], math.nan).convert(a.element),
        values.where(has_converged[..., None], math.nan).convert(a.element.part),
    ]


@target("Qr")
def qr(call: Call, a: Tensor) -> Sequence[Tensor]:
    """R with the Householder vectors below it, and their scales."""
    call.entries()
    wide = _widened(a)
    scales = tensor((*a.shape[:-2], min(a.shape[-2:])), wide.element)
    return [x.convert(a.element) for x in _lapack("geqrf", [wide], [scales])]


@target("ProductOfElementaryHouseholderReflectors")
def householder_product(call: Call, a: Tensor, scales: Tensor) -> Sequence[Tensor]:
    """The first columns of Q, from what `Qr` gives."""
    call.entries()
    wide = _widened(a)
    require(
        scales.shape
        and (scales.shape[:-1], scales.element) == (a.shape[:-2], a.element)
        and scales.shape[-1] <= a.shape[-1] <= a.shape[-2],
        f"{describe(a.value)} and {describe(scales.value)} are not Householder reflectors",
    )
    (q,) = _lapack("orgqr", [wide, scales.convert(wide.element)], [])
    return [q.convert(a.element)]


def _widened(a: Tensor) -> Tensor:
    """LAPACK has no floats narrower than f32."""
    is_matrix = len(a.shape) >= 2 and a.element.kind in Kind.INEXACT
    require(is_matrix, f"expected matrices of real or complex numbers, found {describe(a.value)}")
    return a if a.element.bits >= 32 else a.convert(F32)


def _lapack(
    routine: str, operands: Sequence[Tensor], others: Sequence[Attribute], config: str = ""
) -> list[Tensor]:
    """Calls a routine that overwrites a matrix, and gives `others` too."""
    a = operands[0]
    types, batch_rank = [a.value.type, *others], len(a.shape) - 2
    return a.builder.emit(
        hlo.CustomCallOp,
        *operands,
        types=types,
        target=target_of(routine, a.element),
        config=config,
        operand_layouts=column_major([x.value.type for x in operands], batch_rank),
        result_layouts=column_major(types, batch_rank),
        aliases=[(0, 0)],
        api_version=hlo.CustomCallOp.TYPED_FFI,
    )
