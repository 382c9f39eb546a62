"""Batch norms, transforms, linear algebra and random numbers."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import tensor
from xhlo.frontend.stablehlo.rules.dynamic import result_shape
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, rule


def _batch_norm(op: StatementImport, kind: type[hlo.HloOp], *operands: Tensor) -> Results:
    epsilon, feature_index = op.get("epsilon", float), op.get("feature_index", int)
    return op.emit(kind, *operands, epsilon=epsilon, feature_index=feature_index)


@rule("batch_norm_training")
def batch_norm_training(op: StatementImport, x: Tensor, scale: Tensor, offset: Tensor) -> Results:
    return _batch_norm(op, hlo.BatchNormTrainingOp, x, scale, offset)


@rule("batch_norm_inference")
def batch_norm_inference(
    op: StatementImport, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor
) -> Results:
    return _batch_norm(op, hlo.BatchNormInferenceOp, x, scale, offset, mean, variance)


@rule("batch_norm_grad")
def batch_norm_grad(
    op: StatementImport, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, grad: Tensor
) -> Results:
    return _batch_norm(op, hlo.BatchNormGradOp, x, scale, mean, variance, grad)


@rule("fft")
def fft(op: StatementImport, operand: Tensor) -> Results:
    fft_type, fft_length = op.get("fft_type", str), op.integers("fft_length")
    return op.emit(hlo.FftOp, operand, fft_type=fft_type, fft_length=fft_length)


@rule("cholesky")
def cholesky(op: StatementImport, operand: Tensor) -> Results:
    return op.emit(hlo.CholeskyOp, operand, lower=op.get("lower", bool, False))


@rule("triangular_solve")
def triangular_solve(op: StatementImport, a: Tensor, b: Tensor) -> Results:
    flags = {name: op.get(name, bool) for name in ("left_side", "lower", "unit_diagonal")}
    return op.emit(hlo.TriangularSolveOp, a, b, transpose_a=op.get("transpose_a", str), **flags)


@rule("rng")
def rng(op: StatementImport, a: Tensor, b: Tensor, shape: Tensor) -> Results:
    type = tensor(result_shape(op, shape), op.element)
    distribution = op.get("rng_distribution", str).lower()
    return op.emit(hlo.RngOp, a, b, types=[type], distribution=distribution)


@rule("rng_bit_generator")
def rng_bit_generator(op: StatementImport, state: Tensor) -> Results:
    require([type.name for type in op.types] == ["tensor"] * 2, f"{op.name} gives two tensors")
    algorithm = op.get("rng_algorithm", str).lower()
    return op.emit(hlo.RngBitGeneratorOp, state, types=op.types, algorithm=algorithm)
