"""Combines updates into memory that other threads may be updating too, in the cheapest safe way.

| the combiner | becomes |
| --- | --- |
| gives the update | a store |
| is an operator that the GPU has for its type | one atomic instruction |
| is any other, on one element of up to 8 bytes | a compare-and-swap loop |
| ties several arrays together, or is on c128 | plain code, under one of a table of locks |
"""

from collections.abc import Sequence

from xdsl.ir import Block, Region, SSAValue

from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.monoids import Monoid, monoids_of
from xhlo.dialects.index import Expr
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.elements import S32, Element, Kind
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.scalar.values import Scalar, Scalars

MOST_LOCKS = 1 << 16

_ON_INTEGERS: dict[Monoid, str] = {
    hlo.AddOp: "add",
    hlo.AndOp: "and",
    hlo.OrOp: "or",
    hlo.XorOp: "xor",
    hlo.MaximumOp: "max",
    hlo.MinimumOp: "min",
}


def _instruction(monoid: Monoid, element: Element) -> str | None:
    if element.bits < 32:
        return None
    if element.kind in Kind.INEXACT:
        return "fadd" if monoid is hlo.AddOp else None
    name = _ON_INTEGERS.get(monoid)
    return f"u{name}" if element.kind is Kind.UNSIGNED and name in ("max", "min") else name


class Updater:
    def __init__(
        self, kernel: GpuKernel, op: hlo.ScatterOp, arrays: Sequence[SSAValue], folder: Folder
    ) -> None:
        """The arrays hold the accumulators of `folder`, which applies the op's combiner."""
        self.kernel, self.arrays, self.folder, combiner = kernel, arrays, folder, op.combiner
        elements = [element_of(array) for array in arrays]
        pairs = zip(monoids_of(combiner), elements, strict=False)
        names = [_instruction(monoid, element) for monoid, element in pairs]
        self.instructions = [name for name in names if name and all(names)]
        is_one_word = len(arrays) == 1 and elements[0].size <= 8
        overwrites = list(yielded(combiner)) == list(combiner.block.args[len(arrays) :])
        self.is_atomic = op.may_collide and not (overwrites and is_one_word)
        self.locks = None
        if self.is_atomic and not self.instructions and not is_one_word:
            self.locks = self._free_locks(min(count_of(arrays[0]), MOST_LOCKS))

    def _free_locks(self, count: int) -> SSAValue:
        clearing = GpuKernel(self.kernel.fusion, "locks")
        with clearing.threads(count) as k:
            clearing.store_new([clearing.constant(0, S32)], [count], k)
        return self.kernel.output([count], S32, clearing.launch()[0])

    def apply(self, position: Expr, updates: Scalars) -> None:
        kernel, updates = self.kernel, self.folder.widen(updates)
        if not self.is_atomic:
            self._combine(position, updates)
        elif self.locks is not None:
            lock, body = position % count_of(self.locks), Block()
            kernel.insert(loop.LockedOp.at([lock], [self.locks], (), [Region(body)]))
            with kernel.inside(body):
                self._combine(position, updates)
                kernel.insert(loop.YieldOp.make())
        elif self.instructions:
            for update, array, name in zip(updates, self.arrays, self.instructions, strict=True):
                kernel.insert(loop.AtomicOp.at([position], [update.value, array], operator=name))
        else:
            self._swap(position, updates[0])

    def _combine(self, position: Expr, updates: Scalars) -> None:
        totals = Records(self.kernel, self.arrays)
        totals[position] = self.folder.combine(totals[position], updates)

    def _swap(self, position: Expr, update: Scalar) -> None:
        kernel, body = self.kernel, Block(arg_types=[update.value.type])
        kernel.insert(loop.UpdateOp.at([position], self.arrays, (), [Region(body)]))
        with kernel.inside(body):
            (new,) = self.folder.combine(kernel.wrap(body.args, [update]), [update])
            kernel.insert(loop.YieldOp.make([new.value]))
