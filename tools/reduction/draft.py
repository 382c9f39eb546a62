"""A copy of a module under edit, with the moves that keep it well formed."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xhlo.dialects import context, hlo
from xhlo.dialects.hlo.base import is_value_type, leaf_types
from xhlo.dialects.hlo.program import donations_of, drop_unreached
from xhlo.dialects.ir.graph import all_ops, block_of, home_of, set_yielded, yielded
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.ir.shortcuts import set_results
from xhlo.dialects.ir.verify import verify
from xhlo.passes.flatten_tuples import FlattenTuplesPass

Change: TypeAlias = Callable[[], object]

Edit: TypeAlias = Callable[["Draft"], Sequence[Change]]
"""Lists the changes of one kind that a draft is open to. Any of them can be made, last to first."""

NESTS = hlo.FusionOp, hlo.WhileOp, hlo.ConditionalOp
"""The ops whose regions work on whole arrays, as a function does."""


class Draft:
    def __init__(self, module: ModuleOp) -> None:
        self.module = module.clone()
        self.entry = entry = hlo.entry_of(self.module)
        self.spared = {x for x in self.values() if x.first_use is None}
        """What was unused already may be the cause of the failure, so it goes only by request."""
        types = *entry.function_type.inputs, *entry.function_type.outputs
        pairs = donations_of(entry) if tuple(leaf_types(types)) == types else ()
        self._donated = [(entry.args[n], yielded(entry.body)[k]) for n, k in pairs]

    def ops(self) -> list[hlo.HloOp]:
        """In program order, without terminators and without computations on scalars."""
        found: list[hlo.HloOp] = []

        def visit(outer: Operation) -> None:
            for op in (op for region in outer.regions for op in region.ops):
                if isinstance(op, hlo.HloOp) and op.next_op:
                    found.append(op)
                if isinstance(op, (FuncOp, *NESTS)):
                    visit(op)

        visit(self.module)
        return found

    def parameter(self, type: Attribute, block: Block) -> SSAValue:
        """A new parameter of the entry function, as a value that `block` can use."""
        outer = _owner(block)
        if not isinstance(outer, FuncOp | hlo.FusionOp):
            return self.parameter(type, block_of(outer))
        for user in self.users_of(outer):
            user.operands = [*user.operands, self.parameter(type, block_of(user))]
        return block.insert_arg(type, len(block.args))

    def expose(self, value: SSAValue) -> None:
        """Has a value come out of the ops around it, and be a result of the entry function."""
        outer, home = _owner(home_of(value)), home_of(value)
        regions = outer.regions
        if isinstance(outer, hlo.WhileOp):
            if home is outer.condition.block:
                return
            outer.operands = [*outer.operands, self.parameter(value.type, home)]
            for region in regions:
                region.block.insert_arg(value.type, len(region.block.args))
            regions = [outer.body]
        for region in regions:
            given = value if region.block is home else self.parameter(value.type, home)
            set_yielded(region, [*yielded(region), given])
        for user in self.users_of(outer):
            old = user.results
            set_results(user, [*user.result_types, value.type])
            self._hand_over(old, user.results)
            self.expose(user.results[-1])

    def release(self, value: SSAValue) -> None:
        """Leaves a value without uses. A new parameter takes its place, except as a result."""
        set_yielded(self.entry.body, [x for x in yielded(self.entry.body) if x is not value])
        if value.first_use:
            value.replace_all_uses_with(stand_in := self.parameter(value.type, home_of(value)))
            stand_in.name_hint = value.name_hint

    def drop_result(self, outer: Operation, k: int) -> None:
        """Of a function or a fusion, a branch or a loop."""
        for user in self.users_of(outer):
            self.release(user.results[k])
            kept = _without(user.results, k)
            set_results(user, [x.type for x in kept])
            self._hand_over(kept, user.results)
        for region in [outer.body] if isinstance(outer, hlo.WhileOp) else outer.regions:
            set_yielded(region, _without(yielded(region), k))
        if isinstance(outer, hlo.WhileOp):
            for block in outer.condition.block, outer.body.block:
                block.args[k].replace_all_uses_with(outer.operands[k])
                block.erase_arg(block.args[k])
            outer.operands = _without(outer.operands, k)

    def flatten_tuples(self) -> None:
        FlattenTuplesPass().apply(context(), self.module)
        del self.entry.attributes[hlo.SIGNATURE]

    def users_of(self, outer: Operation) -> Sequence[Operation]:
        """The ops that have the operands and the results of a region of `outer`."""
        if not isinstance(outer, FuncOp):
            return [outer]
        return [op for op in ops_in(self.module, hlo.CallOp) if op.callee == outer.sym_name.data]

    def finish(self) -> ModuleOp:
        """Removes what the changes have left unused. Raises an error unless the rest is valid."""
        drop_unreached(self.module)
        while self._sweep():
            drop_unreached(self.module)
        for function in hlo.functions_of(self.module).values():
            outputs = [x.type for x in yielded(function.body)]
            type = FunctionType.from_lists(function.body.block.arg_types, outputs)
            if type != function.function_type:
                # Its attributes tell of parameters and results by their positions.
                function.function_type, function.arg_attrs, function.res_attrs = type, None, None
                function.attributes.clear()
                if function is self.entry:
                    self._donate()
        verify(self.module)
        return self.module

    def _sweep(self) -> bool:
        """Whether it found anything to remove."""

        def is_dead(value: SSAValue) -> bool:
            return value.first_use is None and value not in self.spared

        has_removed = False
        for op in reversed(list(self.module.walk())):
            is_unused = any(map(is_dead, op.results)) and not any(x.first_use for x in op.results)
            # What has effects goes too. If they matter, the smaller module will not fail.
            if is_unused:
                block_of(op).erase_op(op)
                has_removed = True
            elif isinstance(op, FuncOp | hlo.FusionOp):
                for argument in filter(is_dead, reversed(op.body.block.args)):
                    for user in self.users_of(op):
                        user.operands = _without(user.operands, argument.index)
                    op.body.block.erase_arg(argument)
                    has_removed = True
        return has_removed

    def _donate(self) -> None:
        arguments, results = list(self.entry.args), list(yielded(self.entry.body))
        kept = [(x, y) for x, y in self._donated if x in arguments and y in results]
        if pairs := {results.index(y): arguments.index(x) for x, y in kept if x.type == y.type}:
            donated = tuple((argument, result) for result, argument in pairs.items())
            self.entry.attributes[hlo.DONATED] = SettingAttr(donated)

    def _hand_over(self, olds: Sequence[SSAValue], news: Sequence[SSAValue]) -> None:
        for old, new in zip(olds, news, strict=False):
            old.replace_all_uses_with(new)
            new.name_hint = old.name_hint
            if old in self.spared:
                self.spared.add(new)

    def values(self) -> list[SSAValue]:
        ops = all_ops(self.module)
        bodies = (op.body for op in ops if isinstance(op, FuncOp | hlo.FusionOp))
        values = [
            *(x for op in ops for x in op.results),
            *(x for r in bodies for x in r.block.args),
        ]
        return [value for value in values if is_value_type(value.type)]


def _without(values: Sequence[SSAValue], k: int) -> list[SSAValue]:
    return [value for position, value in enumerate(values) if position != k]


def _owner(block: Block) -> Operation:
    op = block.parent_op()
    assert op is not None
    return op
