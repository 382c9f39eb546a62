"""Builds a function anew, op by op, and takes sizes through its control flow."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import TypeAlias

from xdsl.dialects import func
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.graph import body_of, inputs_of, yielded
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import S32
from xhlo.errors import UnsupportedError
from xhlo.passes.bounded import composite, folds, indexed, movement
from xhlo.passes.bounded.padded import RULES, Padded

del composite, folds, indexed, movement  # Importing a family enters its rules.

Slots: TypeAlias = Collection[tuple[int, int]]
"""The dimensions whose sizes travel with a list of arrays: pairs of a position and a dimension."""


def pad_function(function: func.FuncOp) -> None:
    """Results get zeros as their padding, so that a caller who sees it sees nothing else."""
    old, new = function.body.block, Block(arg_types=function.body.block.arg_types)
    builder = Builder(InsertPoint.at_end(new), function.location)
    for before, after in zip(old.args, new.args, strict=True):
        after.name_hint = before.name_hint
    results = _Padder(builder).run(function.body, [Padded(Tensor(builder, x)) for x in new.args])
    builder.insert(func.ReturnOp(*(x.filled(0).value for x in results)))
    function.body.erase_block(old)
    function.body.add_block(new)


class _Padder:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.values: dict[SSAValue, Padded] = {}
        self.carried: dict[hlo.WhileOp, set[tuple[int, int]]] = {}
        """What each loop is known to need. An inner loop remembers it when an outer one retries."""

    def run(self, region: Region, arguments: Sequence[Padded]) -> list[Padded]:
        """Emits what stands for the ops of a region, and gives what it yields."""
        outer = self.builder.location
        self.values.update(zip(region.block.args, arguments, strict=True))
        for op in body_of(region.block):
            self.builder.location = op.location
            for old, new in zip(op.results, self.pad(op), strict=True):
                self.values[old] = new
                new.data.value.name_hint = new.data.value.name_hint or old.name_hint
                if any(new.bounds[d] > S32.limits[1] for d in new.sizes):
                    raise UnsupportedError("a bound does not fit in s32", place_of(op))
        self.builder.location = outer
        return [self.values[value] for value in yielded(region)]

    def pad(self, op: Operation) -> Sequence[Padded]:
        operands, inputs = [self.values[x] for x in op.operands], inputs_of(op)
        is_static = not (isinstance(op, hlo.SizeOp) or (op.regions and ops_in(op, hlo.SizeOp)))
        if is_static and not any(self.values[x].sizes for x in inputs):
            copy = op.clone({x: self.values[x].data.value for x in inputs})
            return list(map(Padded, self.builder.insert(copy)))
        match op:
            case hlo.FusionOp():
                return self.run(op.body, operands)
            case hlo.WhileOp():
                return self.loop(op, operands)
            case hlo.ConditionalOp():
                return self.conditional(op, operands[0].data)
            case _:
                return self.apply_rule(op, operands)

    def apply_rule(self, op: Operation, operands: Sequence[Padded]) -> Sequence[Padded]:
        draft = op.create(
            operands=[x.data.value for x in operands],
            result_types=op.result_types,
            properties=op.properties,
            regions=list(map(self.on_scalars, op.regions)),
        )
        if any(x.sizes for x in operands) or isinstance(op, hlo.SizeOp):
            rule = next(RULES[kind] for kind in type(op).__mro__ if kind in RULES)
            results = rule(draft, *operands)
            draft.drop_all_references()
            return [results] if isinstance(results, Padded) else results
        return list(map(Padded, self.builder.insert(draft)))

    def on_scalars(self, region: Region) -> Region:
        def body(*arguments: Tensor) -> list[Tensor]:
            return [x.data for x in self.run(region, list(map(Padded, arguments)))]

        return self.builder.region(body, region.block.arg_types)

    def loop(self, op: hlo.WhileOp, initial: Sequence[Padded]) -> list[Padded]:
        """The state takes along each size that starts out bounded, or that the body makes so."""
        slots = self.carried.setdefault(op, set())
        slots |= _slots(initial)

        def condition(*state: Tensor) -> Tensor:
            return self.run(op.condition, _unpacked(state, slots))[0].data

        def body(*state: Tensor) -> list[Tensor]:
            results = self.run(op.body, _unpacked(state, slots))
            slots.update(_slots(results))
            return _packed(results, slots)

        while True:
            count = len(slots)
            types = [*op.result_types, *[tensor((), S32)] * count]
            step = self.builder.region(body, types)
            if len(slots) == count:
                break
            step.drop_all_references()
        regions = self.builder.region(condition, types), step
        state = self.builder.emit(hlo.WhileOp, *_packed(initial, slots), regions=regions)
        return _unpacked(state, slots)

    def conditional(self, op: hlo.ConditionalOp, selector: Tensor) -> list[Padded]:
        builder, outer = self.builder, self.builder.point
        blocks, results = [Block() for _ in op.branches], list[list[Padded]]()
        for block, branch in zip(blocks, op.branches, strict=True):
            builder.point = InsertPoint.at_end(block)
            results.append(self.run(branch, ()))
        slots = {slot for each in results for slot in _slots(each)}
        for block, each in zip(blocks, results, strict=True):
            builder.point = InsertPoint.at_end(block)
            block.add_op(hlo.ReturnOp.make([x.value for x in _packed(each, slots)]))
        builder.point = outer
        outputs = builder.emit(hlo.ConditionalOp, selector, regions=list(map(Region, blocks)))
        return _unpacked(outputs, slots)


def _slots(arrays: Sequence[Padded]) -> set[tuple[int, int]]:
    return {(k, d) for k, x in enumerate(arrays) for d in x.sizes}


def _packed(arrays: Sequence[Padded], slots: Slots) -> list[Tensor]:
    return [*(x.data for x in arrays), *(arrays[k].size(d) for k, d in sorted(slots))]


def _unpacked(values: Sequence[Tensor], slots: Slots) -> list[Padded]:
    arrays = list(map(Padded, islice(values, len(values) - len(slots))))
    for (k, d), size in zip(sorted(slots), values[len(arrays) :], strict=True):
        arrays[k] = arrays[k].resized([(d, size)])
    return arrays
