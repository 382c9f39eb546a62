"""The sets of instructions that a library's code may use, and that it checks for before it runs.

Code for a named processor is tuned for that one, but has only the instructions of its level.
"""

from enum import IntFlag, auto
from typing import NamedTuple

from xhlo.machine import processors
from xhlo.machine.processors import Vectors, vectors_of


class Feature(IntFlag):
    """Of two sets of these, the greater number stands for the faster code."""

    NONE = 0
    V2 = auto()
    V3 = auto()
    AVX_VNNI = auto()
    V4 = auto()
    AVX512_VNNI = auto()
    ARM_DOT = auto()


class Level(NamedTuple):
    typical: str
    """The name of a processor of this level."""
    needs: Feature
    base: str
    """LLVM's name of a processor that has no more than that, with `extra` added."""
    extra: str = ""


_V3 = Feature.V2 | Feature.V3
_V4 = _V3 | Feature.V4

_OLDEST = "x86-64", "core2"

_V2_LEVEL = Level("x86-64-v2", Feature.V2, "x86-64-v2")

LEVELS: dict[Vectors, Level] = {
    processors.SSE: Level("x86-64", Feature.NONE, "x86-64"),
    processors.AVX2: Level("x86-64-v3", _V3, "x86-64-v3"),
    processors.AVX2_VNNI: Level("alderlake", _V3 | Feature.AVX_VNNI, "x86-64-v3", "+avxvnni"),
    processors.AVX512: Level("x86-64-v4", _V4, "x86-64-v4"),
    processors.AVX512_VNNI: Level(
        "cascadelake", _V4 | Feature.AVX512_VNNI, "x86-64-v4", "+avx512vnni"
    ),
    processors.NEON: Level("generic", Feature.NONE, "generic"),
    processors.NEON_DOT: Level("neoverse-n1", Feature.ARM_DOT, "generic", "+dotprod"),
}


def level_of(triple: str, cpu: str) -> Level:
    vectors = vectors_of(triple, cpu)
    return _V2_LEVEL if vectors == processors.SSE and cpu not in _OLDEST else LEVELS[vectors]


def typical_processors(triple: str, with_integer_dots: bool) -> list[str]:
    """One of each level of an architecture. Some levels add only products of small integers."""
    known = processors.PROCESSORS[processors.architecture_of(triple)]
    return [
        level.typical
        for vectors, level in LEVELS.items()
        if level.typical in known and (with_integer_dots or vectors.dot_fields == 1)
    ]
