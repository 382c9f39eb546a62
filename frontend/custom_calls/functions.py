"""Element-wise functions, which a producer spells as calls where it has no op for them."""

from collections.abc import Sequence

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.frontend.custom_calls.table import Call, target
from xhlo.frontend.opcodes import BEYOND_XLA, BEYOND_XLA_PREFIX, OPS

_OF_MHLO = ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh", "tan")
_OF_JAXLIB = ("digamma", "lgamma")

_FUNCTIONS: dict[str, type[hlo.HloOp]] = {
    **{BEYOND_XLA_PREFIX + name: OPS[name] for name in BEYOND_XLA},
    **{f"mhlo.{name}": OPS[name] for name in _OF_MHLO},
    **{f"{device}_{name}_ffi": OPS[name] for device in ("cpu", "cu") for name in _OF_JAXLIB},
}


@target(*_FUNCTIONS)
def function(call: Call, *operands: Tensor) -> Sequence[Tensor]:
    call.entries()
    return call.graph.insert(_FUNCTIONS[call.target].checked(*(x.value for x in operands)))
