"""The ops that the importer builds from several others compute what NumPy does."""

import jax
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import xhlo
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import BY_DTYPE
from xhlo.frontend import parse
from xhlo.reference import interpret


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def type_of(array):
    return str(tensor(array.shape, BY_DTYPE[array.dtype]))


def run(name, operands, like, attributes="", region="", constants=0):
    """Runs one op, with results `like` these. Its last few operands may be `constants`."""
    names, types = [f"%a{k}" for k in range(len(operands))], list(map(type_of, operands))
    count, results = len(operands) - constants, ", ".join(map(type_of, like))
    definitions = [
        f"{name} = stablehlo.constant dense<{value.tolist()}> : {type}"
        for name, value, type in list(zip(names, operands, types, strict=True))[count:]
    ]
    text = f"""
        func.func @main({", ".join(map("{}: {}".format, names[:count], types))}) -> ({results}) {{
          {" ".join(definitions)}
          %r:{len(like)} = "{name}"({", ".join(names)}) {region} {{{attributes}}}
              : ({", ".join(types)}) -> ({results})
          return {", ".join(f"%r#{k}" for k in range(len(like)))} : {results}
        }}"""
    return interpret(parse(text))(operands[:count])


def check(name, operands, expected, *options, **more):
    (got,) = run(name, operands, [np.asarray(expected)], *options, **more)
    np.testing.assert_array_equal(got, expected, strict=True)


def sizes(*values):
    return np.array(values, np.int32)


def adder(type):
    return f"""({{ ^bb0(%x: {type}, %y: {type}):
        %z = stablehlo.add %x, %y : {type}
        stablehlo.return %z : {type} }})"""


def test_a_reducer_may_be_wider_than_its_inputs():
    x, zero, wide = np.full(4, 100, np.int8), np.int8(0), adder("tensor<i32>")
    check("stablehlo.reduce", [x, zero], np.int32(400), "dimensions = array<i64: 0>", wide)
    window = "window_dimensions = array<i64: 3>"
    check("stablehlo.reduce_window", [x, zero], sizes(300, 300), window, wide)
    dimensions = """scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
        scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"""
    check(
        "stablehlo.scatter", [x, sizes(0, 0, 0, 2), x], sizes(400, 100, 200, 100), dimensions, wide
    )


@pytest.mark.parametrize("constants", [0, 3])
@pytest.mark.parametrize("edges", [(1, 2, 0), (-1, 1, 2), (3, -4, 1), (-5, 6, 0)])
def test_dynamic_pad(edges, constants):
    x, config = numbers(4, 3), [edges, (0, 1, 1)]
    operands = [x, np.float32(77), *np.array(config).T]
    check("stablehlo.dynamic_pad", operands, lax.pad(x, operands[1], config), constants=constants)


@pytest.mark.parametrize("constants", [0, 1, 3])
@pytest.mark.parametrize("stride", [1, 3])
def test_real_dynamic_slice(stride, constants):
    x = numbers(5, 9)
    operands = [x, sizes(1, 2), sizes(4, 9), sizes(1, stride)]
    check("stablehlo.real_dynamic_slice", operands, x[1:4, 2::stride], constants=constants)


@pytest.mark.parametrize("constants", [0, 1])
def test_ops_that_take_a_shape(constants):
    x, shape = numbers(3, 1), sizes(3, 2)
    check("stablehlo.dynamic_reshape", [x, sizes(1, 3)], x.T, constants=constants)
    dimensions = "broadcast_dimensions = array<i64: 0, 1>"
    wide = np.broadcast_to(x, shape)
    check("stablehlo.dynamic_broadcast_in_dim", [x, shape], wide, dimensions, constants=constants)
    rows = np.indices(shape)[0]
    check("stablehlo.dynamic_iota", [shape], rows, "iota_dimension = 0", constants=constants)
    dimensions = """dimension_numbers = #stablehlo.gather<offset_dims = [1],
        collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>"""
    operands = [x := numbers(4, 5), sizes(3, 1), sizes(1, 2)]
    check("stablehlo.dynamic_gather", operands, x[[3, 1], :2], dimensions, constants=constants)


@pytest.mark.parametrize("constants", [0, 1])
def test_dynamic_conv(constants):
    x, w, padding = numbers(1, 2, 5, 6), numbers(3, 2, 2, 3), [(2, 1), (-1, 3)]
    expected = lax.conv_general_dilated(x, w, (2, 3), padding, (1, 2), (3, 1))
    attributes = """dimension_numbers = #stablehlo.conv<[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]>,
        window_strides = array<i64: 2, 3>, lhs_dilation = array<i64: 1, 2>,
        rhs_dilation = array<i64: 3, 1>, feature_group_count = 1, batch_group_count = 1"""
    operands = [x, w, np.array(padding)]
    check("stablehlo.dynamic_conv", operands, expected, attributes, constants=constants)


def test_set_dimension_size():
    x, name = numbers(2, 5), "stablehlo.set_dimension_size"
    check(name, [x, np.int32(3)], x[:, :3], "dimension = 1", constants=1)


@pytest.mark.parametrize(
    "config", ["ab,bc->ca", "bac,cbd->dba", "ab,cd->da", "cb,ba", ",a->a", "abc->ca", "ba"]
)
def test_einsum(config):
    inputs = config.partition("->")[0].split(",")
    operands = [numbers(*(2 + "abcd".index(label) for label in each)) for each in inputs]
    name = "stablehlo.einsum" if inputs[1:] else "stablehlo.unary_einsum"
    check(name, operands, np.einsum(config, *operands), f'einsum_config = "{config}"')


def test_deprecated_ops():
    m, v = numbers(3, 3), numbers(3)
    for lhs, rhs in (m, m), (m, v), (v, m), (v, v):
        check("stablehlo.dot", [lhs, rhs], lhs @ rhs)
    check("stablehlo.broadcast", [v], np.stack([v, v]), "broadcast_sizes = array<i64: 2>")
    x, indices = numbers(2, 3, 4, 5), np.array([[[3, 0]], [[1, 1]]])
    expected = np.stack([np.take(x[b], indices[b], axis=1) for b in range(2)])
    check("stablehlo.torch_index_select", [x, indices], expected, "dim = 2, batch_dims = 1")


def test_broadcasting_forms():
    x, column, row = numbers(2, 3), numbers(2, 1), numbers(3)
    check("chlo.broadcast_subtract", [column, row], column - row)
    placed = "broadcast_dimensions = array<i64: 0>"
    check("chlo.broadcast_subtract", [column[:, 0], x], column - x, placed)
    direction = "comparison_direction = #chlo<comparison_direction LT>"
    check("chlo.broadcast_compare", [x, row], x < row, direction)
    check("chlo.broadcast_select", [row > 0, column, x], np.where(row > 0, column, x))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("-2 : i8", np.int8(-2)),
        ("true", np.True_),
        ("0xFF80 : bf16", ml_dtypes.bfloat16(-np.inf)),
        ("#complex.number<:f32 1.0, -2.5> : complex<f32>", np.complex64(1 - 2.5j)),
    ],
)
def test_constant_like(value, expected):
    check("chlo.constant_like", [numbers(2)], np.full(2, expected), f"value = {value}")


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn])
def test_infinities(dtype):
    x = np.array([-np.inf, -1, np.inf, np.nan]).astype(dtype)
    for name, test in ("inf", np.isinf), ("pos_inf", np.isposinf), ("neg_inf", np.isneginf):
        check(f"chlo.is_{name}", [x], test(x.astype(float)))


def test_complex_functions():
    z = np.array([1 + 2j, -0.5 - 3j, 4097 + 4096j], np.complex64)
    check("chlo.conj", [z], z.conj())
    check("chlo.square", [z], np.square(z.astype(complex)).astype(z.dtype))
    check("chlo.square", [np.complex64(3e38 + 3e38j)], np.complex64(complex(0, np.inf)))
    (w,) = run("chlo._asin_acos_kernel", [z], [z])
    asin = np.arctan2(z.real, w.real) + 1j * np.sign(z.imag) * w.imag
    np.testing.assert_allclose(asin, np.arcsin(z), rtol=1e-6)


@pytest.mark.parametrize("step", [1, -1])
def test_scan(step):
    x, start, row = numbers(2, 5, 3), numbers(2, 3), "tensor<2x3xf32>"
    sums = (start[:, None] + np.cumsum(x[:, ::step], axis=1))[:, ::step]
    body = adder(row).replace(f"return %z : {row}", f"return %z, %z : {row}, {row}")
    attributes = f"""dimension = 1, is_reverse = {str(step < 0).lower()},
        operandSegmentSizes = array<i32: 1, 1>"""
    got, last = run("chlo.scan", [x, start], [sums, start], attributes, body)
    np.testing.assert_array_equal(got, sums)
    np.testing.assert_array_equal(last, start + x.sum(axis=1))


def check_as_jax_spells_it(function, spelling, *arguments):
    traced = jax.jit(function).trace(*arguments)
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert spelling in text
    expected = jax.tree.leaves(traced.lower().compile()(*arguments))
    for mine, theirs in zip(interpret(parse(text))(arguments), expected, strict=True):
        np.testing.assert_array_equal(mine, theirs)


@pytest.mark.parametrize(
    ("lhs", "rhs", "groups", "contracting", "batch", "ragged", "group"),
    [
        ((7, 4), (3, 4, 2), [2, 0, 4], ([1], [1]), ([], []), 0, [0]),
        ((2, 7, 4), (2, 2, 4, 3), [[2, 5], [6, 0]], ([2], [2]), ([0], [1]), 1, [0]),
        ((4, 7), (7, 2), [2, 0, 4], ([1], [0]), ([], []), 1, []),
        ((2, 4, 7), (2, 7, 3), [[2, 5], [6, 0]], ([2], [1]), ([0], [0]), 2, []),
        ((3, 4, 5), (3, 5, 2), [1, 2], ([2], [1]), ([0], [0]), 0, []),
    ],
)
def test_ragged_dot(lhs, rhs, groups, contracting, batch, ragged, group):
    dimensions = lax.RaggedDotDimensionNumbers((contracting, batch), [ragged], group)
    check_as_jax_spells_it(
        lambda *operands: lax.ragged_dot_general(*operands, dimensions),
        "chlo.ragged_dot",
        *(numbers(*lhs), numbers(*rhs), sizes(*groups)),
    )


def test_approximate_top_k_is_exact():
    x = np.random.default_rng(0).permutation(24).reshape(8, 3).astype(np.float32)
    check_as_jax_spells_it(lambda x: lax.approx_min_k(x, 2, 0), "@ApproxTopK", x)


@pytest.mark.parametrize("platform", ["interpreter", "cpu"])
def test_a_reducer_on_slices(platform):
    text = """func.func @main(%x: tensor<2x2x3xi32>, %init: !v) -> !v {
      %y = stablehlo.reduce(%x init: %init) across dimensions = [2, 0]
          : (tensor<2x2x3xi32>, !v) -> !v
        reducer(%a: !v, %b: !v) {
          %swapped = stablehlo.reverse %a, dims = [0] : !v
          %sum = stablehlo.add %swapped, %b : !v
          stablehlo.return %sum : !v
        }
      return %y : !v
    }"""
    x, expected = np.arange(12, dtype=np.int32).reshape(2, 2, 3) ** 2, np.int32([100, 2000])
    y = xhlo.compile(f"!v = tensor<2xi32> {text}", platform)(x, expected)
    for piece in x.transpose(0, 2, 1).reshape(6, 2):
        expected = expected[::-1] + piece
    assert y.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("statement", "type", "expected"),
    [
        ("divui %a, %b : tensor<i8>", "i8", 84),
        ("remui %a, %b : tensor<i8>", "i8", 2),
        ("minui %a, %b : tensor<i8>", "i8", 3),
        ("cmpi ugt, %a, %b : tensor<i8>", "i1", True),
        ("trunci %a : tensor<i8> to tensor<i1>", "i1", False),
        ("extsi %true : tensor<i1> to tensor<i8>", "i8", -1),
    ],
)
def test_an_op_of_arith_says_whether_integers_have_a_sign(statement, type, expected):
    text = f"""func.func @main(%a: tensor<i8>, %b: tensor<i8>) -> tensor<{type}> {{
      %true = stablehlo.constant dense<true> : tensor<i1>
      %y = arith.{statement}
      return %y : tensor<{type}>
    }}"""
    assert xhlo.compile(text, "interpreter")(np.int8(-2), np.int8(3)) == expected
