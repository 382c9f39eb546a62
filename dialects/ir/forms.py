"""What an op does, whatever it does it to."""

from collections.abc import Hashable

from xdsl.ir import Operation

from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.types.arrays import element_of, shape_of


def form_of(op: Operation) -> Hashable:
    """The class, the properties and the first result's type of an op that gives arrays.

    It is quick to make and to hash, and leaves out operands and regions.
    """
    type_ = op.results[0].type
    if not op.properties:
        return type(op), shape_of(type_), element_of(type_)
    plain = [(k, p.data if type(p) is SettingAttr else p) for k, p in op.properties.items()]
    return type(op), shape_of(type_), element_of(type_), frozenset(plain)
