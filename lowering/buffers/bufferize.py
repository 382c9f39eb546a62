"""Gives every tensor of the host function a buffer, and copies only where it must."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from xdsl.context import Context
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.pieces import offsets_of
from xhlo.analysis.storage import origin, updated_by
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.modules import function_type
from xhlo.dialects.hlo.program import donations_of, host_ops, is_bufferized
from xhlo.dialects.index import ZERO
from xhlo.dialects.ir.graph import captured, replace, yielded
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import bytes_of, shape_of
from xhlo.dialects.types.elements import PRED, U32
from xhlo.errors import InvalidProgramError
from xhlo.lowering.buffers.ownership import Holders, Moves, Ownership, buffer_type, overwritable_by
from xhlo.lowering.buffers.rotation import Rotation
from xhlo.lowering.scalar.builder import INDEX, ScalarBuilder, Scalars
from xhlo.machine.target import Target


class BufferizePass(ModulePass):
    """Replaces the entry function's tensors with buffers, which launches write to.

    The function takes a buffer for each result after its arguments.
    A value goes straight to where it is wanted in the end (a result, or a loop's state) if whatever
    lies there is no longer needed. An update takes over its operand's buffer on the same terms.
    """

    name = "loop-bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_bufferized(op):
            return
        entry = hlo.entry_of(op)
        for value in (
            *entry.args,
            *(r for each in host_ops(entry.body.block) for r in each.results),
        ):
            if not isinstance(value.type, TensorType):
                message = f"{self.name} takes a module at stage loops, which has no {value.type}"
                raise InvalidProgramError(message, place_of(entry))
        entry.attributes.setdefault(hlo.SIGNATURE, entry.function_type)
        old = entry.body
        new = Block(arg_types=[*old.block.arg_types, *map(buffer_type, yielded(old))])
        arguments, results = new.args[: len(entry.args)], new.args[len(entry.args) :]
        buffers: dict[SSAValue, SSAValue] = dict(zip(entry.args, arguments, strict=True))
        holders: Holders = dict.fromkeys(results)
        for argument, result in donations_of(entry):
            buffers[entry.args[argument]] = results[result]
            holders[results[result]] = entry.args[argument]
        Bufferization(ScalarBuilder(new), buffers, old.block, holders).run_into(results)
        new.add_op(func.ReturnOp.create())
        old.detach_block(old.block)
        old.add_block(new)
        entry.function_type = function_type(new.arg_types, [])
        launched = {each.kernel for each in ops_in(entry, loop.LaunchOp)}
        for symbol, kernel in loop.kernels_of(op).items():
            if symbol not in launched:
                replace(kernel, ())


class Bufferization(Ownership):
    """Rewrites the ops of one block."""

    def run(self, targets: Sequence[SSAValue]) -> Moves:
        """Gives the moves that are still needed for what the block yields to lie in `targets`."""
        results = list(zip(self.ops[-1].operands, targets, strict=False))
        for value, target in results:
            self.want(value, target)
        for op in self.ops[:-1]:
            self._rewrite(op)
        return {target: self[value] for value, target in results if self[value] is not target}

    def run_into(self, targets: Sequence[SSAValue]) -> None:
        self.move_all(self.run(targets))

    def _nested(self, region: Region, holders: Holders) -> Bufferization:
        return Bufferization(self.emit, self.buffers, region.block, holders)

    def _rewrite(self, op: Operation) -> None:
        match op:
            case hlo.ConstantOp():
                self.buffers[op.result] = self.emit.insert(op.clone()).result
            case loop.LaunchOp():
                self._launch(op)
            case hlo.WhileOp():
                self._while(op)
            case hlo.ConditionalOp():
                self._conditional(op)
            case hlo.CustomCallOp():
                self._extern(op)
            case hlo.SliceOp() if offsets := offsets_of(op):
                self.copy(
                    self.part(self[op.operand], op.result, *offsets), self.place(op.result, op)
                )
            case hlo.ConcatenateOp() if offsets := offsets_of(op):
                whole = self.place(op.result, op)
                for piece, offset in zip(op.inputs, offsets, strict=True):
                    self.copy(self[piece], self.part(whole, piece, offset))
            case hlo.ElidedConstantOp():
                raise op.refusal()
            case _:
                raise InvalidProgramError(
                    f"{op.name} must be lowered to a kernel first", place_of(op)
                )

    def _launch(self, op: loop.LaunchOp) -> None:
        inputs, updated = [origin(value) for value in op.inputs], op.updated
        self.take_over(updated, op, inputs)
        for result in op.results:
            if result not in updated:
                self.place(result, op, overwritable_by(result))
        operands = [self[value] for value in (*inputs, *op.results)]
        self.emit.insert(loop.LaunchOp.make(operands, kernel=op.kernel)).location = op.location

    def _extern(self, op: hlo.CustomCallOp) -> None:
        """An aliased operand is passed in the buffer of its result."""
        updated, shared = op.updated, {operand: op.results[k] for k, operand in op.aliases}
        self.take_over(updated, op, [x for k, x in enumerate(op.operands) if k not in shared])
        operands = [self[shared.get(k, x)] for k, x in enumerate(op.operands)]
        operands += [self[r] if r in updated else self.place(r, op) for r in op.results]
        shapes = [shape_of(value) for value in (*op.operands, *op.results)]
        extern = loop.ExternOp.make(
            operands,
            target=op.target,
            config=op.config,
            result_count=len(op.results),
            operand_shapes=shapes,
            declared_shapes=op.declared_shapes,
        )
        self.emit.insert(extern).location = op.location

    def _conditional(self, op: hlo.ConditionalOp) -> None:
        selector = self.emit.load(self[op.selector], ZERO)
        used = list(dict.fromkeys(map(origin, captured(*op.regions))))
        previous = {x: self.holders.get(x) for r in op.results if (x := self.wanted.get(r))}
        # A branch sorts out for itself when it is done with what lies in a result's buffer.
        targets = [
            self.assign(r, wanted)
            if (wanted := self.wanted.get(r)) and self.is_free(wanted, op, used)
            else self.place(r, op)
            for r in op.results
        ]

        def branch(region: Region) -> Scalars:
            holders = {target: previous.get(target) for target in targets}
            self._nested(region, holders).run_into(targets)
            return []

        def among(first: int, last: int) -> Scalars:
            if first == last:
                return branch(op.regions[first])
            middle = (first + last) // 2
            is_early = selector if selector.element is PRED else selector.bitcast(U32) <= middle
            return self.emit.choose(
                is_early, partial(among, first, middle), partial(among, middle + 1, last)
            )

        among(0, len(op.regions) - 1)

    def _while(self, op: hlo.WhileOp) -> None:
        self.take_over(updated_by(op), op, captured(*op.regions))
        state = [self[result] for result in op.results]
        for region in op.regions:
            self.buffers.update(zip(region.block.args, state, strict=True))
        is_counted = op.trip_count >= 0
        with self.emit.inside(body := Block(arg_types=[INDEX] * is_counted)):
            steps = self._nested(op.body, dict(zip(state, op.body.block.args, strict=True)))
            moves, target = steps.run(state), Target.of(op)
            # A GPU repeats a step by itself only at fixed addresses, which is worth some copying.
            is_light = sum(map(bytes_of, moves)) <= target.gpu_l2_bytes // 4
            movable = () if target.is_gpu and is_light and not is_counted else steps.holders
            rotation = Rotation(moves, state, movable, 16 * target.line_bytes)
            steps.move_all(rotation.copies)
        for alloc in (spare.owner for spare in rotation.spares):
            assert isinstance(alloc, loop.AllocOp)
            self.emit.insert(body.detach_op(alloc))
        inner = rotation.enter(body)
        following = [inner[buffer] for buffer in rotation.successor.values()]
        cycle, types = rotation.cycle, [buffer.type for buffer in rotation.cycle]
        self.holders.update(dict.fromkeys(cycle))
        rotated = [pair for pair in zip(op.results, state, strict=True) if pair[1] in inner]

        if is_counted:
            body.add_op(loop.YieldOp.make(following))
            self.emit.insert(
                loop.ForOp.at([ZERO, ZERO + op.trip_count], cycle, types, [Region(body)])
            )
            lasts = rotation.after(op.trip_count)
            for result, first in rotated:
                self.assign(result, lasts[first])
            return
        with self.emit.inside(head := Block()):
            self._nested(op.condition, {}).run(())
            again = self.emit.load(self[yielded(op.condition)[0]], ZERO)
        head.add_op(scf.ConditionOp(again.value, *rotation.enter(head).values()))
        body.add_op(scf.YieldOp(*following))
        repeat = self.emit.insert(scf.WhileOp(cycle, types, Region(head), Region(body)))
        lasts = dict(zip(cycle, repeat.results, strict=True))
        for result, first in rotated:
            self.copy(lasts[first], self.assign(result, self.allocate(first)))
