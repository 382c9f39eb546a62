"""A builder that can ask for elements of HLO values, and the table of patterns that answer."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Block, Operation, Region, SSAValue

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Expr, Index, variable
from xhlo.dialects.ir.graph import body_of, captured, yielded
from xhlo.dialects.types.arrays import element_of, tensor
from xhlo.lowering.scalar.builder import INDEX, ScalarBuilder
from xhlo.lowering.scalar.values import Scalar, Scalars
from xhlo.machine.target import Target
from xhlo.runtime.cache import is_ours, lowered_by_user

Limits: TypeAlias = tuple[int, int] | None


class Emitter(ScalarBuilder):
    def __init__(self, root: Block, target: Target) -> None:
        super().__init__(root)
        self.target = target

    def __getitem__(self, request: tuple[SSAValue, Index]) -> Scalar:
        """`emit[x, at]`: that element of an HLO value."""
        value, at = request
        return Scalar(self, self.request(value, at), element_of(value))

    def request(self, tensor: SSAValue, at: Index, limits: Limits = None) -> SSAValue:
        """Leaves an op that asks for an element, or with `limits` for an index. See `expand`."""
        operands = [self.reach(tensor)]
        if limits:
            low, high = limits
            return self.insert(loop.LookupOp.at(at, operands, [INDEX], low=low, high=high)).result
        type = loop.scalar_type(element_of(tensor))
        return self.insert(loop.ElementOp.at(at, operands, [type])).result

    def reach(self, value: SSAValue) -> SSAValue:
        """The name of an HLO value where code is being written."""
        return value

    def lookup(self, indices: SSAValue, at: Index, low: int, high: int, /) -> Expr:
        """The `hlo.Lookup` that indexing rules take."""
        indices = self.reach(indices)
        if (known := hlo.known_index(indices, at, low, high)) is not None:
            return known
        return variable(self.request(indices, at, (low, high)), low, high)

    def reads(self, op: hlo.IndexedOp, at: Index, step: Index = ()) -> Sequence[hlo.Read]:
        return op.reads(at, step, self.lookup)

    def inline(
        self, computation: Region, arguments: Sequence[SSAValue], wanted: Sequence[SSAValue] = ()
    ) -> list[SSAValue]:
        """Copies a nested computation here, and gives its results or else the `wanted` values."""
        names = {value: self.reach(value) for value in captured(computation)}
        names.update(zip(computation.block.args, arguments, strict=True))
        for op in body_of(computation.block):
            self.insert(op.clone(names, clone_name_hints=False))
        return [names[value] for value in wanted or yielded(computation)]

    def call(
        self, computation: Region, arguments: Scalars, wanted: Sequence[SSAValue] = ()
    ) -> list[Scalar]:
        """Applies a computation on scalars: a reducer, a comparator, the body of a map."""
        splats = [loop.SplatOp.make([a.value], [tensor((), a.element)]) for a in arguments]
        results = self.inline(computation, [self.insert(splat).result for splat in splats], wanted)
        return [self[result, ()] for result in results]


Pattern: TypeAlias = Callable[[Any, Index, Emitter], Scalar | Scalars]
"""Gives element `at` of an op's result; for an op with several results, of each."""

PATTERNS: dict[type[Operation], Pattern] = {}
PatternT = TypeVar("PatternT", bound=Pattern)


def pattern_for(*classes: type[Operation]) -> Callable[[PatternT], PatternT]:
    """Registers the elemental pattern of op classes and their subclasses, for all platforms."""

    def register(pattern: PatternT) -> PatternT:
        PATTERNS.update(dict.fromkeys(classes, pattern))
        lowered_by_user(() if is_ours(pattern) else classes)
        return pattern

    return register
