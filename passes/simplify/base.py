"""What our patterns share. A pattern says what an op can become, and leaves the rest to this."""

from collections.abc import Sequence
from inspect import get_annotations
from typing import Any, ClassVar, TypeAlias, get_args

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.notes import Notes, add_notes, listed
from xhlo.dialects.ir.shortcuts import Nominal
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.machine.target import Target

Value: TypeAlias = Tensor | SSAValue

Replacement: TypeAlias = Value | list[Value] | Operation | None
"""Values for the results, a new op, the op itself if it was changed in place, or None."""

ANY = (0, 1, 2)
"""The operands that a pattern can be tried on."""


class Pattern(RewritePattern, metaclass=Nominal):
    """A subclass defines `rewrite`, whose annotations say which ops it is tried on.

        def rewrite(self, op: hlo.SliceOp) -> Replacement: ...
        def rewrite(self, op: hlo.SliceOp, pad: hlo.PadOp) -> Replacement: ...

    The second is for the slices of pads: `pad` is the op that makes the first operand. The class's
    keyword `operand` names others, and `fast_math=True` marks a pattern that changes values.
    """

    matched: ClassVar[tuple[type, ...]]
    makers: ClassVar[tuple[type, ...]]
    operands: ClassVar[tuple[int, ...]]
    needs_fast_math: ClassVar[bool]

    def __init_subclass__(cls, operand: int | tuple[int, ...] = 0, fast_math: bool = False) -> None:
        hints = get_annotations(cls.rewrite, eval_str=True)
        kinds = [get_args(hint) or (hint,) for name, hint in hints.items() if name != "return"]
        cls.matched, cls.makers = kinds[0], kinds[1] if len(kinds) > 1 else ()
        cls.operands = (operand,) if isinstance(operand, int) else operand
        cls.needs_fast_math = fast_math

    def rewrite(self, *ops: Any, **_: Any) -> Replacement:
        raise NotImplementedError

    @classmethod
    def attempts(cls, makers: Sequence[type]) -> Sequence[int | None]:
        """The operands to try, given the class that makes each. None stands for the op alone."""
        if not cls.makers:
            return [None]
        return [k for k in cls.operands if k < len(makers) and issubclass(makers[k], cls.makers)]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        """For xDSL's walker. Our driver remembers the attempts, and calls `rewrite` itself."""
        if not isinstance(op, self.matched) or (self.needs_fast_math and not is_fast(op)):
            return
        makers = [x.owner for x in op.operands]
        for k in self.attempts(list(map(type, makers))):
            if (new := self.rewrite(op) if k is None else self.rewrite(op, makers[k])) is not None:
                return commit(op, new, rewriter)


def commit(op: Operation, new: Value | list[Value] | Operation, rewriter: PatternRewriter) -> None:
    """Puts what a pattern gave in the place of `op`."""
    if new is op:
        rewriter.notify_op_modified(op)
    elif isinstance(new, Operation):
        rewriter.replace(op, new)
    else:
        values = new if isinstance(new, list) else [new]
        rewriter.replace(op, (), [x.value if isinstance(x, Tensor) else x for x in values])


def is_fast(op: Operation) -> bool:
    return Target.of(op).fast_math


def at(op: Operation, value: SSAValue) -> Tensor:
    """A value with operators, whose new ops go just before `op` and take its location."""
    return Tensor(Builder.before(op), value)


def splat(op: Operation, number: complex) -> Tensor:
    """A new constant with the type of an op's result."""
    return Builder.before(op).constant(number, element_of(op.results[0]), shape_of(op.results[0]))


def as_heir(new: Tensor, old: Operation) -> Tensor:
    """Gives an op that was built anew in a user's place the location and the notes of the old one.

    Its sharding and its layout stay behind, since the dimensions have moved.
    """
    op = new.value.owner
    assert isinstance(op, Operation)
    op.location, (notes, *_) = old.location, listed(old)
    kept = {name: getattr(notes, name) for name in ("frontend_attributes", "labels", "after")}
    add_notes(new.value, Notes(**kept))
    return new
