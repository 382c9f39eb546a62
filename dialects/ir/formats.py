"""Has the syntax of xDSL's own ops worked out when it is first used, and not on import.

That is most of the time that `arith`, `math` and `complex` take to load, and a compile never prints
or parses them.
"""

from functools import cached_property
from typing import Any

from xdsl.irdl import OpDef
from xdsl.irdl.declarative_assembly_format import FormatProgram

_PREFIXES = "arith.", "math.", "complex.", "scf."

_from_str = FormatProgram.from_str


class _Deferred:
    def __init__(self, format: str, definition: OpDef) -> None:
        self._arguments = format, definition

    @cached_property
    def _program(self) -> FormatProgram:
        return _from_str(*self._arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._program, name)


def defer_xdsl_formats() -> None:
    def from_str(input: str, op_def: OpDef) -> Any:
        """A user's own op still hears of a fault in its format at once."""
        return (_Deferred if op_def.name.startswith(_PREFIXES) else _from_str)(input, op_def)

    FormatProgram.from_str = staticmethod(from_str)
