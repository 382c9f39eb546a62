"""How a product's operand is cut into panels."""

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import insert_before
from xhlo.dialects.types.arrays import Dims


class Layout(NamedTuple):
    """The settings of an `hlo.pack`."""

    batch: Dims
    rows: Dims
    columns: Dims
    width: int

    def round_trip(self, value: SSAValue, reader: Operation) -> tuple[SSAValue, SSAValue]:
        """`pack(value)`, and `unpack` of that, just before the reader."""
        settings = self._asdict()
        (packed,) = insert_before(reader, hlo.PackOp.of(value, **settings))
        (unpacked,) = insert_before(reader, hlo.UnpackOp.of(packed, types=[value.type], **settings))
        return packed, unpacked
