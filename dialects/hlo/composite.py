"""Ops that a pass expands into simpler ones, unless a kernel of linear algebra suits them."""

import math
from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import operand_def, result_def, var_result_def

from xhlo.dialects.hlo.base import (
    EffectOp,
    HloOp,
    require_dimensions,
    require_same_element,
    require_same_shape,
)
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import describe, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import U32, U64, Kind


class BatchNormOp(HloOp):
    outputs = var_result_def(TensorType)
    epsilon = setting(float)
    feature_index = setting(int)

    def infer_from(self, operand: SSAValue, *vectors: SSAValue) -> Sequence[Attribute]:
        """The operand's type and two vectors. `vectors` must have one entry for each feature."""
        element = require_same_element(*self.operands)
        require(element.kind is Kind.FLOAT, f"{self.opcode} is not defined on {element}")
        require(math.isfinite(self.epsilon), f"epsilon cannot be {self.epsilon}")
        require_dimensions("feature_index", (self.feature_index,), rank_of(operand))
        vector = tensor([shape_of(operand)[self.feature_index]], element)
        for value in vectors:
            require(value.type == vector, f"expected {describe(vector)}, found {describe(value)}")
        return [operand.type, vector, vector]


@operation
class BatchNormTrainingOp(BatchNormOp):
    """Gives the normalised operand, its mean and its variance."""

    name = "hlo.batch_norm_training"
    operand = operand_def(TensorType)
    scale = operand_def(TensorType)
    offset = operand_def(TensorType)

    def infer(self) -> Sequence[Attribute]:
        return self.infer_from(*self.operands)


@operation
class BatchNormInferenceOp(BatchNormOp):
    """Normalises with a given mean and variance."""

    name = "hlo.batch_norm_inference"
    operand = operand_def(TensorType)
    scale = operand_def(TensorType)
    offset = operand_def(TensorType)
    mean = operand_def(TensorType)
    variance = operand_def(TensorType)

    def infer(self) -> Sequence[Attribute]:
        return self.infer_from(*self.operands)[:1]


@operation
class BatchNormGradOp(BatchNormOp):
    """Gives the gradients of the operand, the scale and the offset."""

    name = "hlo.batch_norm_grad"
    operand = operand_def(TensorType)
    scale = operand_def(TensorType)
    mean = operand_def(TensorType)
    variance = operand_def(TensorType)
    grad_output = operand_def(TensorType)

    def infer(self) -> Sequence[Attribute]:
        require_same_shape(self.operand, self.grad_output)
        return self.infer_from(self.operand, self.scale, self.mean, self.variance)


def _require_square(matrices: SSAValue) -> None:
    shape = shape_of(matrices)
    require(
        len(shape) >= 2 and shape[-1] == shape[-2] and element_of(matrices).kind in Kind.INEXACT,
        f"{describe(matrices)} does not hold square matrices of floats",
    )


class MatrixOp(HloOp):
    """An op of linear algebra. It treats each matrix of a batch by itself."""

    name = "op of linear algebra"


@operation
class CholeskyOp(MatrixOp):
    """Factors positive definite matrices. The other triangle is zero; a failure gives NaNs."""

    name = "hlo.cholesky"
    operand = operand_def(TensorType)
    result = result_def(TensorType)
    lower = setting(bool, False)

    def infer(self) -> Sequence[Attribute]:
        _require_square(self.operand)
        return self.operand_types


@operation
class TriangularSolveOp(MatrixOp):
    """Solves `op(a) x = b` on the `left_side`, or else `x op(a) = b`."""

    name = "hlo.triangular_solve"
    a = operand_def(TensorType)
    b = operand_def(TensorType)
    result = result_def(TensorType)
    left_side = setting(bool, False)
    lower = setting(bool, False)
    unit_diagonal = setting(bool, False)
    transpose_a = setting(str, "NO_TRANSPOSE")

    def infer(self) -> Sequence[Attribute]:
        _require_square(self.a)
        require_same_element(self.a, self.b)
        a, b = shape_of(self.a), shape_of(self.b)
        require(
            len(a) == len(b) and a[:-2] == b[:-2] and a[-1] == b[-2 if self.left_side else -1],
            f"shapes {describe(self.a)} and {describe(self.b)} do not form a system",
        )
        forms = ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")
        require(self.transpose_a in forms, f"transpose_a must be one of {', '.join(forms)}")
        return [self.b.type]


@operation
class RngOp(EffectOp):
    """Fresh random numbers: `uniform` in [a, b), or `normal` with mean a and deviation b."""

    name = "hlo.rng"
    a = operand_def(TensorType)
    b = operand_def(TensorType)
    result = result_def(TensorType)
    distribution = setting(str)

    def infer(self) -> Sequence[Attribute]:
        element = require_same_element(self.a, self.b, self.result)
        require(rank_of(self.a) == rank_of(self.b) == 0, "the operands must be scalars")
        kinds = {"uniform": ~Kind.COMPLEX, "normal": Kind.FLOAT}.get(self.distribution)
        require(
            kinds and element.kind in kinds, f"no {self.distribution} distribution of {element}"
        )
        return self.result_types


@operation
class RngBitGeneratorOp(HloOp):
    """The next state, and random bits, by `default`, `three_fry` or `philox`."""

    name = "hlo.rng_bit_generator"
    state = operand_def(TensorType)
    next_state = result_def(TensorType)
    bits = result_def(TensorType)
    algorithm = setting(str)

    def infer(self) -> Sequence[Attribute]:
        require(
            self.algorithm in ("default", "three_fry", "philox"), f"no algorithm {self.algorithm}"
        )
        words = {U64: ((2,), (3,)), U32: ((4,), (6,))}.get(element_of(self.state), ())
        require(
            shape_of(self.state) in words,
            f"the state is {describe(self.state)}, not u64[2] or u64[3]",
        )
        return [self.state.type, self.bits.type]
