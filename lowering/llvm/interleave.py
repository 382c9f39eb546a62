"""Strided accesses to neighbouring elements, which together can move whole vectors.

Those are the stores to `y[i, 0]`, `y[i, 1]` and so on, and the loads from `x[i, 0]` to `x[i, 3]`,
with lanes along `i`.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, TypeVar

from xdsl.ir import Block, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import Expr
from xhlo.lowering.llvm.text import Function, Value, Values

WIDEST_WEAVE = 8
"""Stores."""

QUAD = 4
"""Loads. Shuffles within 128 bits are the cheapest, and transpose so many f32."""

AccessT = TypeVar("AccessT", bound=loop.AccessOp)


class Quad(NamedTuple):
    """Loads that lie among four neighbours, in program order."""

    start: Expr
    loads: list[loop.LoadOp]


class Interleaving:
    """The groups among the accesses of one block."""

    def __init__(self, block: Block, counter: SSAValue) -> None:
        self.block, self.lane = block, loop.var_of(counter)
        self.woven: dict[loop.StoreOp, list[loop.StoreOp]] = {}
        """In the order of their addresses. They can wait for the last, as nothing reads them."""
        self.quads: dict[loop.LoadOp, Quad] = {}
        for stride, stores in self._neighbours(loop.StoreOp):
            steps = [op.offset.constant - stores[0].offset.constant for op in stores]
            if len(stores) <= WIDEST_WEAVE and steps == list(range(stride)):
                self.woven.update(dict.fromkeys(stores, stores))
        for stride, loads in self._neighbours(loop.LoadOp):
            if stride >= QUAD:
                self._find_quads(loads)

    def _neighbours(self, kind: type[AccessT]) -> Iterator[tuple[int, list[AccessT]]]:
        """Strided accesses that differ by constants, to an array that the block only so uses."""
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
        """The last quad of a run reaches back, so that it reads nothing but what the loads do."""
        positions = {op: position for position, op in enumerate(self.block.ops)}
        for _, pairs in groupby(enumerate(loads), lambda pair: pair[1].offset.constant - pair[0]):
            run = [op for _, op in pairs]
            for first in range(0, len(run) if len(run) >= QUAD else 0, QUAD):
                members = sorted(run[first : first + QUAD], key=positions.__getitem__)
                quad = Quad(run[min(first, len(run) - QUAD)].offset, members)
                self.quads.update(dict.fromkeys(members, quad))


def weave(values: Values, code: Function) -> Value:
    """The first lane of each vector, then the second of each, and so on."""
    lanes = values[0].lanes
    picks = (k * lanes + i for i in range(lanes) for k in range(len(values)))
    return code.shuffle(code.concatenate(values), picks)


def transpose_quads(quads: Values, code: Function) -> Values:
    """From four elements for each lane, a vector for each of the four."""
    lanes = len(quads)

    def mix(a: Value, b: Value, picks: list[int]) -> Value:
        """In each quad, picks 0 to 3 are from `a`, and 4 to 7 from `b`."""
        places = [pick % QUAD + pick // QUAD * lanes for pick in picks]
        return code.shuffle(a, (first + k for first in range(0, lanes, QUAD) for k in places), b)

    a, b, c, d = (code.concatenate(quads[k::QUAD]) for k in range(QUAD))
    halves = [(mix(a, b, picks), mix(c, d, picks)) for picks in ([0, 4, 1, 5], [2, 6, 3, 7])]
    return [mix(*half, picks) for half in halves for picks in ([0, 1, 4, 5], [2, 3, 6, 7])]
