"""The IR: the `hlo` and `loop` dialects, and the index algebra that they share."""

from collections.abc import Callable
from importlib import import_module

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.ir import Dialect

from xhlo.dialects.ir.finder import mend_xdsl_finder
from xhlo.dialects.ir.formats import defer_xdsl_formats
from xhlo.dialects.plugins import multiverse

mend_xdsl_finder()
defer_xdsl_formats()

DIALECTS: dict[str, Callable[[], Dialect]] = {
    "hlo": lambda: import_module("xhlo.dialects.hlo").HLO,
    "loop": lambda: import_module("xhlo.dialects.loop").LOOP,
}


class _Registry(dict[str, Callable[[], Dialect]]):
    """Looks among the plug-ins for a dialect that it lacks."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in multiverse().all_dialects

    def __missing__(self, name: str) -> Callable[[], Dialect]:
        return multiverse().all_dialects[name]

    def copy(self) -> "_Registry":
        return _Registry(self)


def context() -> Context:
    """A context with our dialects and any that xDSL knows of. Each is imported when it is used."""
    of_xdsl = get_all_dialects()
    used = {name: of_xdsl[name] for name in ("builtin", "func", "arith", "math", "scf", "complex")}
    return Context(_registered_dialects=_Registry(used | DIALECTS))
