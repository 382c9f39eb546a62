"""How a long loop, such as a reduction, is cut into parts that run side by side."""

from typing import NamedTuple

from xhlo.dialects.types.counts import ceil_div, round_up


class Split(NamedTuple):
    parts: int
    size: int
    """The steps of each part. The last may have fewer."""

    @staticmethod
    def of(length: int, most: int, unit: int = 1) -> "Split":
        """Even parts, none of them empty, each a multiple of `unit` unless there is only one.

        1000 steps in at most 8 parts of whole hundreds are 5 parts of 200.
        """
        size = min(round_up(ceil_div(length, most), unit), length)
        return Split(ceil_div(length, size), size)
