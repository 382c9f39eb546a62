"""Conversions that a GPU has and a CPU may lack. LLVM calls them by these names."""

import ctypes
from typing import Annotated

from xhlo.runtime.language.definitions import instructions, native
from xhlo.runtime.language.layouts import Float32, NativeType, Uint16, Uint32

_Half = Annotated[float, NativeType("half", ctypes.c_uint16, is_float=True)]
_Bfloat = Annotated[float, NativeType("bfloat", ctypes.c_uint16, is_float=True)]


@instructions("$result = bitcast $x to i32")
def _bits_of(x: Float32) -> Uint32: ...


@instructions("$result = bitcast $bits to float")
def _float_of(bits: Uint32) -> Float32: ...


@instructions("$result = bitcast $bits to bfloat")
def _bfloat_of(bits: Uint16) -> _Bfloat: ...


@instructions("$result = call double @llvm.fabs.f64($x)")
def _magnitude(x: float) -> float: ...


@native
def __truncsfbf2(x: Float32) -> _Bfloat:
    return _bfloat_of(_bfloat_bits(x))


@native
def _bfloat_bits(x: Float32) -> Uint16:
    """A function of its own, since LLVM would call `__truncsfbf2` to choose between bfloats."""
    bits = _bits_of(x)
    return 0x7FFF if x != x else (bits + 0x7FFF + (bits >> 16) % 2) >> 16


@native
def __truncdfbf2(x: float) -> _Bfloat:
    return __truncsfbf2(_round_to_odd(x))


@native
def __truncdfhf2(x: float) -> _Half:
    return _round_to_odd(x)


@native
def _round_to_odd(x: float) -> Float32:
    """Rounding this again, to fewer bits, is the same as rounding once."""
    nearest: Float32 = x
    went_up, went_down = _magnitude(nearest) > _magnitude(x), _magnitude(nearest) < _magnitude(x)
    return _float_of((_bits_of(nearest) - went_up) | went_up | went_down)


CONVERSIONS = __truncsfbf2, __truncdfbf2, __truncdfhf2
