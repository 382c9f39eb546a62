"""The driver that answers requests for elements, until only loads remain."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Expr, Index, linearize
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import all_ops, home_of
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import S32, S64, Kind
from xhlo.errors import UnsupportedError
from xhlo.lowering.elemental import elementwise, folds, movement, nested
from xhlo.lowering.elemental.emitter import PATTERNS, Emitter, Pattern
from xhlo.lowering.scalar.values import Scalar
from xhlo.machine.target import Target

PATTERN_MODULES = elementwise, folds, movement, nested


@dataclass(frozen=True)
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
    """What is known in one block, at the point that the driver has reached."""

    def __init__(self, block: Block, parent: Scope | None) -> None:
        self.block, self.parent = block, parent
        self.answers: dict[Hashable, SSAValue] = {}
        self.buffers: dict[SSAValue, tuple[SSAValue, Expr]] = {}
        owner = block.parent_op()
        self.is_permeable = isinstance(owner, loop.LoopOp) and owner.always_runs
        """Whether a request may leave the block: never past a guard, nor past a cache."""

    def outwards(self) -> list[Scope]:
        return [self, *self.parent.outwards()] if self.parent else [self]


class _SeeingThrough(Emitter):
    """Asks for what a view shows, which saves a request."""

    def __init__(self, kernel: loop.KernelOp, target: Target) -> None:
        super().__init__(kernel.block, target)
        self.cached = {op.tensor for op in all_ops(kernel) if isinstance(op, loop.CacheOp)}

    def __getitem__(self, request: tuple[SSAValue, Index]) -> Scalar:
        value, at = request
        while isinstance(view := value.owner, hlo.ViewOp) and value not in self.cached:
            if 0 in shape_of(value) or pattern_of(view) is not movement.first_read:
                break
            value, at = view.operand, view.source(at)
        return super().__getitem__((value, at))


class Expansion:
    """Visits ops in program order, so that all before the current one is final.

    An answer that was given therefore dominates each later request in its scope.
    """

    def __init__(self, kernel: loop.KernelOp, target: Target) -> None:
        self.emit = _SeeingThrough(kernel, target)
        self.replaced: dict[SSAValue, SSAValue] = {}
        self.work: list[tuple[Operation, Scope]] = []
        self.push_block(kernel.block, None)

    def push_block(self, block: Block, parent: Scope | None) -> None:
        scope = Scope(block, parent)
        self.work += [(op, scope) for op in reversed(block.ops)]

    def run(self) -> None:
        while self.work:
            op, scope = self.work.pop()
            if isinstance(op, loop.RequestOp):
                self.answer(op, scope)
            elif isinstance(op, loop.CacheOp):
                self.remember(op, scope)
            elif op.regions and not op.name.startswith(("hlo.", loop.FillOp.name)):
                for region in reversed(op.regions):
                    self.push_block(region.block, scope)

    def remember(self, op: loop.CacheOp, scope: Scope) -> None:
        if isinstance(op.source.type, MemRefType):
            scope.buffers[op.tensor] = op.source, op.index[0]
        else:
            scope.answers[op.tensor, op.index] = op.source
        scope.is_permeable = False
        scope.block.erase_op(op)

    def answer(self, op: loop.RequestOp, scope: Scope) -> None:
        tensor, at = op.tensor, op.index
        key = (tensor, at, op.limits) if isinstance(op, loop.LookupOp) else (tensor, at)
        scopes = scope.outwards()
        value = next((each.answers[key] for each in scopes if key in each.answers), None)
        if value is None:
            home, anchor = self.hoist(op, scope)
            previous = anchor.prev_op
            self.emit.move_before(anchor)
            if isinstance(op, loop.LookupOp):
                home.answers[key] = self.clamped(op)
            else:
                answers = self.expand(tensor, at, scopes)
                home.answers.update({(t, at): scalar.value for t, scalar in answers.items()})
            value, new = home.answers[key], anchor.prev_op
            while new is not previous and new is not None:
                self.work.append((new, home))
                new = new.prev_op
        while value in self.replaced:
            value = self.replaced[value]
        self.replaced[op.results[0]] = value
        op.results[0].replace_all_uses_with(value)
        scope.block.erase_op(op)

    def hoist(self, op: loop.RequestOp, scope: Scope) -> tuple[Scope, Operation]:
        """The outermost scope in which `op` can be answered, and the op there that holds it."""
        homes = set(map(home_of, op.operands))
        anchor: Operation | None = op
        while scope.is_permeable and scope.block not in homes and scope.parent:
            scope, anchor = scope.parent, scope.block.parent_op()
        assert anchor is not None
        return scope, anchor

    def expand(self, tensor: SSAValue, at: Index, scopes: list[Scope]) -> dict[SSAValue, Scalar]:
        for scope in scopes:
            if tensor in scope.buffers:
                buffer, origin = scope.buffers[tensor]
                return {tensor: self.emit.load(buffer, linearize(at, shape_of(tensor)) - origin)}
        if 0 in shape_of(tensor):
            # Only code that never runs can ask for this.
            return {tensor: self.emit.constant(0, element_of(tensor))}
        if not isinstance(tensor, OpResult):
            return {tensor: self.emit.load(tensor, at)}
        elements = pattern_of(tensor.op)(tensor.op, at, self.emit)
        elements = [elements] if isinstance(elements, Scalar) else elements
        return dict(zip(tensor.op.results, elements, strict=True))

    def clamped(self, op: loop.LookupOp) -> SSAValue:
        """Compares in a type that holds both the element and the limits."""
        index = self.emit[op.tensor, op.index]
        if index.element.kind is Kind.UNSIGNED:
            index = index.minimum(min(op.high, index.element.limits[1]))
        is_narrow = index.element.bits <= 32 and max(-op.low, op.high) < 1 << 31
        index = index.cast(S32 if is_narrow else S64).maximum(op.low).minimum(op.high)
        bound = loop.BoundOp.make([index.value], [op.result.type], low=op.low, high=op.high)
        return self.emit.insert(bound).result
