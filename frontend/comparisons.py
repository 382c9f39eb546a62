"""The `type` of a comparison. In `hlo` the operands' type decides, but for the total order."""

from xhlo.dialects.ir.op import require
from xhlo.dialects.types.elements import Element, Kind

_MISFITS = {"SIGNED": Kind.UNSIGNED, "UNSIGNED": Kind.SIGNED, "TOTALORDER": Kind.COMPLEX}


def require_order(order: str, element: Element) -> None:
    """Refuses an order that would rank the elements otherwise than their type does."""
    require(
        _MISFITS.get(order) is not element.kind,
        f"the comparison type {order} does not fit {element}",
    )
