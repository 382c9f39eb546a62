"""A fusion while its skeleton replaces it with launches of kernels."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import insert_before, replace
from xhlo.lowering.kernel.parts import extract, feed
from xhlo.machine.target import Target

Tensors: TypeAlias = Sequence[SSAValue]
"""Values of the host, which launches take and give."""


class ModuleLowering(Protocol):
    module: ModuleOp
    target: Target

    def lower(self, op: hlo.FusionOp) -> None: ...

    def new_name(self, stem: str) -> str: ...


class FusionLowering(Fusion):
    def __init__(self, op: hlo.FusionOp, around: ModuleLowering) -> None:
        super().__init__(op, around.target)
        self.around = around

    def insert(self, op: Operation) -> Tensors:
        """Adds an op to the host's code, after those added so far."""
        return insert_before(self.op, op)

    def picked(self, tensors: Tensors) -> list[SSAValue]:
        """The fusion's results, given a tensor for each result of its anchor."""
        return [tensors[self.anchors[0].results.index(output)] for output in self.outputs]

    def compute(self, values: Sequence[SSAValue]) -> list[SSAValue]:
        """A tensor of the host for each value. A new fusion computes those that are not yet one."""
        tensors = {value: self.resolve(value) for value in values}
        if missing := [value for value, tensor in tensors.items() if self.computes(tensor)]:
            part = extract(self.op, missing)
            # Lowering replaces the part's results, and this op sees by what.
            self.insert(witness := hlo.OptBarrierOp.of(*part.results))
            self.around.lower(part)
            tensors.update(zip(missing, witness.operands, strict=True))
            replace(witness, witness.operands)
        return [tensors[value] for value in values]

    def materialize(self, value: SSAValue) -> SSAValue:
        """The host's tensor with the bytes of `value`. This is how a fill loop becomes a kernel."""
        return self.in_memory(value) or self.compute([value])[0]

    def precompute(self, value: SSAValue) -> None:
        """Has a kernel of its own compute `value`, which this fusion then loads."""
        if self.computes(value):
            feed(self.op, [value], self.compute([value]))


Skeleton: TypeAlias = Callable[[FusionLowering, Any], Tensors]
"""Launches the kernels that a fusion's schedule describes, and gives the fusion's results."""
