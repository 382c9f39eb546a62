"""The rows of a sort, which both platforms share."""

from xhlo.lowering.kernel.sorted_rows import SortedRows as SortedRows
