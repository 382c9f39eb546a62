"""The IR: the `hlo` and `loop` dialects, and the index algebra that they share."""

from importlib import import_module

from xdsl.context import Context
from xdsl.dialects import get_all_dialects

from xhlo.dialects.ir.finder import mend_xdsl_finder
from xhlo.dialects.ir.formats import defer_xdsl_formats

mend_xdsl_finder()
defer_xdsl_formats()


def context() -> Context:
    """A context with the dialects of every stage. Each is imported when it is first used."""
    result, of_xdsl = Context(), get_all_dialects()
    for name in "builtin", "func", "arith", "math", "scf", "complex":
        result.register_dialect(name, of_xdsl[name])
    result.register_dialect("hlo", lambda: import_module("xhlo.dialects.hlo").HLO)
    result.register_dialect("loop", lambda: import_module("xhlo.dialects.loop").LOOP)
    return result
