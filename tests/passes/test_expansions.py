"""An expansion computes what the interpreter says that its op means."""

import itertools

import numpy as np
import pytest

import xhlo
from xhlo.dialects import context, hlo
from xhlo.dialects.hlo.builder import build_module
from xhlo.dialects.ir.verify import verify
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import BF16, BY_DTYPE, F16, F32, F64, S8, S64, U4, U8, U32, U64
from xhlo.machine.target import Target
from xhlo.passes.expand.batch_norm import ExpandBatchNormPass
from xhlo.passes.expand.bitcast import ExpandBitcastPass
from xhlo.passes.expand.cholesky import ExpandCholeskyPass
from xhlo.passes.expand.custom_call_layouts import ExpandCustomCallLayoutsPass
from xhlo.passes.expand.fft import ExpandFftPass
from xhlo.passes.expand.rng import ExpandRngPass
from xhlo.passes.expand.rng_bit_generator import ExpandRngBitGeneratorPass
from xhlo.passes.expand.triangular_solve import ExpandTriangularSolvePass
from xhlo.reference import interpret


def noise(shape, dtype):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def module_of(kind, arrays, **settings):
    types = [tensor(x.shape, BY_DTYPE[x.dtype]) for x in arrays]
    return build_module(lambda *xs: xs[0].builder.emit(kind, *xs, **settings), *types)


def expanded(module, *passes):
    module = module.clone()
    Target(l1_bytes=3).attach(module)  # No block is then large enough to be left to a kernel.
    for each in passes:
        each().apply(context(), module)
    verify(module)
    return module


def check(expansion, kind, *arrays, tolerance=0.0, **settings):
    """Returns the results. `tolerance` is a share of the largest magnitude."""
    module = module_of(kind, arrays, **settings)
    simple = expanded(module, expansion)
    assert not any(isinstance(op, kind) for op in simple.walk())
    results = interpret(module)(arrays)
    for got, expected in zip(interpret(simple)(arrays), results, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if tolerance:
            got, expected = got.astype(complex), expected.astype(complex)
            bound = tolerance * np.nanmax(abs(expected), initial=0)
            np.testing.assert_allclose(got, expected, rtol=0, atol=bound)
        else:
            assert got.tobytes() == expected.tobytes()
    return results


@pytest.mark.parametrize(
    ("shape", "element"), [((4, 2, 3), F32), ((3, 2, 2), F64), ((4, 8, 3), U8), ((8, 8, 3), U4)]
)
def test_bitcast(shape, element):
    layouts = {"operand_layout": (1, 0, 2), "result_layout": (0, 2, 1)}
    x = noise((2, 3, 4), np.float32)
    check(ExpandBitcastPass, hlo.BitcastOp, x, types=[tensor(shape, element)], **layouts)


def test_custom_call_layouts():
    x, token = noise((2, 3, 4), np.float32), np.zeros(0, bool)
    module = module_of(
        hlo.CustomCallOp,
        [token, x],
        types=[tensor((4, 6), F32)],
        target="copy",
        operand_layouts=[(1, 0, 2)],
        result_layouts=[(0, 1)],
    )
    for each in module, expanded(module, ExpandCustomCallLayoutsPass):
        (got,) = interpret(each, custom_call=lambda _, xs: [xs[1].reshape(6, 4)])([token, x])
        np.testing.assert_array_equal(got, x.transpose(2, 0, 1).reshape(6, 4).T)


@pytest.mark.parametrize(("element", "tolerance"), [(F32, 1e-5), (BF16, 2**-7)])
def test_batch_norms(element, tolerance):
    x, vectors = noise((5, 3, 4), element.dtype), abs(noise((4, 3), element.dtype))
    grad = x[::-1] * x
    for kind, operands in {
        hlo.BatchNormTrainingOp: vectors[:2],
        hlo.BatchNormInferenceOp: vectors,
        hlo.BatchNormGradOp: [*vectors[:3], grad],
    }.items():
        check(
            ExpandBatchNormPass,
            kind,
            x,
            *operands,
            tolerance=tolerance,
            epsilon=0.1,
            feature_index=1,
        )


@pytest.mark.parametrize(
    ("batch", "length"),
    [
        *(((), (n,)) for n in (0, 1, 2, 17, 45, 2048)),
        ((0,), (4,)),
        ((20,), (22,)),
        ((3, 6), (34,)),
        ((2,), (91, 38)),
        ((), (3, 256, 2)),
    ],
)
@pytest.mark.parametrize("fft_type", ["FFT", "IFFT", "RFFT", "IRFFT"])
def test_fft(fft_type, batch, length):
    shape, dtype = [*batch, *length], float if fft_type == "RFFT" else complex
    if fft_type == "IRFFT" and length[-1]:
        shape[-1] = length[-1] // 2 + 1
    x = noise(shape, dtype)
    check(ExpandFftPass, hlo.FftOp, x, tolerance=2e-15, fft_type=fft_type, fft_length=length)


def test_fft_of_a_large_prime_length_stays_accurate_in_f32():
    x = noise((10007,), np.complex64)
    check(ExpandFftPass, hlo.FftOp, x, tolerance=1e-6, fft_type="FFT", fft_length=x.shape)


def adjoint(a):
    return a.mT.conj()


def definite(shape, dtype):
    root = noise(shape, dtype)
    return root @ adjoint(root) + shape[-1] * np.eye(shape[-1], dtype=dtype)


def with_nans_outside(a, lower):
    inside = np.tri(a.shape[-1], dtype=bool)
    return np.where(inside if lower else inside.T, a, np.nan).astype(a.dtype)


@pytest.mark.parametrize(
    ("n", "dtype", "lower"), [(0, "f4", True), (1, "f4", True), (7, "c8", False), (71, "c8", True)]
)
def test_cholesky(n, dtype, lower):
    a = definite((2, n, n), dtype)
    given = with_nans_outside(a, lower)
    (factor,) = check(ExpandCholeskyPass, hlo.CholeskyOp, given, tolerance=1e-6, lower=lower)
    product = factor @ adjoint(factor) if lower else adjoint(factor) @ factor
    np.testing.assert_allclose(product, a, atol=1e-4)


@pytest.mark.parametrize("diagonal", [(1, -1, 1), (1, 0, 1), (1, 1, 0)])
def test_cholesky_fails_only_where_a_matrix_is_not_positive_definite(diagonal):
    a = np.stack([np.diag(diagonal), np.eye(3)])
    (factor,) = check(ExpandCholeskyPass, hlo.CholeskyOp, a, tolerance=1e-15, lower=True)
    np.testing.assert_array_equal(factor, [np.tril(np.full((3, 3), np.nan)), np.eye(3)])


@pytest.mark.parametrize(
    ("n", "left_side", "lower", "transpose_a"),
    [
        *itertools.product([5], [True, False], [True, False], ["NO_TRANSPOSE", "ADJOINT"]),
        (131, True, False, "NO_TRANSPOSE"),
        (70, False, False, "TRANSPOSE"),
    ],
)
@pytest.mark.parametrize("unit_diagonal", [True, False])
def test_triangular_solve(n, left_side, lower, transpose_a, unit_diagonal):
    a = noise((2, n, n), complex) / n + 2 * np.eye(n)
    b = noise((2, n, 3) if left_side else (2, 3, n), complex)
    form = {"left_side": left_side, "lower": lower, "unit_diagonal": unit_diagonal}
    (x,) = check(
        ExpandTriangularSolvePass,
        hlo.TriangularSolveOp,
        with_nans_outside(a, lower),
        b,
        tolerance=1e-14,
        transpose_a=transpose_a,
        **form,
    )
    a = np.where(unit_diagonal & np.eye(n, dtype=bool), 1, np.tril(a) if lower else np.triu(a))
    a = {"NO_TRANSPOSE": a, "TRANSPOSE": a.mT, "ADJOINT": adjoint(a)}[transpose_a]
    np.testing.assert_allclose(a @ x if left_side else x @ a, b, atol=1e-13)


def test_linear_algebra_does_not_grow_with_the_matrix():
    def size(n):
        module = build_module(lambda a: a.builder.emit(hlo.CholeskyOp, a), tensor((n, n), F32))
        return len(list(expanded(module, ExpandCholeskyPass).walk()))

    assert size(256) == size(4096)


@pytest.mark.parametrize("algorithm", ["three_fry", "philox"])
@pytest.mark.parametrize(
    ("state", "shape", "element"),
    [
        (np.array([7, 2**64 - 2], np.uint64), (3, 5), U32),
        (np.array([2**63 + 1, 2**64 - 2, 9], np.uint64), (3, 3), U64),
        (np.array([1, 2, 3, 4], np.uint32), (3, 4, 2), S8),
        (np.array([7, 8], np.uint64), (), F32),
        (np.array([7, 8], np.uint64), (2, 0), U32),
    ],
)
def test_rng_bit_generator(algorithm, state, shape, element):
    types = [tensor(state.shape, BY_DTYPE[state.dtype]), tensor(shape, element)]
    check(ExpandRngBitGeneratorPass, hlo.RngBitGeneratorOp, state, types=types, algorithm=algorithm)


@pytest.mark.parametrize(
    ("element", "a", "b"),
    [
        (S8, -100, 100),
        (S64, -(2**63), 2**62),
        (U32, 5, 1005),
        (F16, -3, 5),
        (F32, -3e38, 3e38),
        (F64, 1, 2),
    ],
)
def test_uniform_numbers_fill_their_range_evenly(element, a, b):
    limits, types = np.array([a, b], element.dtype), [tensor((40, 100), element)]
    (x,) = check(ExpandRngPass, hlo.RngOp, *limits, types=types, distribution="uniform")
    assert limits[0] <= x.min() <= x.max() < limits[1]
    counts, _ = np.histogram(x.astype(float), 4, (float(a), float(b)))
    np.testing.assert_allclose(counts, 1000, rtol=0.1)


@pytest.mark.parametrize("element", [BF16, F32, F64])
def test_normal_numbers_have_their_mean_and_deviation(element):
    moments, types = np.array([3, 2], element.dtype), [tensor([4000], element)]
    (x,) = check(ExpandRngPass, hlo.RngOp, *moments, types=types, distribution="normal")
    np.testing.assert_allclose([x.astype(float).mean(), x.astype(float).std()], [3, 2], atol=0.1)


def test_the_seed_fixes_random_numbers_and_each_call_differs():
    limits = np.array([0, 1], np.float32)
    module = module_of(hlo.RngOp, limits, types=[tensor([8], F32)], distribution="uniform")

    def draws(module, seed):
        run = interpret(module, seed)
        return [run(limits)[0].tolist() for _ in range(2)]

    first, second = draws(module, 1)
    assert draws(expanded(module, ExpandRngPass, ExpandRngBitGeneratorPass), 1) == [first, second]
    assert len({*first, *second, *draws(module, 2)[0]}) == 24


COMPILED = {
    "fft": (hlo.FftOp, [noise((3, 256), "c8")], {"fft_type": "FFT", "fft_length": [256]}),
    "rfft": (hlo.FftOp, [noise((70, 34), "f4")], {"fft_type": "RFFT", "fft_length": [34]}),
    "cholesky": (hlo.CholeskyOp, [definite((2, 131, 131), "c8")], {"lower": True}),
    "solve": (hlo.TriangularSolveOp, [definite((211, 211), "f4"), noise((5, 211), "f4")], {}),
    "rng": (
        hlo.RngOp,
        np.array([-5, 900]),
        {"types": [tensor([33], S64)], "distribution": "uniform"},
    ),
}


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_code_agrees(name):
    kind, arrays, settings = COMPILED[name]
    module = module_of(kind, arrays, **settings)
    (expected,) = interpret(module, seed=3)(arrays)
    got = xhlo.compile(module, cache=False, seed=3)(*arrays)
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6 * abs(expected).max())
