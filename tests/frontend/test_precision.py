"""A dot's algorithm and a function's accuracy are obeyed, or refused by name."""

import jax
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import xhlo

PLATFORMS = ["interpreter", "cpu", "cuda-sim"]
FORMS = ["hlo", "stablehlo"]
f32 = np.float32


def lowered(function, form, *arguments):
    with jax.enable_x64():
        return jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text(form)


def as_tf32(x):
    bits = x.view(np.uint32)
    return ((bits + 0xFFF + (bits >> 13 & 1)) >> 13 << 13).view(f32)


ROUNDINGS = {
    "F16": lambda x: x.astype(np.float16),
    "BF16": lambda x: x.astype(ml_dtypes.bfloat16),
    "TF32": as_tf32,
}
SUMS = {"F16": np.float16, "BF16": ml_dtypes.bfloat16}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("preset", lax.DotAlgorithmPreset, ids=lambda preset: preset.name)
def test_every_preset_of_jax(preset, form):
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 8, 8)).astype(f32)
    operands, _, sums, *_ = [*preset.name.split("_"), "", ""]
    rounded = ROUNDINGS.get(operands, np.asarray) if "_X" not in preset.name else np.asarray
    if operands == "ANY":
        x, y = x.astype(ml_dtypes.float8_e4m3fn), y.astype(ml_dtypes.float8_e5m2)
    text = lowered(
        lambda x, y: lax.dot(x, y, precision=preset, preferred_element_type=f32), form, x, y
    )
    expected = rounded(x).astype(float) @ rounded(y).astype(float)
    got = xhlo.compile(text, "interpreter")(x, y)
    np.testing.assert_allclose(got, expected.astype(SUMS.get(sums, f32)).astype(f32), rtol=5e-7)


PRODUCTS = {
    "dot": "{}[1,1] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}",
    "undeclared": "dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}",
    "convolution": "{}[1,1] convolution(x, y), dim_labels=bf_oi->bf",
    "ragged": "{0}[1,1] ragged-dot(x, {0}[1,1,3] reshape(y), s32[1] constant({{1}})),"
    " lhs_contracting_dims={{1}}, rhs_contracting_dims={{2}},"
    " lhs_ragged_dims={{0}}, rhs_group_dims={{0}}",
}


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize(
    ("algorithm", "element", "values", "expected"),
    [
        ("bf16_bf16_f32", "f32", [257, 1, 0], 257),
        ("tf32_tf32_f32", "f32", [2049, 1, 0], 2049),
        ("bf16_bf16_bf16", "f32", [256, 1, 0], 256),
        ("f64_f64_f64", "f32", [1e8, 1, -1e8], 1),
        ("f32_f32_f32", "f64", [2**24 + 1, 0, 0], 2**24),
        ("tf32_tf32_f32", "c64", [2049 + 2051j, 0, 0], 2048 + 2052j),
    ],
)
def test_each_product_rounds_and_sums_as_asked(
    algorithm, element, values, expected, product, platform
):
    text = f"""x = {element}[1,3] parameter(0)  y = {element}[1,3] parameter(1)
        z = {PRODUCTS[product].format(element)}, algorithm=dot_{algorithm}"""
    x = np.array([values], {"f32": f32, "f64": float, "c64": np.complex64}[element])
    got = xhlo.compile(text, platform)(x, np.ones_like(x))
    assert (got.item(), got.dtype) == (expected, x.dtype)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("accumulation_type = f32", "accumulation_type = f16"),
        ("lhs_precision_type = f32", "lhs_precision_type = f64"),
        ("operations = 1", "operations = 3"),
        ("lhs_component_count = 1", "lhs_component_count = 2"),
    ],
)
def test_an_algorithm_that_we_lack_is_refused(old, new):
    text = lowered(lambda x: lax.dot(x, x, precision="F32_F32_F32"), "stablehlo", np.ones(2, f32))
    with pytest.raises(xhlo.UnsupportedError, match=r"algorithm .* is not supported"):
        xhlo.parse(text.replace(old, new))


@pytest.mark.parametrize(
    ("name", "message"),
    [("dot_s4_s4_s32", "dot_s4_s4_s32 is not supported"), ("dot_any_f8_any_f8_f32", "8-bit")],
)
def test_an_algorithm_of_hlo_text_that_does_not_fit_is_refused(name, message):
    with pytest.raises(xhlo.Error, match=message):
        xhlo.parse(f"x = f32[] parameter(0)\ny = dot(x, x), algorithm={name}")


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "accuracy"),
    [
        ("exp", lax.Tolerance(ulps=1)),
        ("log", lax.Tolerance(rtol=1e-7)),
        ("tanh", lax.Tolerance(atol=1e-7)),
        ("tan", lax.AccuracyMode.HIGHEST),
    ],
)
def test_a_tight_accuracy_is_met(name, accuracy, form, fast_math):
    x = np.linspace(0.01, 20, 5000, dtype=f32)
    text = lowered(lambda x: getattr(lax, name)(x, accuracy=accuracy), form, x)
    got, true = xhlo.compile(text, fast_math=fast_math)(x), getattr(np, name)(x.astype(float))
    assert np.max(abs(got - true) / np.spacing(abs(got))) <= 0.501


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("accuracy", [lax.Tolerance(rtol=1e-3), lax.AccuracyMode.DEFAULT])
def test_a_loose_accuracy_costs_nothing(accuracy, form):
    text = lowered(lambda x: lax.exp(x, accuracy=accuracy), form, f32(1))
    assert "f64" not in str(xhlo.parse(text))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("x", "accuracy"),
    [
        (f32(1), lax.Tolerance(rtol=1e-9)),
        (f32(1), lax.Tolerance(atol=1e-3)),
        (np.float64(1), lax.Tolerance(ulps=1)),
    ],
)
def test_an_accuracy_that_we_cannot_promise_is_refused(x, accuracy, form):
    with pytest.raises(xhlo.UnsupportedError, match="result_accuracy asks for"):
        xhlo.parse(lowered(lambda x: lax.exp(x, accuracy=accuracy), form, x))


def test_an_asynchronous_op_obeys_its_algorithm():
    run = xhlo.compile("""x = f32[] parameter(0)
        y = ((f32[], f32[]), f32[]) dot-start(x, x), algorithm=dot_bf16_bf16_f32
        z = dot-done(y)""")
    assert run(257.0) == 256**2


@pytest.mark.parametrize(
    ("line", "message"),
    [("f32[] negate(x)", "no attribute result_accuracy"), ("log(i)", "not defined on s32")],
)
def test_only_a_function_of_floats_has_an_accuracy(line, message):
    with pytest.raises(xhlo.Error, match=message):
        xhlo.parse(f"""x = f32[] parameter(0)  i = s32[] parameter(1)
            y = {line}, result_accuracy={{tolerance={{ulps=1}}}}""")
