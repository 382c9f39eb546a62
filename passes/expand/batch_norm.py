"""Expands the three batch norms into reductions and arithmetic."""

import math

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import element_of, rank_of, shape_of
from xhlo.passes.expand.rule import Expansion, widened


class ExpandBatchNormPass(Expansion):
    """Spells out batch norms, in at least 32 bits.

    batch_norm_inference   becomes   (x - mean) * (scale * rsqrt(variance + epsilon)) + offset
    """

    name = "hlo-expand-batch-norm"
    kind = hlo.BatchNormOp

    def rule(self, op: hlo.BatchNormOp, *operands: Tensor) -> list[Tensor]:
        formulas = {"inference": _inference, "training": _training, "grad": _grad}
        results = formulas[op.opcode.removeprefix("batch-norm-")](op, *map(widened, operands))
        return [x.convert(element_of(op.results[0])) for x in results]


def _inference(
    op: hlo.BatchNormOp, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    gain = scale * (variance + op.epsilon).apply(hlo.RsqrtOp)
    return [(x - _spread(op, mean)) * _spread(op, gain) + _spread(op, offset)]


def _training(op: hlo.BatchNormOp, x: Tensor, scale: Tensor, offset: Tensor) -> list[Tensor]:
    mean = x.mean(_others(op))
    # Two passes, since E[x^2] - E[x]^2 cancels when the mean is large.
    centred = x - _spread(op, mean)
    variance = (centred * centred).mean(_others(op))
    return [*_inference(op, x, scale, offset, mean, variance), mean, variance]


def _grad(
    op: hlo.BatchNormOp, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, grad: Tensor
) -> list[Tensor]:
    inverse = (variance + op.epsilon).apply(hlo.RsqrtOp)
    normal = (x - _spread(op, mean)) * _spread(op, inverse)
    grad_scale, grad_offset = (grad * normal).sum(_others(op)), grad.sum(_others(op))
    count = math.prod(x.shape[d] for d in _others(op))
    residual = grad - _spread(op, grad_offset / count) - normal * _spread(op, grad_scale / count)
    return [residual * _spread(op, scale * inverse), grad_scale, grad_offset]


def _others(op: hlo.BatchNormOp) -> list[int]:
    return [d for d in range(rank_of(op.operands[0])) if d != op.feature_index]


def _spread(op: hlo.BatchNormOp, per_feature: Tensor) -> Tensor:
    return per_feature.broadcast(shape_of(op.operands[0]), [op.feature_index])
