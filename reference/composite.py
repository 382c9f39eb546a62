"""Batch norms, Fourier transforms and linear algebra, computed in 64 bits and rounded once."""

import math

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.reference.conversion import convert
from xhlo.reference.meaning import Array, meaning


def _double(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def _features_last(op: hlo.BatchNormOp, x: Array) -> Array:
    return np.moveaxis(_double(x), op.feature_index, -1)


def _total(x: Array) -> Array:
    """The sum for each feature."""
    return x.sum(tuple(range(x.ndim - 1)))


def _mean(x: Array) -> Array:
    return _total(x) / math.prod(x.shape[:-1])


def _batch_norm_results(op: hlo.BatchNormOp, x: Array, *vectors: Array) -> list[Array]:
    element = element_of(op.results[0])
    return [convert(each, element) for each in (np.moveaxis(x, -1, op.feature_index), *vectors)]


@meaning(hlo.BatchNormInferenceOp)
def batch_norm_inference(op: hlo.BatchNormOp, x: Array, *vectors: Array) -> list[Array]:
    scale, offset, mean, variance = map(_double, vectors)
    normal = (_features_last(op, x) - mean) / np.sqrt(variance + op.epsilon)
    return _batch_norm_results(op, normal * scale + offset)


@meaning(hlo.BatchNormTrainingOp)
def batch_norm_training(op: hlo.BatchNormOp, x: Array, scale: Array, offset: Array) -> list[Array]:
    x = _features_last(op, x)
    mean = _mean(x)
    variance = _mean((x - mean) ** 2)
    normal = (x - mean) / np.sqrt(variance + op.epsilon)
    return _batch_norm_results(op, normal * _double(scale) + _double(offset), mean, variance)


@meaning(hlo.BatchNormGradOp)
def batch_norm_grad(
    op: hlo.BatchNormOp, x: Array, scale: Array, mean: Array, variance: Array, grad: Array
) -> list[Array]:
    grad, deviation = _features_last(op, grad), np.sqrt(_double(variance) + op.epsilon)
    normal = (_features_last(op, x) - _double(mean)) / deviation
    grad_x = _double(scale) / deviation * (grad - _mean(grad) - normal * _mean(grad * normal))
    return _batch_norm_results(op, grad_x, _total(grad * normal), _total(grad))


@meaning(hlo.FftOp)
def fft(op: hlo.FftOp, x: Array) -> Array:
    element = element_of(op.result)
    if not x.size:
        return np.zeros(shape_of(op.result), element.dtype)
    transform = getattr(np.fft, f"{op.fft_type.lower()}n")
    return convert(transform(_double(x), op.fft_length, range(-len(op.fft_length), 0)), element)


@meaning(hlo.DftOp)
def dft(op: hlo.DftOp, x: Array) -> Array:
    transform = getattr(np.fft, op.fft_type.lower())
    return convert(transform(_double(x), op.length, op.dimension), element_of(op.result))


@meaning(hlo.CholeskyOp)
def cholesky(op: hlo.CholeskyOp, a: Array) -> Array:
    a = _double(a if op.lower else a.mT)
    factor = np.zeros_like(a)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None].conj())[..., 0]
        root = np.sqrt(np.real(column[..., :1]))
        factor[..., j:, j] = column / root
        factor[..., j, j] = root[..., 0]
    pivots = np.real(np.diagonal(factor, axis1=-2, axis2=-1))[..., None]
    factor = np.tril(np.where(np.all(pivots > 0, -2, keepdims=True), factor, np.nan))
    return convert(factor if op.lower else factor.mT, element_of(op.result))


@meaning(hlo.TriangularSolveOp)
def triangular_solve(op: hlo.TriangularSolveOp, a: Array, b: Array) -> Array:
    a, x, is_lower = _double(a), _double(b if op.left_side else b.mT), op.lower
    if op.transpose_a == "ADJOINT":
        a = a.conj()
    if (op.transpose_a != "NO_TRANSPOSE") == op.left_side:
        a, is_lower = a.mT, not is_lower
    rows = range(a.shape[-1])
    for i in rows if is_lower else reversed(rows):
        known = slice(i) if is_lower else slice(i + 1, None)
        x[..., i, :] -= (a[..., i, None, known] @ x[..., known, :])[..., 0, :]
        if not op.unit_diagonal:
            x[..., i, :] /= a[..., i, i, None]
    return convert(x if op.left_side else x.mT, element_of(op.result))
