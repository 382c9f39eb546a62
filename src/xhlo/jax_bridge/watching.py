"""Carries out `XHLO_DUMP_DIR`, which keeps each module, and `XHLO_PROFILE`, which times kernels."""

import atexit
import itertools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xhlo.errors import ArgumentError, Place
from xhlo.jax_bridge.program import Source, is_set
from xhlo.runtime.function import CompiledFunction
from xhlo.tools.profile import Profile

_numbers = itertools.count(1)

_PROFILES: dict[str, Profile] = {}


def watched(
    module: Any, source: Source, compile: Callable[..., CompiledFunction]
) -> CompiledFunction:
    name = f"{next(_numbers):04}.{re.sub(r'[^A-Za-z0-9_]', '_', source.boundary.name)[:100]}"
    text = module.operation.get_asm(enable_debug_info=True)
    if folder := os.environ.get("XHLO_DUMP_DIR"):
        _dump(Path(folder, f"{name}.mlir"), text)
    if not is_set("XHLO_PROFILE"):
        return compile(source.text)
    if source.options.platform != "cpu":
        raise ArgumentError("XHLO_PROFILE is for the CPU; give a dump to hlo-run --profile instead")
    function = compile(text, passes=(profile := Profile()).passes())
    _PROFILES[name] = profile
    return function


def _dump(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ArgumentError(f"cannot write it: {error.strerror}", Place(str(path))) from None


@atexit.register
def _report() -> None:
    """The modules that took longest come last, where a terminal still shows them."""
    for name, profile in sorted(_PROFILES.items(), key=lambda item: item[1].nanoseconds):
        if profile.runs and profile.steps:
            heading = f"{name}: {profile.runs} calls, {profile.nanoseconds / 1e6:.3f} ms in all"
            print(heading, profile.report(profile.runs, object), "", sep="\n", file=sys.stderr)
