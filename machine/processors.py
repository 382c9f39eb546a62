"""The processors that we generate code for, and what their vector units offer.

LLVM ends the process when it is given a name that it does not know, and llvmlite cannot ask it
which it knows or what they can do. So the names are listed here, and a test checks them.
"""

from typing import NamedTuple

from xhlo.errors import ArgumentError


class Vectors(NamedTuple):
    bits: int
    registers: int
    has_fma: bool
    l2_bytes: int = 512 << 10
    """The least that processors with these vectors commonly have."""
    dot_fields: int = 1
    """Without VNNI, pairs of integers were no faster than floats on Zen 2."""


SSE = Vectors(128, 16, False)
AVX2 = Vectors(256, 16, True)
AVX512 = Vectors(512, 32, True, 1 << 20)
NEON = Vectors(128, 32, True)
AVX2_VNNI, AVX512_VNNI = (vectors._replace(dot_fields=2) for vectors in (AVX2, AVX512))
NEON_DOT = NEON._replace(dot_fields=4)


def _all(vectors: Vectors, names: str) -> dict[str, Vectors]:
    return dict.fromkeys(names.split(), vectors)


PROCESSORS = {
    "x86_64": {
        **_all(SSE, "x86-64 x86-64-v2 core2 nehalem westmere sandybridge ivybridge"),
        **_all(SSE, "silvermont goldmont tremont"),
        **_all(AVX2, "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3"),
        **_all(AVX2_VNNI, "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest"),
        **_all(AVX512, "x86-64-v4 skylake-avx512"),
        **_all(AVX512_VNNI, "cascadelake cooperlake icelake-client icelake-server tigerlake"),
        **_all(AVX512_VNNI, "rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5"),
    },
    "aarch64": {
        **_all(NEON, "generic cortex-a53 cortex-a57 cortex-a72"),
        **_all(NEON_DOT, "cortex-a55 cortex-a76 cortex-a78 cortex-x1 ampere1 grace"),
        **_all(NEON_DOT, "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"),
        **_all(NEON_DOT, "apple-m1 apple-m2 apple-m3 apple-m4"),
    },
}
"""By architecture. The first of each is its baseline, which all the others extend."""


def architecture_of(triple: str) -> str:
    name = triple.partition("-")[0]
    name = {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)
    if name not in PROCESSORS:
        raise ArgumentError(f"the triple {triple!r} is not for {' or '.join(PROCESSORS)}")
    return name


def baseline_of(triple: str) -> str:
    return next(iter(PROCESSORS[architecture_of(triple)]))


def vectors_of(triple: str, cpu: str) -> Vectors:
    architecture = architecture_of(triple)
    known = PROCESSORS[architecture]
    if cpu not in known:
        raise ArgumentError(
            f"{cpu!r} is not a known {architecture} processor; choose from {', '.join(known)}"
        )
    return known[cpu]
