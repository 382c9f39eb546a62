"""XLA computes the functions that it lacks from our formulas, and xhlo reads them back as ops."""

import numpy as np
import pytest
from exporting import both_forms, exported, on_xla
from numpy.testing import assert_allclose, assert_array_equal

import xhlo
from xhlo.dialects import hlo
from xhlo.extend import ELEMENTS, build_module, tensor
from xhlo.frontend.export.functions import FORMULAS

EXACT = hlo.FmaOp, hlo.MulhiOp, hlo.NextAfterOp
OF_TWO = hlo.ZetaOp, hlo.PolygammaOp
UNARY = [kind for kind in FORMULAS if kind not in (*EXACT, *OF_TWO)]

SIZES = [0, 1e-20, 1e-5, 0.05, 0.11, 0.3, 0.5, 0.51, 0.9, 0.99999, 1, 1.25, 2, 3.7, 6.5, 9, 19.5]
SIZES += [20.5, 88.9, 1e4 + 0.25, 1e9, 1e30, np.inf, np.nan]
REALS = np.array([*SIZES, *np.negative(SIZES)])


def compare(kinds, element, arguments, tolerance):
    arguments = [np.asarray(each).astype(ELEMENTS[element].dtype) for each in arguments]
    types = [tensor(arguments[0].shape, ELEMENTS[element])] * len(arguments)
    module = build_module(lambda x, *others: [x.apply(kind, *others) for kind in kinds], *types)
    expected = xhlo.compile(module, "interpreter")(*arguments)
    results = on_xla(exported(module, "hlo"), *arguments)
    for kind, got, want in zip(kinds, results, expected if kinds[1:] else [expected], strict=True):
        if tolerance:
            # XLA flushes subnormals. Near the zeros of lgamma, the error is absolute, as XLA's is.
            least = 1e-14 if kind is hlo.LgammaOp else np.finfo(want.dtype).tiny
            assert_allclose(got, want, tolerance, least, err_msg=kind.name)
        else:
            assert_array_equal(got.view(np.uint8), want.view(np.uint8), err_msg=kind.name)


@pytest.mark.parametrize(("element", "tolerance"), [("f32", 3e-6), ("f64", 1e-13)])
def test_real_functions(element, tolerance):
    compare(UNARY, element, [REALS], tolerance)


@pytest.mark.parametrize(("element", "tolerance"), [("c64", 2e-6), ("c128", 1e-14)])
def test_complex_functions(element, tolerance):
    parts = np.array([-30, -2, -0.7, -1e-3, -0.0, 0, 1e-3, 0.7, 2, 30])
    z = np.stack(np.meshgrid(parts, parts), -1).view(complex).ravel()
    kinds = [kind for kind in UNARY if issubclass(kind, hlo.FunctionOp)]
    compare(kinds, element, [z[z != 0]], tolerance)


def test_zeta_and_polygamma():
    s, q = np.meshgrid([0, 0.5, 1, 2, 2.5, 3, 8, 40], [-20.3, -2, -0.75, 0, 0.01, 1, 7.5, 300])
    compare(OF_TWO, "f64", [s, q], 1e-12)


@pytest.mark.parametrize("element", ["s8", "u32", "s64", "u64"])
def test_mulhi(element):
    compare([hlo.MulhiOp], element, np.random.default_rng(0).integers(-(2**63), 2**63, (2, 99)), 0)


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_fma_rounds_once(element):
    a, b = np.random.default_rng(0).normal(size=(2, 99)).astype(ELEMENTS[element].dtype)
    compare([hlo.FmaOp], element, [a, b, -(a * b)], 0)


@pytest.mark.parametrize("element", ["bf16", "f32", "f8e4m3fnuz"])
def test_next_after(element):
    least = np.uint8([1, 0, 0, 0]).view(ELEMENTS[element].dtype)[0].astype(float)
    compare([hlo.NextAfterOp], element, np.meshgrid(*[[-2, -least, -0.0, 0, least, 1, 3]] * 2), 0)


@pytest.mark.parametrize("element", ["f6e2m3fn", "f6e3m2fn"])
def test_next_after_of_every_pair_of_six_bit_floats(element):
    """XLA:CPU lacks these types, so the interpreter runs the formula."""
    pairs = np.meshgrid(*[np.arange(64, dtype=np.uint8).view(ELEMENTS[element].dtype)] * 2)
    types = [tensor([64, 64], ELEMENTS[element])] * 2
    module = build_module(lambda x, y: x.apply(hlo.NextAfterOp, y), *types)
    formula = exported(module, "hlo").replace("hlo.next_after", "any.other")
    got, want = (xhlo.compile(each, "interpreter")(*pairs) for each in (formula, module))
    assert_array_equal(got.view(np.uint8), want.view(np.uint8))


@both_forms
def test_a_function_comes_back_as_one_op(form):
    kinds = [hlo.Exp2Op, hlo.LgammaOp, hlo.ErfInvOp]
    module = build_module(lambda x: list(map(x.apply, kinds)), tensor([3], ELEMENTS["f16"]))
    assert list(map(type, hlo.entry_of(xhlo.parse(exported(module, form))).body.ops))[:-1] == kinds
