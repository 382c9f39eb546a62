"""Expands the three batch norms into reductions and arithmetic."""

import math

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.passes.expand.rule import Expansion, widened


class ExpandBatchNormPass(Expansion):
    """Spells out batch norms, in at least 32 bits.

    batch_norm_inference   becomes   (x - mean) * (scale * rsqrt(variance + epsilon)) + offset
    """

    name = "hlo-expand-batch-norm"
    kind = hlo.BatchNormOp

    def rule(self, op: hlo.BatchNormOp, *operands: Tensor) -> list[Tensor]:
        return spelled_out(op, Features(op), *operands)


class Features:
    """The ways between a batch norm's operand and a vector with an entry for each feature."""

    def __init__(self, op: hlo.BatchNormOp) -> None:
        self.shape, self.index = shape_of(op.operands[0]), op.feature_index
        self.others = [d for d in range(len(self.shape)) if d != self.index]

    def sum(self, y: Tensor) -> Tensor:
        return y.sum(self.others)

    def mean(self, total: Tensor) -> Tensor:
        return total / math.prod(self.shape[d] for d in self.others)

    def spread(self, vector: Tensor) -> Tensor:
        return vector.broadcast(self.shape, [self.index])


def spelled_out(op: hlo.BatchNormOp, features: Features, *operands: Tensor) -> list[Tensor]:
    formulas = {"inference": _inference, "training": _training, "grad": _grad}
    formula = formulas[op.opcode.removeprefix("batch-norm-")]
    results = formula(features, op.epsilon, *map(widened, operands))
    return [x.convert(element_of(op.results[0])) for x in results]


def _inference(f: Features, epsilon: float, x: Tensor, *vectors: Tensor) -> list[Tensor]:
    scale, offset, mean, variance = vectors
    gain = scale * (variance + epsilon).apply(hlo.RsqrtOp)
    return [(x - f.spread(mean)) * f.spread(gain) + f.spread(offset)]


def _training(f: Features, epsilon: float, x: Tensor, *vectors: Tensor) -> list[Tensor]:
    mean = f.mean(f.sum(x))
    # Two passes, since E[x^2] - E[x]^2 cancels when the mean is large.
    centred = x - f.spread(mean)
    variance = f.mean(f.sum(centred * centred))
    return [*_inference(f, epsilon, x, *vectors, mean, variance), mean, variance]


def _grad(f: Features, epsilon: float, x: Tensor, *others: Tensor) -> list[Tensor]:
    scale, mean, variance, grad = others
    inverse = (variance + epsilon).apply(hlo.RsqrtOp)
    normal = (x - f.spread(mean)) * f.spread(inverse)
    grad_scale, grad_offset = f.sum(grad * normal), f.sum(grad)
    residual = grad - f.spread(f.mean(grad_offset)) - normal * f.spread(f.mean(grad_scale))
    return [residual * f.spread(scale * inverse), grad_scale, grad_offset]
