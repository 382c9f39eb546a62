"""Records, each a few scalars, kept with one array for each field."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from xhlo.dialects.index import Expr, Index
from xhlo.dialects.types.elements import Element
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalars


@dataclass(frozen=True)
class Records:
    """`records[i]` loads the one at an index or position, and `records[i] = ...` stores it."""

    kernel: Kernel
    arrays: Sequence[SSAValue]

    @staticmethod
    def scratch(
        kernel: Kernel, count: int, elements: Iterable[Element], space: str = "private"
    ) -> Records:
        return Records(kernel, [kernel.alloc(count, element, space) for element in elements])

    @staticmethod
    def inputs(kernel: Kernel, tensors: Iterable[SSAValue]) -> Records:
        return Records(kernel, [kernel.reach(tensor) for tensor in tensors])

    @staticmethod
    def outputs(kernel: Kernel, shape: Sequence[int], elements: Iterable[Element]) -> Records:
        return Records(kernel, [kernel.output(shape, element) for element in elements])

    def __getitem__(self, position: Index | Expr) -> Scalars:
        return [self.kernel.load(array, position) for array in self.arrays]

    def __setitem__(self, position: Index | Expr, record: Scalars) -> None:
        for value, array in zip(record, self.arrays, strict=True):
            self.kernel.store(value, array, position)
