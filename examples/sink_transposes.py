"""A rewrite that matches three ops. docs/extending.md takes it from here to XLA."""

from dataclasses import dataclass

from xdsl.passes import ModulePass
from xdsl.universe import Universe

from xhlo.extend import Builder, Tensor, expand, hlo


def sink(op, *_):
    """transpose(x) + transpose(y) -> transpose(x + y), for any binary op."""
    left, right = op.lhs.owner, op.rhs.owner
    if not (isinstance(left, hlo.TransposeOp) and isinstance(right, hlo.TransposeOp)):
        return None
    if left.dimensions != right.dimensions:
        return None
    builder = Builder.before(op)
    x, y = Tensor(builder, left.operand), Tensor(builder, right.operand)
    return x.apply(type(op), y, **op.settings).transpose(left.dimensions)


@dataclass(frozen=True)
class SinkTransposesPass(ModulePass):
    name = "sink-transposes"

    def apply(self, ctx, op):
        expand(op, hlo.BinaryOp, sink)


UNIVERSE = Universe(all_passes={SinkTransposesPass.name: lambda: SinkTransposesPass})
