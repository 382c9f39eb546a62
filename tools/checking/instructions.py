"""Finds the first instruction at which two versions of a module compute different values.

Both run in the interpreter. A rewrite may change a value and make up for it later, so only a
difference that reaches a result counts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops, yielded
from xhlo.dialects.types.arrays import is_array, shape_of
from xhlo.tools.checking.bounds import Bounds
from xhlo.tools.checking.failures import Fault
from xhlo.tools.checking.pairing import Pairing, label_of, terminators_of
from xhlo.tools.checking.runner import Runner
from xhlo.tools.checking.trials import Trial

KEPT_BYTES = 256 << 20
"""Of the values from the later steps of loops. Beyond that, only their hashes are kept."""


class Difference(NamedTuple):
    old: Operation
    new: Operation
    now: list[Operation] | SSAValue
    """The ops that have replaced the old one, or else the value that has taken over."""
    fault: Fault
    repeat: int
    """How often the instruction had run before."""


def first_difference(new: Runner, old: Runner, trial: Trial, bounds: Bounds) -> Difference | None:
    new = replace(new, module=new.module.clone())
    pairing = Pairing(new.module, old.module)
    old.observe(trial, (record := _Record()).add)
    new.observe(trial, (judge := _Judge(pairing, record, bounds)).check)
    suspects = _reaching_results(new.module, judge.right - judge.wrong.keys())
    return next((found for value, found in judge.wrong.items() if value in suspects), None)


class _Record:
    """The values that a run computes, at each time that their op runs."""

    def __init__(self) -> None:
        self.hashes: dict[SSAValue, list[int]] = defaultdict(list)
        self.arrays: dict[SSAValue, list[NDArray[Any]]] = defaultdict(list)
        self._bytes = 0

    def add(self, op: Operation, _: Sequence[Any], results: Sequence[Any]) -> None:
        for value, array in _arrays_of(op, results):
            is_repeat = bool(self.hashes[value])
            self.hashes[value].append(hash(array.tobytes()))
            self._bytes += array.nbytes * is_repeat
            if not is_repeat or self._bytes < KEPT_BYTES:
                self.arrays[value].append(array)


class _Judge:
    """Sorts the values of the new version into right and wrong, as they are computed."""

    def __init__(self, pairing: Pairing, record: _Record, bounds: Bounds) -> None:
        self.right: set[SSAValue] = set()
        self.wrong: dict[SSAValue, Difference] = {}
        self._pairing, self._record, self._bounds = pairing, record, bounds
        self._repeats = Counter[SSAValue]()
        self._seen = {value: set(hashes) for value, hashes in record.hashes.items()}
        self._seen_anywhere = set[int]().union(*self._seen.values())

    def check(self, op: Operation, _: Sequence[Any], results: Sequence[Any]) -> None:
        for value, array in _arrays_of(op, results):
            if value not in self.wrong:
                self._check(value, array, self._repeats[value])
            self._repeats[value] += 1

    def _check(self, value: OpResult, array: NDArray[Any], repeat: int) -> None:
        pairing, hashes, arrays = self._pairing, self._record.hashes, self._record.arrays
        olds = pairing.named.get(value) or pairing.guessed.get(value, [])
        digest, steps = hash(array.tobytes()), [repeat]
        if value not in pairing.named:
            is_same = digest in self._seen_anywhere
        elif pairing.is_one_to_one(value) and repeat < len(hashes[olds[0]]):
            is_same = digest == hashes[olds[0]][repeat]
        else:  # It was copied or merged, so any run of any of the old ones may be its match.
            is_same, steps = any(digest in self._seen.get(x, ()) for x in olds), [repeat, *range(8)]
        kept = [(x, arrays[x][k]) for k in steps for x in olds if k < len(arrays[x])]
        if is_same or not all(faults := [self._bounds.fault(array, want) for _, want in kept]):
            self.right.add(value)
        elif faults and faults[0] and _is_last(value):
            op = value.op
            now = op.operands[0] if op in pairing.copies else _replacement(op)
            self.wrong[value] = Difference(kept[0][0].op, op, now, faults[0], repeat)


def _arrays_of(op: Operation, results: Sequence[Any]) -> Iterator[tuple[OpResult, NDArray[Any]]]:
    """A computation on scalars is left out, since it runs on whole arrays and in any order."""
    outer = op.parent_op()
    while isinstance(outer, hlo.FusionOp | hlo.WhileOp | hlo.ConditionalOp):
        outer = outer.parent_op()
    if not isinstance(outer, hlo.HloOp):
        for value, array in zip(op.results, results, strict=True):
            if is_array(value.type) and np.shape(array) == shape_of(value):
                yield value, array


def _is_last(value: OpResult) -> bool:
    """Of several ops that replace one, only the last computes what that did."""
    label, users = label_of(value), [use.operation for use in value.uses]
    return not label or any(label not in map(label_of, user.results) for user in users)


def _replacement(last: Operation) -> list[Operation]:
    """An op, after those just above it that have its place."""
    ops = [last]
    while (earlier := ops[0].prev_op) and earlier.location == last.location and len(ops) < 8:
        ops.insert(0, earlier)
    return ops


def _reaching_results(module: ModuleOp, right: set[SSAValue]) -> set[SSAValue]:
    """The values from which a result or an effect is reached without passing a right one."""
    functions, reached = hlo.functions_of(module), set[SSAValue]()
    pending = list(yielded(hlo.entry_of(module).body))
    pending += [x for op in all_ops(module) if isinstance(op, hlo.EffectOp) for x in op.operands]
    for value in pending:
        if isinstance(value, OpResult) and value not in right and value not in reached:
            reached.add(value)
            ops = value.op, *terminators_of(value.op, functions)
            pending += [operand for op in ops for operand in op.operands]
    return reached
