"""The `type` of a comparison. In `hlo` the operands' type decides, but for the total order."""

from xhlo.dialects.elements import Element, Kind
from xhlo.dialects.op import require

_MISFITS = {
    "SIGNED": Kind.UNSIGNED | Kind.INEXACT,
    "UNSIGNED": Kind.SIGNED | Kind.INEXACT,
    "TOTALORDER": Kind.COMPLEX,
}


def require_order(order: str, element: Element) -> None:
    """Refuses an order that would rank the elements otherwise than their type does."""
    is_misfit = element.kind in _MISFITS.get(order, Kind(0))
    require(not is_misfit, f"the comparison type {order} does not fit {element}")
