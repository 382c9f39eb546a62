"""From what a user asks for to the `Target` that the passes read."""

import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

from xhlo.errors import ArgumentError
from xhlo.machine.target import Target

INTERPRETER = "interpreter"

PLATFORM_NAMES = ("cpu", "cuda", "cuda-sim", INTERPRETER)

_SPELLINGS = {"gpu": "cuda", "host": "cpu"}


def platform_named(name: str) -> str:
    platform = _SPELLINGS.get(lower := str(name).lower(), lower)
    if platform not in PLATFORM_NAMES:
        raise ArgumentError(f"{name!r} is not a platform; choose from {', '.join(PLATFORM_NAMES)}")
    return platform


@cache
def _has_lapack() -> bool:
    return find_spec("scipy") is not None


def resolve_target(
    given: Target | None = None,
    *,
    platform: str | None = None,
    cpu: str | None = None,
    triple: str | None = None,
    gpu_arch: str | None = None,
    fast_math: bool = False,
) -> Target:
    """The target that a module came with, or else the host, changed by each option that is set."""
    from xhlo.lowering.llvm.machine import with_processor

    target = given or Target(has_lapack=_has_lapack())
    if not given or cpu or triple:
        target = with_processor(target, cpu or "", triple or target.triple)
    target = replace(
        target,
        platform=platform_named(platform or target.platform),
        gpu_arch=gpu_arch or target.gpu_arch,
        fast_math=bool(fast_math or target.fast_math),
    )
    if not re.fullmatch(r"sm_\d{2,3}[af]?", str(target.gpu_arch)):
        raise ArgumentError(f"{target.gpu_arch!r} is not a GPU architecture, such as sm_90")
    return target
