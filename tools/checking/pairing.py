"""Tells which values of an old version of a module each value of a new one stands for.

An op that replaces another takes its place in the source, and so its name. Values without such a
link are paired as the same operands of ops that are.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops, insert_before
from xhlo.dialects.ir.places import name_hint, place_of
from xhlo.dialects.types.arrays import is_array


class Pairing:
    """It changes `new`: for an op that was dropped, it adds a copy of the value that took over."""

    def __init__(self, new: ModuleOp, old: ModuleOp) -> None:
        olds, self._news = _by_label(old), _by_label(new)
        shared = self._news.keys() & olds.keys()
        self.named = {x: olds[label] for label in shared for x in self._news[label]}
        self.guessed: dict[SSAValue, list[OpResult]] = {}
        self.copies: set[Operation] = set()

        functions = hlo.functions_of(new), hlo.functions_of(old)
        pairs = [(hlo.entry_of(new), hlo.entry_of(old))]
        pending = list[tuple[Operation, Operation]](pairs)
        pending += [(x.op, ys[0].op) for x, ys in self.named.items() if len(ys) == 1]
        seen: set[Operation] = set()
        for a, b in pending:
            if a.name == b.name and a not in seen:
                seen.add(a)
                pending += zip(*map(terminators_of, (a, b), functions), strict=False)
                pending += self._pair_operands(a, b)

    def _pair_operands(self, a: Operation, b: Operation) -> Iterator[tuple[Operation, Operation]]:
        for k, (x, y) in enumerate(zip(a.operands, b.operands, strict=False)):
            if not isinstance(y, OpResult) or x.type != y.type:
                continue
            if isinstance(x, OpResult) and x not in self.named:
                self.guessed.setdefault(x, [y])
                yield x.op, y.op
            elif is_array(x.type) and label_of(y) not in self._news:
                insert_before(a, copy := hlo.CopyOp.of(x))
                a.operands[k], copy.location = copy.result, y.op.location
                self.named[copy.result] = [y]
                self.copies.add(copy)

    def is_one_to_one(self, value: OpResult) -> bool:
        return len(self._news.get(label_of(value), ())) < 2 and len(self.named[value]) == 1


def label_of(value: OpResult) -> Hashable:
    """What a value shares with its counterparts, or None."""
    place = None if isinstance(value.op.location, UnknownLoc) else place_of(value.op)
    # A name such as %3 means nothing outside its file.
    name = (name_hint(place.instruction) or place) if place else value.name_hint
    return name and (name, value.type)


def _by_label(module: ModuleOp) -> dict[Hashable, list[OpResult]]:
    values: dict[Hashable, list[OpResult]] = defaultdict(list)
    for value in (value for op in all_ops(module) for value in op.results):
        if label := label_of(value):
            values[label].append(value)
    return dict(values)


def terminators_of(op: Operation, functions: Mapping[str, FuncOp]) -> list[Operation]:
    """Of an op's regions, or of the function that it calls."""
    regions = functions[op.callee].regions if isinstance(op, hlo.CallOp) else op.regions
    return [last for region in regions if (last := region.block.last_op)]
