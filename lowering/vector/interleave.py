"""Finds interleaved accesses: strided ones to neighbouring elements, which can move whole vectors.

With lanes along `i`, the stores to `y[i, 0]` and `y[i, 1]` become one store of a shuffled vector.
The loads from `x[i, 0]` to `x[i, 3]` become one load of four elements (a *quad*) for each lane, and
a transpose.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import TypeVar

from xdsl.ir import Block, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import Expr
from xhlo.lowering.llvm.text import Function, Value, Values

MOST_INTERLEAVED = 8
"""The most stores that become one."""

QUAD = 4
"""The loads that become one. So many f32 fill 128 bits, within which shuffles are cheapest."""

AccessT = TypeVar("AccessT", bound=loop.AccessOp)


class Interleaving:
    """The groups among the accesses of one block: `stores` and `quads` give each member's group."""

    def __init__(self, block: Block, counter: SSAValue) -> None:
        self.block, self.lane = block, loop.var_of(counter)
        self.stores: dict[loop.StoreOp, list[loop.StoreOp]] = {}
        """In the order of their addresses. All can wait for the last, as nothing reads them."""
        self.quads: dict[loop.LoadOp, tuple[Expr, list[loop.LoadOp]]] = {}
        """The first of the four offsets, and the loads from them, in program order."""
        for stride, stores in self._neighbours(loop.StoreOp):
            steps = [op.offset.constant - stores[0].offset.constant for op in stores]
            if len(stores) <= MOST_INTERLEAVED and steps == list(range(stride)):
                self.stores.update(dict.fromkeys(stores, stores))
        for stride, loads in self._neighbours(loop.LoadOp):
            if stride >= QUAD:
                self._find_quads(loads)

    def _neighbours(self, kind: type[AccessT]) -> Iterator[tuple[int, list[AccessT]]]:
        """Gives sets of strided loads or stores whose offsets differ by constants, with the stride.

        An array that the block both reads and writes is left out, as grouping reorders accesses.
        """
        groups: dict[tuple[SSAValue, Expr], list[AccessT]] = defaultdict(list)
        for op in self.block.ops:
            if isinstance(op, kind):
                groups[op.array, op.offset - op.offset.constant].append(op)
        for (array, offset), group in groups.items():
            users = (use.operation for use in array.uses)
            if (stride := offset.stride(self.lane) or 0) > 1 and all(
                isinstance(user, kind | loop.PrefetchOp) or not self.block.is_ancestor(user)
                for user in users
            ):
                yield stride, sorted(group, key=lambda op: op.offset.constant)

    def _find_quads(self, loads: list[loop.LoadOp]) -> None:
        """Cuts runs of neighbours into quads. The last overlaps the one before, to stay inside."""
        positions = {op: position for position, op in enumerate(self.block.ops)}
        for _, pairs in groupby(enumerate(loads), lambda pair: pair[1].offset.constant - pair[0]):
            run = [op for _, op in pairs]
            for first in range(0, len(run) if len(run) >= QUAD else 0, QUAD):
                members = sorted(run[first : first + QUAD], key=positions.__getitem__)
                quad = run[min(first, len(run) - QUAD)].offset, members
                self.quads.update(dict.fromkeys(members, quad))


def interleave(values: Values, code: Function) -> Value:
    """The first lane of each vector, then the second of each, and so on."""
    lanes = values[0].lanes
    picks = (k * lanes + i for i in range(lanes) for k in range(len(values)))
    return code.shuffle(code.concatenate(values), picks)


def transpose_quads(quads: Values, code: Function) -> Values:
    """Takes a vector of four elements for each lane, and gives four vectors of all the lanes."""
    lanes = len(quads)

    def mix(a: Value, b: Value, picks: list[int]) -> Value:
        """In each quad, picks 0 to 3 are from `a`, and 4 to 7 from `b`."""
        places = [pick % QUAD + pick // QUAD * lanes for pick in picks]
        return code.shuffle(a, (first + k for first in range(0, lanes, QUAD) for k in places), b)

    a, b, c, d = (code.concatenate(quads[k::QUAD]) for k in range(QUAD))
    halves = [(mix(a, b, picks), mix(c, d, picks)) for picks in ([0, 4, 1, 5], [2, 6, 3, 7])]
    return [mix(*half, picks) for half in halves for picks in ([0, 1, 4, 5], [2, 3, 6, 7])]
