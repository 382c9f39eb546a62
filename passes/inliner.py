"""Copies or moves the ops of functions to their calls."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import roots_of
from xhlo.dialects.ir.graph import body_of, inputs_of, move_before, replace, replacing_many, yielded
from xhlo.dialects.ir.places import inherit_source, source_of
from xhlo.dialects.ir.search import ops_in

_Inlined: TypeAlias = tuple[list[Operation], Sequence[SSAValue]]
"""The ops that have come in for a call, and the values that stand for its results."""


class Inliner:
    """Works on one module. The last call of a function takes its ops, and the others copies."""

    def __init__(self, module: ModuleOp) -> None:
        self.functions, self.roots = hlo.functions_of(module), list(roots_of(module))
        self.calls = {name: ops_in(each, hlo.CallOp) for name, each in self.functions.items()}
        """Of each function."""
        self.callers = Counter(call.callee for calls in self.calls.values() for call in calls)
        self.callers.update(self.roots)  # From outside.
        self.copies: dict[Hashable, Operation] = {}
        """By the block that they went to, their original and their inputs."""

    def inline_in(self, name: str, stays: Callable[[hlo.CallOp], bool] = lambda _: False) -> None:
        """Inlines the calls in a function, and those that they bring in, unless one `stays`."""
        self.copies.clear()
        pending, self.calls[name] = _calls_in(self.functions[name])[::-1], []
        with replacing_many() as replace_call:
            while pending:
                if stays(call := pending.pop()):
                    self.calls[name].append(call)
                    continue
                callee = call.callee
                self.callers[callee] -= 1
                ops, results = (self._copy_body if self.callers[callee] else self._take_body)(call)
                if source := source_of(call):
                    for inner in (x for op in ops for x in op.walk()):
                        inherit_source(inner, source)
                replace_call(call, results)
                if self.calls[callee]:
                    calls = [each for op in ops for each in _calls_in(op)]
                    self.callers.update(each.callee for each in calls)
                    pending += calls[::-1]
                if not self.callers[callee]:
                    self._drop(callee)

    def recount(self, name: str) -> None:
        """Takes note of a function's calls, after something else has changed it."""
        self.callers.subtract(call.callee for call in self.calls[name])
        self.calls[name] = ops_in(self.functions[name], hlo.CallOp)
        self.callers.update(call.callee for call in self.calls[name])

    def reached(self) -> list[str]:
        """The functions that may run."""
        names, seen = list(self.roots), set(self.roots)
        for name in names:
            for callee in (call.callee for call in self.calls[name]):
                if callee not in seen:
                    seen.add(callee)
                    names.append(callee)
        return names

    def drop_unreached(self) -> None:
        for name in self.functions.keys() - self.reached():
            self._drop(name)

    def _drop(self, name: str) -> None:
        self.callers.subtract(call.callee for call in self.calls.pop(name))
        replace(self.functions.pop(name), ())

    def _twin(self, key: Hashable) -> Operation | None:
        """An earlier copy that can serve again. So work that calls share is done once."""
        if (op := self.copies.get(key)) is None or op.parent is None:
            return None
        is_pure = isinstance(op, hlo.IndexedOp | hlo.FusionOp | hlo.CallOp) and not op.has_effects
        return op if is_pure else None

    def _copy_body(self, call: hlo.CallOp) -> _Inlined:
        body, block = self.functions[call.callee].body, call.parent
        assert block is not None
        names: dict[SSAValue, SSAValue] = dict(zip(body.block.args, call.operands, strict=True))
        ops: list[Operation] = []
        for op in body_of(body.block):
            key = block, op, *[names[value] for value in _inputs_of(op)]
            if twin := self._twin(key):
                names.update(zip(op.results, twin.results, strict=True))
            else:
                self.copies[key] = copy = op.clone(names)
                block.insert_op_before(copy, call)
                ops.append(copy)
        return ops, [names[value] for value in yielded(body)]

    def _take_body(self, call: hlo.CallOp) -> _Inlined:
        body = self.functions[call.callee].body
        for parameter, operand in zip(body.block.args, call.operands, strict=True):
            parameter.replace_all_uses_with(operand)
        ops: list[Operation] = []
        for op in body_of(body.block):
            if twin := self._twin((call.parent, op, *_inputs_of(op))):
                replace(op, twin.results)
            else:
                move_before(call, op)
                ops.append(op)
        return ops, yielded(body)


def _calls_in(op: Operation) -> list[hlo.CallOp]:
    """In program order."""
    if isinstance(op, hlo.CallOp):
        return [op]
    ops = (x for region in op.regions for x in region.block.ops)
    return [call for x in ops if x.regions or type(x) is hlo.CallOp for call in _calls_in(x)]


def _inputs_of(op: Operation) -> Sequence[SSAValue]:
    """A fusion captures nothing, so its body needs no search."""
    return op.operands if isinstance(op, hlo.FusionOp) else inputs_of(op)
