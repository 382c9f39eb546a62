"""The table of custom calls, through both importers."""

import json

import jax
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import xhlo

both_forms = pytest.mark.parametrize("form", ["stablehlo", "hlo"])

X = np.random.default_rng(0).permutation(2048).reshape(2, 1024).astype(np.float32)


def text_of(function, *arguments, form, platform="cpu"):
    traced = jax.jit(function, keep_unused=True).trace(*arguments)
    lowered = traced.lower(lowering_platforms=(platform,))
    return lowered.compile().as_text() if form == "optimised" else lowered.as_text(form)


def calling(target, *results, **options):
    """A function that makes a call by any name, with a plain string for its config."""
    return jax.ffi.ffi_call(target, results, custom_call_api_version=1, **options)


def run(function, *arguments, form, platform="cpu", on="interpreter"):
    return xhlo.compile(text_of(function, *arguments, form=form, platform=platform), on)(*arguments)


@pytest.mark.parametrize("form", ["stablehlo", "hlo", "optimised"])
def test_special_functions_are_ops(form):
    x = np.float32([0.25, 3, 40])
    text = text_of(lambda x: (lax.lgamma(x), lax.digamma(x)), x, form=form)
    assert "custom_call" not in str(xhlo.parse(text))
    assert_allclose(xhlo.compile(text)(x), [special.gammaln(x), special.digamma(x)], rtol=1e-5)


@both_forms
@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("cpu_lgamma_ffi", special.gammaln),
        ("cpu_digamma_ffi", special.digamma),
        ("xhlo.erfc", special.erfc),
    ],
)
def test_a_function_by_its_target(form, target, function):
    x = np.float32([0.25, 3])
    assert_allclose(run(calling(target, x), x, form=form), function(x), rtol=1e-6)


def test_mhlos_encodings_in_hlo_text():
    values, places = xhlo.compile("""
        x = f32[3] parameter(0)
        y = f32[3] custom-call(x), custom_call_target="mhlo.erf"
        z = (f32[1], s32[1]) custom-call(y), custom_call_target="mhlo.topk",
            backend_config={k = 1 : i64, largest = false}""")(np.float32([1, 0, 2]))
    assert (values, places) == (0, 1)


@pytest.mark.parametrize(
    ("form", "platform"), [("stablehlo", "cpu"), ("optimised", "cpu"), ("hlo", "tpu")]
)
@pytest.mark.parametrize(("select", "sign"), [(lax.approx_max_k, -1), (lax.approx_min_k, 1)])
def test_approximate_top_k_is_exact(form, platform, select, sign):
    """JAX spells it as ApproxTopK, and XLA makes TopK or PartialReduce of that."""
    values, places = run(lambda x: select(x, 3), X, form=form, platform=platform)
    assert_array_equal(places, np.argsort(sign * X)[:, :3])
    assert_array_equal(values, np.take_along_axis(X, places, 1))


def test_top_k_from_an_optimised_dump_needs_no_sort():
    text = text_of(lambda x: lax.top_k(x, 3), X, form="optimised")
    assert '"TopK"' in text
    assert "hlo.topk" in str(xhlo.parse(text))


@pytest.mark.parametrize(
    ("order", "call", "expected"),
    [
        ("compare(a, b), direction=LT", '(x), custom_call_target="TopK"', [1, 2]),
        ("compare(abs(a), abs(b)), direction=GT", '(x), custom_call_target="TopK"', [1, 0]),
        (
            "compare(a, b), direction=GT",
            '(x), custom_call_target="TopK", backend_config={is_stable = true, order = "TOTAL"}',
            [0, 3],
        ),
        (
            "compare(a, b), direction=GT",
            '(x), custom_call_target="TopK", backend_config={is_stable = true, order = "PARTIAL"}',
            [0, 2],
        ),
        (
            "compare(a, b), direction=LT",
            '(x, i, f32[] constant(0), s32[] constant(0)), custom_call_target="ApproxTopK", '
            "backend_config={reduction_dim = 0 : i64, top_k = 2 : i64}",
            [1, 2],
        ),
    ],
)
def test_a_comparator_gives_the_order(order, call, expected):
    text = f"""first {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = pred[] {order} }}
    ENTRY e {{ x = f32[4] parameter(0)  i = s32[4] iota(), iota_dimension=0
      ROOT r = (f32[2], s32[2]) custom-call{call}, called_computations={{first}} }}"""
    assert xhlo.compile(text)(np.float32([1, -5, -0.0, 0]))[1].tolist() == expected


def matrices(dtype, *shape):
    real, imaginary = np.random.default_rng(1).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@both_forms
@pytest.mark.parametrize("on", ["cpu", "interpreter", "cuda-sim"])
@pytest.mark.parametrize(("dtype", "lower"), [(np.float32, 1), (np.complex64, 0), (np.float16, 0)])
def test_eigh_reads_one_triangle(form, on, dtype, lower):
    a = matrices(dtype, 2, 3, 3)
    config = f"{lower},1,100,1e-06"
    eigh = calling("Eigh", a, a[..., 0].real, legacy_backend_config=config)
    vectors, values = run(eigh, a, form=form, on=on)
    strict = np.tril(a, -1) if lower else np.triu(a, 1)
    hermitian = strict + strict.mT.conj() + a.real * np.eye(3)
    bound = 20 * np.finfo(dtype).eps
    assert_allclose(values, np.linalg.eigvalsh(hermitian), atol=bound)
    assert_allclose(vectors * values[:, None] @ vectors.mT.conj(), hermitian, atol=bound)


def test_eigh_of_nans_is_nan():
    a = np.full((3, 3), np.nan, np.float32)
    eigh = calling("Eigh", a, a[0], legacy_backend_config="1,1,100,1e-06")
    assert all(np.isnan(result).all() for result in run(eigh, a, form="hlo"))


@both_forms
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (4, 0)])
def test_qr_by_name_matches_xla(form, dtype, shape):
    a = matrices(dtype, *shape)
    text = text_of(lax.linalg.qr, a, form=form, platform="tpu")
    assert not a.size or "ProductOfElementaryHouseholderReflectors" in text
    for got, want in zip(xhlo.compile(text)(a), lax.linalg.qr(a), strict=True):
        assert_allclose(got, want, atol=1e-5, strict=True)


@both_forms
@pytest.mark.parametrize("target", ["dce_sink", "control_dep"])
def test_a_call_that_only_orders_or_keeps_values_is_dropped(form, target):
    def keep(x):
        calling(target, has_side_effect=True)(x * 2)
        return -x

    assert_array_equal(run(keep, X, form=form), -X)


def asynchronous(form, name, settings, size):
    """A collective over two devices as JAX 0.12 prints it, from f32[2] to f32[size]."""
    config, reduces = json.dumps(settings | {"channel_id": 1}), "reduce" in name
    if form == "hlo":
        return f"""HloModule m, num_partitions=2
        sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }}
        ENTRY e {{ x = f32[2] parameter(0)
          s = f32[{size}] custom-call(x), custom_call_target="{name}-start",
            {"called_computations={sum}," * reduces}
            frontend_attributes={{async_collective_config={config}}}
          ROOT d = f32[{size}] custom-call(s), custom_call_target="{name}-done" }}"""
    type, escaped = f"tensor<{size}xf32>", config.replace('"', "\\22")
    return f"""module attributes {{mhlo.num_partitions = 2 : i32}} {{
      func.func private @sum(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {{
        %r = stablehlo.add %a, %b : tensor<f32>
        return %r : tensor<f32>
      }}
      func.func @main(%x: tensor<2xf32>) -> {type} {{
        %s = stablehlo.custom_call @"{name}-start"(%x) {{called_computations = [{"@sum" * reduces}],
          mhlo.frontend_attributes = {{async_collective_config = "{escaped}"}}}}
          : (tensor<2xf32>) -> {type}
        %d = stablehlo.custom_call @"{name}-done"(%s) : ({type}) -> {type}
        return %d : {type}
      }}
    }}"""


BOTH = {"replica_groups": [[0, 1]], "use_global_device_ids": True}
CUT = {"replica_groups": [[0, 1]], "split_dimension": 0, "concat_dimension": 0, "split_count": 2}


@both_forms
@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("all-reduce", BOTH, [[11, 22]] * 2),
        ("all-gather", BOTH | {"all_gather_dimension": 0}, [[1, 2, 10, 20]] * 2),
        ("reduce-scatter", BOTH | {"scatter_dimension": 0, "tiled": True}, [[11], [22]]),
        ("all-to-all", CUT, [[1, 10], [2, 20]]),
        ("collective-permute", {"permutation": [[0, 1], [1, 0]]}, [[10, 20], [1, 2]]),
    ],
)
def test_asynchronous_collectives(form, name, settings, expected):
    text = asynchronous(form, name, settings, len(expected[0]))
    results = xhlo.compile(text, "interpreter", replicas=2)(
        (np.float32([1, 2]),), (np.float32([10, 20]),)
    )
    assert [result.tolist() for result in results] == expected


@pytest.mark.parametrize(
    ("settings", "message"), [(BOTH | {"root": 1}, "support root"), ({}, "malformed")]
)
def test_an_asynchronous_collective_with_other_settings_is_refused(settings, message):
    with pytest.raises(xhlo.Error, match=message):
        xhlo.parse(asynchronous("hlo", "all-reduce", settings, 2))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('"f", window={size=2}', "window cannot be passed"),
        ('"f", dim_labels=b0f_0io->b0f', "dim_labels cannot be passed"),
        ('"f", feature_group_count=2', "feature_group_count cannot be passed"),
        ('"f", batch_group_count=2', "batch_group_count cannot be passed"),
        ('"f", padding_type=PADDING_SAME', "padding_type cannot be passed"),
        ('"f", literal=s32[] 1', "literal cannot be passed"),
        ('"f", called_computations={g}', "called_computations cannot be passed"),
        ('"f", to_apply=g', "to_apply cannot be passed"),
        ('"f", operand_layout_constraints={f32[2,2]{1,0:T(2,2)}}', "tiled layouts"),
        ('"f", api_version=API_VERSION_NEXT', "expected a version"),
        ('"f", colour=blue', "colour"),
        ('"f", output_to_operand_aliasing={{}: (1, {})}', "does not exist"),
        ('"f", output_to_operand_aliasing={{0}: (0, {})}', "does not exist"),
        ('"f", output_to_operand_aliasing={{}: (0, {}), {}: (0, {})}', "no other alias"),
        (
            '"f", output_to_operand_aliasing={{}: (0, {})}, '
            "operand_layout_constraints={f32[2,2]{0,1}}",
            "one type and one layout",
        ),
        ('"Sharding", called_computations={g}', "cannot have 1 called_computations"),
        ('"cpu_lgamma_ffi", backend_config={fast = true}', "does not support fast"),
        ('"Qr"', r"Qr cannot take .*f32\[2,2\].* to"),
        ('"Qr", backend_config="pivot"', "must be a dictionary"),
        ('"Eigh", backend_config="lower"', "lower,sort,iterations,tolerance"),
        ('"ProductOfElementaryHouseholderReflectors"', "cannot take"),
        ('"ApproxTopK", called_computations={g}', "reduction_dim"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(attributes, message):
    with pytest.raises(xhlo.Error, match=f":3:.*{message}"):
        xhlo.parse(f"""g {{ ROOT a = f32[] parameter(0) }}
        ENTRY e {{ x = f32[2,2] parameter(0)
          ROOT y = f32[2,2] custom-call(x), custom_call_target={attributes} }}""")


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("called_computations = [@main]", "called_computations cannot be passed"),
        ("result_tilings = [[dense<2> : tensor<1xindex>]]", "result_tilings"),
        ("mhlo.literal = dense<[1, 2]> : tensor<2xi32>", "mhlo.literal cannot be passed"),
        ("indices_of_shape_operands = dense<0> : tensor<1xi64>", "indices_of_shape_operands"),
        ("api_version = 9 : i32", "api_version 9"),
        ('backend_config = "a", mhlo.backend_config = {b}', "and mhlo.backend_config"),
        ("backend_config = 1", "backend_config must be"),
        ("output_operand_aliases = [1]", "output_operand_aliases must be"),
    ],
)
def test_stablehlo_refuses_by_name_too(attributes, message):
    with pytest.raises(xhlo.Error, match=f":2:.*{message}"):
        xhlo.parse(f"""func.func @main(%x: tensor<2xf32>) {{
          %y = stablehlo.custom_call @f(%x) {{{attributes}}} : (tensor<2xf32>) -> tensor<2xf32>
          return
        }}""")


def test_a_control_dependency_may_take_a_future():
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %f = "stablehlo.async_start"(%x) ({
      ^bb0(%a: tensor<2xf32>):
        %g = "stablehlo.all_gather"(%a) {all_gather_dim = 0 : i64,
            replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<2xf32>) -> tensor<2xf32>
        stablehlo.return %g : tensor<2xf32>
      }) : (tensor<2xf32>) -> !stablehlo.future<tensor<2xf32>>
      stablehlo.custom_call @control_dep(%x, %f) {has_side_effect = true, result_layouts = [],
          operand_layouts = [dense<0> : tensor<1xindex>, dense<> : tensor<0xindex>]}
          : (tensor<2xf32>, !stablehlo.future<tensor<2xf32>>) -> ()
      %y = "stablehlo.async_done"(%f) : (!stablehlo.future<tensor<2xf32>>) -> tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    assert xhlo.compile(text, "interpreter")(np.float32([1, 2])).tolist() == [1, 2]
