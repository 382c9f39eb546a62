"""What the passes that expand an op into simpler ones share."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.elements import F32

Replacement: TypeAlias = Tensor | Sequence[Tensor] | None


def expand(module: ModuleOp, kind: type[Operation], rule: Callable[..., Replacement]) -> None:
    """Replaces each op of one kind with what `rule(op, *operands)` builds in its place.

    An op for which the rule gives None stays.
    """
    for op in ops_in(module, kind):
        builder = Builder.before(op)
        results = rule(op, *(Tensor(builder, operand) for operand in op.operands))
        if results is not None:
            replace(op, [x.value for x in ([results] if isinstance(results, Tensor) else results)])


class Expansion(ModulePass):
    """A pass that replaces each op of one `kind` with what its `rule` builds."""

    kind: ClassVar[type[Operation]]

    def rule(self, *args: Any, **kwargs: Any) -> Replacement:
        """Takes the op, and a `Tensor` for each of its operands."""
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand(op, self.kind, self.rule)


def widened(x: Tensor) -> Tensor:
    """An expansion rounds many times where the op rounds once, so it works in 32 bits or more."""
    return x.convert(F32) if x.element.bits < 32 else x
