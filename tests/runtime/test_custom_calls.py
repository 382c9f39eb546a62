import ctypes
import inspect

import jax
import numpy as np
import pytest

import xhlo
from xhlo.frontend import print_hlo

X = np.arange(6, dtype=np.float32).reshape(2, 3)
C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))

pytestmark = pytest.mark.parametrize("platform", ["cpu", "interpreter", "cuda-sim"])


def calling(target, result="f32[2,3]", attributes=""):
    return f"""ENTRY main {{
      x = f32[2,3] parameter(0)
      ROOT call = {result} custom-call(x), custom_call_target="{target}" {attributes}
    }}"""


def test_a_python_function_gets_its_config_and_gives_a_tuple(platform):
    xhlo.register_custom_call("scale", lambda x, config: (x * int(config), (x.sum(), 7)))
    text = calling("scale", "(f32[2,3], (f32[], s8[]))", ', backend_config="3"')
    scaled, (total, seven) = xhlo.compile(text, platform)(X)
    np.testing.assert_array_equal(scaled, 3 * X, strict=True)
    assert (total, seven) == (15, 7)


def test_a_python_function_may_keep_its_operands(platform):
    kept = []
    xhlo.register_custom_call("keep", kept.append)
    run = xhlo.compile(calling("keep", "()", ", custom_call_has_side_effect=true"), platform)
    run(x := X.copy())
    x[...] = 0
    np.testing.assert_array_equal(kept, [X])


def test_a_column_major_operand_arrives_transposed(platform):
    xhlo.register_custom_call(
        "in_memory_order", lambda x: np.arange(6, dtype=x.dtype).reshape(x.shape)
    )
    attributes = ", operand_layout_constraints={f32[2,3]{0,1}}"
    run = xhlo.compile(calling("in_memory_order", "f32[2,3]{0,1}", attributes), platform)
    np.testing.assert_array_equal(run(X), [[0, 2, 4], [1, 3, 5]])


def test_a_c_function_works_on_buffers_and_may_fail(platform):
    @C_FUNCTION
    def shift(config, buffers):
        x, y = ((ctypes.c_float * 6).from_address(buffers[k]) for k in range(2))
        y[:] = [value + float(config) for value in x]
        return 42 if x[0] < 0 else 0

    xhlo.register_custom_call("shift", shift)
    run = xhlo.compile(calling("shift", attributes=', backend_config="0.5"'), platform)
    with pytest.raises(xhlo.ExecutionError, match="'shift' failed with code 42"):
        run(X - 1)
    np.testing.assert_array_equal(run(X), X + 0.5)


def test_an_exception_reaches_the_caller_through_nested_calls(platform):
    xhlo.register_custom_call("inner", lambda x: x * (1 // int(x[0, 0])))
    xhlo.register_custom_call("outer", xhlo.compile(calling("inner"), platform))
    run = xhlo.compile(calling("outer"), platform)
    with pytest.raises(ZeroDivisionError):
        run(X)
    np.testing.assert_array_equal(run(X + 1), X + 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.transpose, r"result 0 of the custom call 'bad' must be f32\[2,3\], but got f32\[3,2\]"),
        (lambda x: (x, x), "returned 2 arrays, not 1"),
    ],
)
def test_a_wrong_result_is_named(platform, function, message):
    xhlo.register_custom_call("bad", function)
    with pytest.raises(xhlo.ExecutionError, match=message):
        xhlo.compile(calling("bad"), platform)(X)


def test_an_unknown_target_is_refused_where_it_stands(platform):
    with pytest.raises(xhlo.UnsupportedError, match=r":3:\d+: error: call: .* 'nobody'"):
        xhlo.compile(calling("nobody"), platform)


@pytest.mark.parametrize(
    ("target", "config"),
    [
        ("lapack_spotrf_ffi", "{uplo = 76 : ui8}"),
        ("lapack_spotrf_ffi", "{uplo = 7600000000 : ui8}"),
        ("cpu_csr_sparse_dense_ffi", ""),
        ("xhlo.infeed", "first"),
    ],
)
def test_a_built_in_target_refuses_a_wrong_call(platform, target, config):
    text = calling(target, "(f32[2,3], s32[])", f', backend_config="{config}"')
    with pytest.raises(xhlo.Error, match=target):
        xhlo.compile(text, platform)(X)


def printed(text):
    """As it stands, as HLO text that we print, and in our own syntax."""
    module = xhlo.parse(text)
    return text, print_hlo(module), str(module)


def with_config(form, config):
    call = jax.ffi.ffi_call("note", X, custom_call_api_version=2, legacy_backend_config=config)
    return jax.jit(call).lower(X).as_text(form)


@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
def test_a_c_function_gets_every_byte_of_its_config(platform, form):
    config, seen = bytes(range(256)) + "é".encode(), []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def note(address, _buffers):
        length = ctypes.c_size_t.from_address(address - 8).value
        seen.append(ctypes.string_at(address, length + 1))
        return 0

    xhlo.register_custom_call("note", note)
    for text in printed(with_config(form, config)) * 2:  # The second time, from the cache.
        xhlo.compile(text, platform)(X)
    assert seen == [config + b"\0"] * 6


@pytest.mark.parametrize(
    ("config", "annotation", "expected"),
    [
        ("é\0".encode(), inspect.Parameter.empty, "é\0"),
        (b"\0\xe9", inspect.Parameter.empty, b"\0\xe9"),
        (b"\5\0", bytes, b"\5\0"),
    ],
)
def test_a_python_function_gets_text_as_str_and_the_rest_as_bytes(
    platform, config, annotation, expected
):
    seen = []

    def note(x, config: annotation):
        seen.append(config)
        return x

    xhlo.register_custom_call("note", note)
    xhlo.compile(with_config("stablehlo", config), platform)(X)
    assert seen == [expected]


@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
def test_a_dictionary_arrives_as_its_text(platform, form):
    seen = []
    xhlo.register_custom_call("note", lambda x, config: seen.append(config) or x)
    lowered = jax.jit(lambda x: jax.ffi.ffi_call("note", x)(x, a=b"\0\xff}", d={"e": True})).lower(
        X
    )
    for text in printed(lowered.as_text(form)):
        xhlo.compile(text, platform)(X)
    assert seen == [r'{a = "\00\FF}", d = {e = true}}'] * 3
