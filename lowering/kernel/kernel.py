"""A kernel being written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from xdsl.ir import Block, Operation, Region, SSAValue

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Expr, Index, linearize
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import buffer, count_of, element_of, shape_of, tensor
from xhlo.dialects.types.elements import Element
from xhlo.lowering.elemental.emitter import Emitter
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.scalar.values import Scalar, Scalars
from xhlo.runtime.abi import KERNEL_STACK_BYTES


class Location(NamedTuple):
    array: SSAValue
    offset: Expr


class Kernel(Emitter):
    """Builds one kernel, and copies into it the HLO ops and the inputs that its elements need."""

    def __init__(self, fusion: FusionLowering, name: str | None = None, resident: int = 0) -> None:
        super().__init__(Block(), fusion.target)
        self.fusion, symbol = fusion, fusion.around.new_name(name or fusion.kind)
        self.op = loop.KernelOp.make((), (), [Region(self.root)], symbol=symbol, resident=resident)
        self.op.location = fusion.op.location
        self._names: dict[SSAValue, SSAValue] = {}
        self._buffers: dict[SSAValue, Location] = {}
        """The buffer that holds each cached value, and the position at which that starts."""
        self._inputs: list[SSAValue] = []
        self._outputs: list[SSAValue] = []
        self._updated: dict[int, SSAValue] = {}
        self._reuses: list[tuple[SSAValue, SSAValue]] = []
        self._last_import: Operation | None = None
        self._scratch = Counter[str]()

    def reach(self, value: SSAValue) -> SSAValue:
        """Also gives the argument through which `load` reads one of the host's tensors."""
        if value in self._names or not self.fusion.around.module.is_ancestor(value.owner):
            return self._names.get(value, value)
        names, pending = self._names, [value]
        while pending:
            if (wanted := pending[-1]) in names:
                pending.pop()
            elif (source := self.fusion.resolve(wanted)) in names:
                names[wanted] = names[source]
            elif not isinstance(op := source.owner, Operation) or not self.fusion.computes(source):
                names[wanted] = names[source] = self._input(source)
            elif missing := [each for each in inputs_of(op) if each not in names]:
                pending += reversed(missing)
            elif self._is_large_table(op):
                names[wanted] = self._input(self.fusion.insert(op.clone())[0])
            else:
                self._import(op)
                names[wanted] = names[source]
        return names[value]

    def _is_large_table(self, op: Operation) -> bool:
        """Such a constant is passed to the kernel, and not compiled into it."""
        is_table = isinstance(op, hlo.ConstantOp) and not op.is_splat
        return is_table and count_of(op.results[0]) > self.target.l1_bytes // 32

    def _input(self, value: SSAValue) -> SSAValue:
        self._inputs.append(value)
        return self.root.insert_arg(value.type, len(self._inputs) - 1)

    def _import(self, op: Operation) -> None:
        """Copies an op of the fusion to the top of the kernel, after those copied before."""
        copy, last = op.clone(self._names), self._last_import
        if following := last.next_op if last else self.root.first_op:
            self.root.insert_op_before(copy, following)
        else:
            self.root.add_op(copy)
        self._last_import = copy

    def cache(self, value: SSAValue, source: Scalar | SSAValue, at: Index | Expr) -> None:
        """Says that an element of `value` is a scalar, or a buffer holds those from `at` on."""
        index = (at,) if isinstance(at, Expr) else at
        holder = source.value if isinstance(source, Scalar) else source
        self.insert(loop.CacheOp.at(index, [self.reach(value), holder]))
        if isinstance(source, SSAValue):
            self._buffers[self.fusion.resolve(value)] = Location(source, index[0])

    def locate(self, value: SSAValue, at: Index) -> Location | None:
        """Where an element lies, if it needs no computing. The array has yet to be reached."""
        while (value := self.fusion.resolve(value)) not in self._buffers:
            if not self.fusion.computes(value):
                return Location(value, linearize(at, shape_of(value)))
            if not isinstance(view := value.owner, hlo.ViewOp):
                return None
            value, at = view.operand, view.source(at)
        array, origin = self._buffers[value]
        return Location(array, linearize(at, shape_of(value)) - origin)

    def alloc(self, count: int, element: Element, space: str = "private") -> SSAValue:
        """Refuses a schedule whose buffers outgrow a thread's stack, or a block's shared memory."""
        self._scratch[space] += count * element.size
        room = self.target.gpu_shared_bytes if space == "shared" else KERNEL_STACK_BYTES
        needed = f"its {space} buffers take at least {self._scratch[space]} bytes"
        require(self._scratch[space] <= room, f"{needed}, and there are {room}")
        return super().alloc(count, element, space)

    def output(
        self, shape: Sequence[int], element: Element, first: SSAValue | None = None
    ) -> SSAValue:
        """A buffer that becomes a result. With `first`, it starts as that tensor of the host."""
        if first is not None:
            self._updated[len(self._outputs)] = first
        self._outputs.append(self.root.insert_arg(buffer(shape, element), len(self.root.args)))
        return self._outputs[-1]

    def output_like(self, value: SSAValue, first: SSAValue | None = None) -> SSAValue:
        return self.output(shape_of(value), element_of(value), first)

    def store_new(self, values: Scalars, shape: Sequence[int], at: Index | Expr) -> None:
        """Adds an output of that shape for each value, and stores the value in it."""
        for value in values:
            self.store(value, self.output(shape, value.element), at)

    def may_overwrite(self, outputs: Iterable[SSAValue], values: Iterable[SSAValue]) -> None:
        """Promises that no element of these inputs is read once an output has its own."""
        self._reuses += product(outputs, map(self.fusion.resolve, values))

    def launch(self) -> Tensors:
        """Ends the kernel, and gives the host's tensor for each output."""
        self.root.add_op(loop.YieldOp.make())
        self.fusion.around.module.body.block.add_op(self.op)
        numbers = {x: k for each in (self._inputs, self._outputs) for k, x in enumerate(each)}
        sizes = {x: (count_of(x), element_of(x).size) for x in numbers}
        reuses = [(numbers[y], numbers[x]) for y, x in self._reuses if sizes.get(x) == sizes[y]]
        return self.fusion.insert(
            loop.LaunchOp.make(
                [*self._inputs, *self._updated.values()],
                [tensor(shape_of(output), element_of(output)) for output in self._outputs],
                kernel=self.op.symbol,
                updates=list(self._updated),
                reuses=reuses,
            )
        )
