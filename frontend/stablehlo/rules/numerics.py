"""Batch norms, transforms, linear algebra and random numbers."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import tensor
from xhlo.frontend.stablehlo.rules.dynamic import result_shape
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, namesake, rule

namesake(hlo.BatchNormTrainingOp)
namesake(hlo.BatchNormInferenceOp)
namesake(hlo.BatchNormGradOp)
namesake(hlo.FftOp)
namesake(hlo.TriangularSolveOp)


@rule("cholesky")
def cholesky(op: StatementImport, operand: Tensor) -> Results:
    return op.emit(hlo.CholeskyOp, operand, lower=op.get("lower", bool, False))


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
