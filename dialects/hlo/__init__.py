"""The `hlo` dialect: XLA's ops on tensors, one file for each family."""

# As in xDSL's own packages, the files' names are gathered here, so a new op needs no entry.
# ruff: noqa: F403, F405

from xdsl.ir import Dialect

from xhlo.dialects.hlo import schedules as schedules
from xhlo.dialects.hlo.base import *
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
from xhlo.dialects.hlo.transfers import *
from xhlo.dialects.ir.notes import NotesAttr
from xhlo.dialects.ir.op import SettingAttr, defined_ops

HLO = Dialect(
    "hlo",
    defined_ops("hlo"),
    [LiteralAttr, NotesAttr, SettingAttr, TokenType, *ScheduleAttr.__subclasses__()],
)
