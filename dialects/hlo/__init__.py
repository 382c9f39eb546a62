"""The `hlo` dialect: XLA's ops on tensors, one file for each family."""

# As in xDSL's own packages, the files' names are gathered here, so a new op needs no entry.
# ruff: noqa: F403, F405

from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from xdsl.ir import Attribute, Dialect

from xhlo.dialects.hlo.base import *
from xhlo.dialects.hlo.bounded import *
from xhlo.dialects.hlo.collectives import *
from xhlo.dialects.hlo.composite import *
from xhlo.dialects.hlo.elementwise import *
from xhlo.dialects.hlo.external import *
from xhlo.dialects.hlo.fourier import *
from xhlo.dialects.hlo.functions import *
from xhlo.dialects.hlo.fusion import *
from xhlo.dialects.hlo.indexed import *
from xhlo.dialects.hlo.lapack import LapackOp as LapackOp
from xhlo.dialects.hlo.modules import *
from xhlo.dialects.hlo.movement import *
from xhlo.dialects.hlo.ordering import *
from xhlo.dialects.hlo.packing import *
from xhlo.dialects.hlo.products import *
from xhlo.dialects.hlo.program import *
from xhlo.dialects.hlo.reductions import *
from xhlo.dialects.hlo.sources import *
from xhlo.dialects.hlo.structure import *
from xhlo.dialects.hlo.symbolic import *
from xhlo.dialects.hlo.transfers import *
from xhlo.dialects.ir.notes import NotesAttr
from xhlo.dialects.ir.op import SettingAttr, defined_ops


class _Hlo(Dialect):
    """The schedules take long to define, and HLO text and StableHLO have none."""

    @property
    def attributes(self) -> Iterator[type[Attribute]]:
        import_module(f"{__name__}.schedules")
        return iter([*super().attributes, *ScheduleAttr.__subclasses__()])


HLO: Dialect = _Hlo("hlo", defined_ops("hlo"), [LiteralAttr, NotesAttr, SettingAttr, TokenType])


if not TYPE_CHECKING:  # Or any name would pass for one of this module's.

    def __getattr__(name: str) -> ModuleType:
        if name != "schedules":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.schedules")
