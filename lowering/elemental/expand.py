"""The driver that answers requests for elements, until only loads remain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Hashable, Iterable
from contextlib import contextmanager
from typing import Any, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Expr, Index, linearize
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import home_of
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import S32, S64, Kind
from xhlo.errors import UnsupportedError
from xhlo.lowering.elemental import elementwise, folds, movement, nested
from xhlo.lowering.elemental.emitter import PATTERNS, Emitter, Limits, Pattern
from xhlo.lowering.scalar.builder import INDEX
from xhlo.lowering.scalar.values import Scalar
from xhlo.machine.target import Target

PATTERN_MODULES = elementwise, folds, movement, nested

DEEPEST = 24
"""Patterns that may wait for one another. Each takes up to some twenty of Python's frames."""


class ExpandElementsPass(ModulePass):
    """Replaces each `loop.element` by its op's pattern, which may ask for further elements.

        %s = hlo.add %x, %y                      %a = loop.load %x[%i]
        %v = loop.element %s[%i]         =>      %b = loop.load %y[%i]
                                                 %v = arith.addf %a, %b

    A request is answered once, and as far out of its loops as its index allows.
    """

    name = "loop-expand-elements"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = Target.of(op)
        for kernel in loop.kernels_of(op).values():
            Expansion(kernel, target).run()
            remove_dead_ops(kernel.block)


def pattern_of(op: Operation) -> Pattern:
    for op_class in type(op).__mro__:
        if op_class in PATTERNS:
            return PATTERNS[op_class]
    raise UnsupportedError(f"{op.name} cannot be computed element by element", place_of(op))


class Scope:
    """What is known in one block, at the point that the expansion has reached."""

    def __init__(self, block: Block, parent: Scope | None) -> None:
        self.block, self.parent = block, parent
        self.buffers: dict[SSAValue, tuple[SSAValue, Expr]] = {}
        self.outwards: list[Scope] = [self, *parent.outwards] if parent else [self]
        owner = block.parent_op()
        self.is_permeable = isinstance(owner, loop.LoopOp) and owner.always_runs
        """Whether a request may leave the block: never past a guard, nor past a cache."""


Answers: TypeAlias = list[tuple[Scope, SSAValue]]
"""To one request, in all the scopes that have had one."""


class Expansion(Emitter):
    """Answers requests in program order, so an answer dominates each later request in its scope.

    What a pattern asks for is answered on the spot. Only where that would recurse too deeply does
    it become an op, and then so do all further requests until that op has had its turn.
    """

    def __init__(self, kernel: loop.KernelOp, target: Target) -> None:
        super().__init__(kernel.block, target)
        self.scopes: dict[Block, Scope] = {}
        self.answers: dict[Hashable, Answers] = defaultdict(list)
        self.work: list[Operation] = []
        """The ops still to visit. The next is the last."""
        self.postponed: list[Operation] = []
        self.replaced: dict[SSAValue, SSAValue] = {}
        self.depth = 0
        self.cached: set[SSAValue] = set()
        self._find_requests(kernel.block, None)
        self.work.reverse()

    def _find_requests(self, block: Block, parent: Scope | None) -> None:
        scope = self.scopes[block] = Scope(block, parent)
        for op in block.ops:
            if isinstance(op, loop.RequestOp):
                self.work.append(op)
            elif isinstance(op, loop.CacheOp):
                self.work.append(op)
                self.cached.add(op.tensor)
            elif op.regions and not isinstance(op, hlo.HloOp | loop.FillOp):
                for region in op.regions:
                    self._find_requests(region.block, scope)

    def run(self) -> None:
        while self.work:
            self.move_before(op := self.work.pop())
            if isinstance(op, loop.CacheOp):
                self._remember(op)
            else:
                assert isinstance(op, loop.RequestOp)
                limits = op.limits if isinstance(op, loop.LookupOp) else None
                value = self.replaced[op.results[0]] = self._answer(op.tensor, op.index, limits)
                op.results[0].replace_all_uses_with(value)
            self.block.erase_op(op)
            self.work += reversed(self.postponed)
            self.postponed.clear()

    def _remember(self, op: loop.CacheOp) -> None:
        scope = self.scopes[self.block]
        if isinstance(op.source.type, MemRefType):
            scope.buffers[op.tensor] = op.source, op.index[0]
        else:
            self.answers[op.tensor, op.index, None].append((scope, op.source))
        scope.is_permeable = False

    @contextmanager
    def inside(self, block: Block, before: Operation | None = None) -> Generator[None]:
        if block not in self.scopes:
            self.scopes[block] = Scope(block, self.scopes[self.block])
        with super().inside(block, before):
            yield

    def request(self, tensor: SSAValue, at: Index, limits: Limits = None) -> SSAValue:
        # To ask for what a view shows saves a step, and lets the request leave more loops.
        while not limits and isinstance(view := tensor.owner, hlo.ViewOp):
            is_plain = tensor not in self.cached and pattern_of(view) is movement.first_read
            if not is_plain or 0 in shape_of(tensor):
                break
            tensor, at = view.operand, view.source(at)
        if self.depth < DEEPEST and not self.postponed:
            return self._answer(tensor, at, limits)
        if (value := self._known(self.answers[tensor, at, limits])) is None:
            value = super().request(tensor, at, limits)
            assert isinstance(value, OpResult)
            self.postponed.append(value.op)
        return value

    def _known(self, answers: Answers) -> SSAValue | None:
        for scope, value in reversed(answers):
            if scope in self.scopes[self.block].outwards:
                while value in self.replaced:
                    value = self.replaced[value]
                return value
        return None

    def _answer(self, tensor: SSAValue, at: Index, limits: Limits) -> SSAValue:
        answers = self.answers[tensor, at, limits]
        if answers and (value := self._known(answers)) is not None:
            return value
        place, self.depth = (self.block, self.before), self.depth + 1
        scope = self._hoist(tensor, at)
        found = self._index(self[tensor, at], *limits) if limits else self._element(tensor, at)
        if isinstance(found, SSAValue):
            answers.append((scope, found))
        else:
            for result, element in found:
                self.answers[result, at, None].append((scope, element.value))
        (self.block, self.before), self.depth = place, self.depth - 1
        return answers[-1][1]

    def _hoist(self, tensor: SSAValue, at: Index) -> Scope:
        """Moves to the outermost place where an element can be computed, and gives its scope."""
        scope = self.scopes[self.block]
        if scope.is_permeable:
            values: list[Any] = [tensor, *[var.key for i in at for var in i.variables()]]
            homes = set(map(home_of, values))
            while scope.is_permeable and scope.block not in homes and scope.parent:
                self.block, self.before = scope.parent.block, scope.block.parent_op()
                scope = scope.parent
        return scope

    def _element(self, tensor: SSAValue, at: Index) -> SSAValue | Iterable[tuple[SSAValue, Scalar]]:
        """That of the tensor, or that of each result of its op."""
        for scope in self.scopes[self.block].outwards if tensor in self.cached else ():
            if tensor in scope.buffers:
                buffer, origin = scope.buffers[tensor]
                return self.load(buffer, linearize(at, shape_of(tensor)) - origin).value
        if 0 in shape_of(tensor):
            # Only code that never runs can ask for this.
            return self.constant(0, element_of(tensor)).value
        if not isinstance(tensor, OpResult):
            return self.load(tensor, at).value
        found = pattern_of(op := tensor.op)(op, at, self)
        return found.value if isinstance(found, Scalar) else zip(op.results, found, strict=True)

    def _index(self, index: Scalar, low: int, high: int) -> SSAValue:
        """Clamps in a type that holds both the element and the limits."""
        if index.element.kind is Kind.UNSIGNED:
            index = index.minimum(min(high, index.element.limits[1]))
        is_narrow = index.element.bits <= 32 and max(-low, high) < 1 << 31
        index = index.cast(S32 if is_narrow else S64).maximum(low).minimum(high)
        return self.insert(loop.BoundOp.make([index.value], [INDEX], low=low, high=high)).result
