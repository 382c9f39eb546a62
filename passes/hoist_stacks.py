"""Computes outside a loop the scalars that it stacks, where no step needs an earlier one's."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.graph import body_of, home_of, yielded
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import count_of, element_of, rank_of, shape_of, tensor
from xhlo.passes.simplify.bounds import counts_of
from xhlo.passes.simplify_loops import drop_unused_values

FEWEST_STEPS = 16
"""Fewer would not fill a vector."""


class HoistStacksPass(ModulePass):
    """Computes outside a loop the arrays that it fills from nothing but its counter and inputs.

    `for i: ys[i] = f(xs[g(i)], i)` becomes `ys = f(xs[g(iota)], iota)`, which runs in vectors.
    Most of what a loop over scalars saves for its gradient is such.
    """

    name = "hlo-hoist-stacks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in hlo.functions_of(op).values():
            loops = filter(is_host_op, ops_in(function, hlo.WhileOp))
            if sum(_hoist(loop) for loop in loops if loop.trip_count >= FEWEST_STEPS):
                drop_unused_values(function.body.block)


def _hoist(loop: hlo.WhileOp) -> bool:
    """Tells whether it added any ops. Those that turn out not to be needed are left unused."""
    stacked = {
        result: scalar for k, result in enumerate(loop.results) if (scalar := _stacked(loop, k))
    }
    if stacked:
        steps = _AllSteps(loop)
        for result, scalar in stacked.items():
            if steps.has(scalar):
                result.replace_all_uses_with(steps[scalar].reshape(shape_of(result)).value)
    return bool(stacked)


def _stacked(loop: hlo.WhileOp, k: int) -> SSAValue | None:
    """The one element that step `i` writes to place `i` of a state, if the steps fill all of it."""
    state, write = loop.body.block.args[k], yielded(loop.body)[k].owner
    if not (isinstance(write, hlo.DynamicUpdateSliceOp) and write.operand is state):
        return None
    if count_of(write.update) != 1 or count_of(state) != loop.trip_count:
        return None
    counter, places = write.starts[0], range(shape_of(state)[0])
    return (
        write.update if counter in loop.body.block.args and counts_of(counter) == places else None
    )


class _AllSteps:
    """For each scalar of a loop's body that depends on no state but counters, a vector of steps."""

    def __init__(self, loop: hlo.WhileOp) -> None:
        self.body, self.builder, self.steps = loop.body.block, Builder.before(loop), loop.trip_count
        self.vectors: dict[SSAValue, Tensor] = {}
        for state in self.body.args:
            if not rank_of(state) and (counts := counts_of(state)):
                numbers = self.builder.iota(self.steps, element_of(state))
                numbers = numbers if counts.step == 1 else numbers * counts.step
                self.vectors[state] = numbers + counts.start if counts.start else numbers
        for op in body_of(self.body):
            if len(op.results) == 1 == count_of(op.results[0]) and (vector := self._widened(op)):
                self.vectors[op.results[0]] = Tensor(self.builder, vector)

    def has(self, value: SSAValue) -> bool:
        return value in self.vectors or (count_of(value) == 1 and home_of(value) is not self.body)

    def __getitem__(self, value: SSAValue) -> Tensor:
        if value in self.vectors:
            return self.vectors[value]
        return Tensor(self.builder, value).reshape().broadcast((self.steps,))

    def _widened(self, op: Operation) -> SSAValue | None:
        match op:
            case hlo.ViewOp() if self.has(op.operand):
                return self[op.operand].value
            case hlo.ElementwiseOp() if not op.regions and all(map(self.has, op.operands)):
                types = [tensor([self.steps], element_of(op.result))]
                operands = (self[operand] for operand in op.operands)
                return self.builder.emit(type(op), *operands, types=types, **op.settings)[0].value
            case hlo.DynamicSliceOp() if op.starts and all(map(self.has, op.starts)):
                return None if home_of(op.operand) is self.body else self._gather(op)
            case _:
                return None

    def _gather(self, op: hlo.DynamicSliceOp) -> SSAValue | None:
        if len(set(map(element_of, op.starts))) > 1:
            return None
        columns = [self[start][:, None] for start in op.starts]
        return self.builder.emit(
            hlo.GatherOp,
            Tensor(self.builder, op.operand),
            concatenate(columns, 1),
            collapsed_slice_dims=range(len(columns)),
            start_index_map=range(len(columns)),
            index_vector_dim=1,
            slice_sizes=op.sizes,
        )[0].value
