"""The IR: the `hlo` and `loop` dialects, and the index algebra that they share."""

from functools import partial
from importlib import import_module

from xdsl.context import Context
from xdsl.ir import Dialect

from xhlo.dialects.ir.finder import mend_xdsl_finder

mend_xdsl_finder()

_DIALECTS = {
    "builtin": ("xdsl.dialects.builtin", "Builtin"),
    "func": ("xdsl.dialects.func", "Func"),
    "arith": ("xdsl.dialects.arith", "Arith"),
    "math": ("xdsl.dialects.math", "Math"),
    "scf": ("xdsl.dialects.scf", "Scf"),
    "complex": ("xdsl.dialects.complex", "Complex"),
    "hlo": ("xhlo.dialects.hlo", "HLO"),
    "loop": ("xhlo.dialects.loop", "LOOP"),
}


def _load(module: str, name: str) -> Dialect:
    return getattr(import_module(module), name)


def context() -> Context:
    """A context with the dialects of every stage. Each is imported when it is first used."""
    result = Context()
    for name, home in _DIALECTS.items():
        result.register_dialect(name, partial(_load, *home))
    return result
