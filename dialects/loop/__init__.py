"""The `loop` dialect: kernels as loop nests over scalars, and the host code that launches them."""

# As in xDSL's own packages, the files' names are gathered here, so a new op needs no entry.
# ruff: noqa: F403, F405

from xdsl.ir import Dialect

from xhlo.dialects.ir.op import defined_ops
from xhlo.dialects.loop.control import *
from xhlo.dialects.loop.fourier import *
from xhlo.dialects.loop.fragments import *
from xhlo.dialects.loop.functions import *
from xhlo.dialects.loop.gpu import *
from xhlo.dialects.loop.indexing import *
from xhlo.dialects.loop.kernels import *
from xhlo.dialects.loop.memory import *
from xhlo.dialects.loop.requests import *

LOOP = Dialect("loop", defined_ops("loop"), [IndexMapAttr])
