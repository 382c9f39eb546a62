"""Asks the processor and the system which `Feature`s there are."""

from xhlo.machine.levels import Feature
from xhlo.runtime.language.definitions import inlined, machine_code, native
from xhlo.runtime.language.layouts import Struct, Uint32
from xhlo.runtime.native.libraries import libc


def _bits(*numbers: int) -> int:
    return sum(1 << number for number in numbers)


# The levels of the x86-64 psABI, by the leaf of `cpuid` and the register that tell of them.
_V2_BASIC_C = _bits(0, 9, 13, 19, 20, 23)  # SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT
_V2_EXTENDED_C = _bits(0)  # LAHF
_V3_BASIC_C = _bits(12, 22, 26, 27, 28, 29)  # FMA, MOVBE, XSAVE, OSXSAVE, AVX, F16C
_V3_EXTENDED_C = _bits(5)  # LZCNT
_V3_STRUCTURED_B = _bits(3, 5, 8)  # BMI1, AVX2, BMI2
_V4_STRUCTURED_B = _bits(16, 17, 28, 30, 31)  # AVX-512 F, DQ, CD, BW, VL
_AVX512_VNNI_C, _AVX_VNNI_A = _bits(11), _bits(4)
_BASIC, _STRUCTURED, _EXTENDED = 1, 7, 0x80000001

# The registers that the system must save when it switches threads.
_YMM_STATE, _ZMM_STATE = _bits(1, 2), _bits(5, 6, 7)

_AT_HWCAP, _HWCAP_ASIMDDP = 16, _bits(20)


class _Answer(Struct):
    a: Uint32
    b: Uint32
    c: Uint32
    d: Uint32


# push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid; eax to edx go to [r8]; pop rbx; ret
@machine_code("53 4989d0 89f8 89f1 0fa2 418900 41895804 41894808 4189500c 5b c3")
def _cpuid(leaf: int, subleaf: int, answer: _Answer) -> None: ...


# xor ecx, ecx; xgetbv; mov [rdi], eax; ret
@machine_code("31c9 0f01d0 8907 c3")
def _saved_state(answer: _Answer) -> None: ...


@inlined
def _has(word: int, bits: int) -> bool:
    return word & bits == bits


@native
def x86_64() -> int:
    _cpuid(0, 0, leaves := _Answer())
    _cpuid(_BASIC, 0, basic := _Answer())
    _cpuid(_EXTENDED, 0, extended := _Answer())
    if not (_has(basic.c, _V2_BASIC_C) and _has(extended.c, _V2_EXTENDED_C)):
        return Feature.NONE
    if leaves.a < _STRUCTURED or not _has(basic.c, _V3_BASIC_C):
        return Feature.V2
    _saved_state(saved := _Answer())
    _cpuid(_STRUCTURED, 0, first := _Answer())
    has_v3 = _has(extended.c, _V3_EXTENDED_C) and _has(first.b, _V3_STRUCTURED_B)
    if not (has_v3 and _has(saved.a, _YMM_STATE)):
        return Feature.V2
    found = Feature.V2 | Feature.V3
    _cpuid(_STRUCTURED, 1, second := _Answer())
    if first.a >= 1 and _has(second.a, _AVX_VNNI_A):
        found |= Feature.AVX_VNNI
    if _has(first.b, _V4_STRUCTURED_B) and _has(saved.a, _ZMM_STATE):
        found |= Feature.V4
    if _has(first.c, _AVX512_VNNI_C):
        found |= Feature.AVX512_VNNI
    return found


@native
def aarch64() -> int:
    return Feature.ARM_DOT if libc.getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP else Feature.NONE


DETECTORS = {"x86_64": x86_64, "aarch64": aarch64}
