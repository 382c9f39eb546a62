"""What a skeleton works with: the fusion that it lowers, and the kernels that it makes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue

from xhlo.analysis.anchors import anchor_kind, kind_of
from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import body_of, inputs_of, insert_before, yielded
from xhlo.dialects.ir.op import OpT
from xhlo.dialects.types.arrays import buffer, count_of, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import Element
from xhlo.lowering.elemental.emitter import Emitter
from xhlo.machine.target import Target

Skeleton: TypeAlias = Callable[["FusionLowering"], Sequence[SSAValue] | None]
"""Launches kernels for a fusion, and gives its results. With None it leaves it to `loop`."""

Compute: TypeAlias = Callable[["FusionLowering", Sequence[SSAValue]], Sequence[SSAValue]]
"""Launches plain loop nests that leave values of a fusion in memory."""

LARGEST_TABLE = 1024
"""Elements. A longer constant is passed to a kernel, and not compiled into it."""


class FusionLowering:
    """A fusion being lowered. Skeletons speak of the values in its body, or of the host's."""

    def __init__(
        self, fusion: hlo.FusionOp, module: ModuleOp, new_name: Callable[[str], str]
    ) -> None:
        self.op, self.module, self.new_name = fusion, module, new_name
        self.target = Target.of(module)
        self.kind = kind_of(fusion)
        self.outputs = list(yielded(fusion.body))
        self.ops = body_of(fusion.block)
        self.computed: dict[SSAValue, SSAValue] = {}
        """Values of the body that an earlier kernel has left in a tensor of the host."""

    @cached_property
    def anchors(self) -> list[Operation]:
        return [op for op in self.ops if anchor_kind(op) == self.kind]

    def anchor(self, kind: type[OpT]) -> OpT:
        """The root. Another of its kind may feed it, as a scatter of one slice is fused freely."""
        op = self.anchors[-1]
        assert isinstance(op, kind)
        return op

    @property
    def uncomputed(self) -> list[Operation]:
        """The ops whose results no earlier kernel has left in memory."""
        return [op for op in self.ops if self.computed.keys().isdisjoint(op.results)]

    def insert(self, op: Operation) -> Sequence[SSAValue]:
        """Adds an op to the host's code, after those added so far."""
        return insert_before(self.op, op)

    def resolve(self, value: SSAValue) -> SSAValue:
        """Looks through the arguments and results of the fusion and its stages."""
        while True:
            owner = value.owner
            if value in self.computed:
                return self.computed[value]
            if isinstance(value, BlockArgument) and self._is_ours(fusion := owner.parent_op()):
                assert fusion is not None
                value = fusion.operands[value.index]
            elif isinstance(value, OpResult) and self._is_ours(value.op):
                value = yielded(value.op.regions[0])[value.index]
            else:
                return value

    def picked(self, anchor: Operation, tensors: Sequence[SSAValue]) -> list[SSAValue]:
        """The fusion's results, given a tensor for each of its anchor's."""
        return [tensors[anchor.results.index(output)] for output in self.outputs]

    def finish(self, compute: Compute) -> list[SSAValue]:
        """The fusion's results. Those that no earlier kernel has left in memory are computed."""
        left = [value for value in self.outputs if value not in self.computed]
        tensors = self.computed | dict(zip(left, compute(self, left), strict=True))
        return [tensors[value] for value in self.outputs]

    def _is_ours(self, op: Operation | None) -> bool:
        return isinstance(op, hlo.FusionOp) and self.op in (op, op.parent_op())

    def is_inside(self, value: SSAValue) -> bool:
        return isinstance(value, OpResult) and self._is_ours(value.op.parent_op())

    def in_memory(self, value: SSAValue) -> SSAValue | None:
        """The host's tensor that has the bytes of `value`, if they need no computing."""
        while self.is_inside(value := self.resolve(value)):
            op = value.owner
            if isinstance(op, loop.FillOp) and rank_of(source := inputs_of(op)[0]) == rank_of(
                value
            ):
                value = source
            elif isinstance(op, hlo.ReshapeOp | hlo.CopyOp):
                value = op.operand
            else:
                return None
        return value


class Kernel(Emitter):
    """A kernel being written. It takes in the HLO ops and the inputs that its requests need."""

    def __init__(self, fusion: FusionLowering, name: str | None = None, resident: int = 0) -> None:
        super().__init__(Block())
        self.fusion = fusion
        self.op = loop.KernelOp.make(
            (),
            (),
            [Region(self.root)],
            symbol=fusion.new_name(name or fusion.kind),
            resident=resident,
        )
        self.op.location = fusion.op.location
        self._names: dict[SSAValue, SSAValue] = {}
        self._inputs: list[SSAValue] = []
        self._outputs: list[SSAValue] = []
        self._updated: dict[int, SSAValue] = {}
        self._reuses: list[tuple[SSAValue, SSAValue]] = []
        self._last_import: Operation | None = None

    def reach(self, value: SSAValue) -> SSAValue:
        """Also gives the argument through which `load` reads one of the host's tensors."""
        if value in self._names or not self.fusion.module.is_ancestor(value.owner):
            return self._names.get(value, value)
        pending = [value]
        while pending:
            wanted = pending.pop()
            if wanted in self._names:
                continue
            source = self.fusion.resolve(wanted)
            op = source.owner
            if source in self._names:
                self._names[wanted] = self._names[source]
            elif not self.fusion.is_inside(source) or not isinstance(op, Operation):
                self._names[wanted] = self._names[source] = self._input(source)
            elif (
                isinstance(op, hlo.ConstantOp)
                and not op.is_splat
                and count_of(source) > LARGEST_TABLE
            ):
                self.fusion.computed[source] = self.fusion.insert(op.clone())[0]
                pending.append(wanted)
            elif missing := [each for each in inputs_of(op) if each not in self._names]:
                pending += [wanted, *reversed(missing)]
            else:
                self._import(op)
                self._names[wanted] = self._names[source]
        return self._names[value]

    def _input(self, value: SSAValue) -> SSAValue:
        self._inputs.append(value)
        return self.root.insert_arg(value.type, len(self._inputs) - 1)

    def _import(self, op: Operation) -> None:
        following = self._last_import.next_op if self._last_import else self.root.first_op
        with self.inside(self.root, following):
            self._last_import = self.insert(op.clone(self._names))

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

    def may_overwrite(self, output: SSAValue, values: Iterable[SSAValue]) -> None:
        """Promises that no element of these inputs is read once `output` has its own."""
        self._reuses += [(output, self.fusion.resolve(value)) for value in values]

    def launch(self) -> Sequence[SSAValue]:
        """Ends the kernel, and gives the host's tensor for each output."""
        self.root.add_op(loop.YieldOp.make())
        self.fusion.module.body.block.add_op(self.op)
        reuses = [
            (self._outputs.index(output), self._inputs.index(value))
            for output, value in self._reuses
            if value in self._inputs
            and (count_of(value), element_of(value).size)
            == (count_of(output), element_of(output).size)
        ]
        return self.fusion.insert(
            loop.LaunchOp.make(
                [*self._inputs, *self._updated.values()],
                [tensor(shape_of(output), element_of(output)) for output in self._outputs],
                kernel=self.op.symbol,
                updates=list(self._updated),
                reuses=reuses,
            )
        )
