"""Modules in binary forms, as JAX and XLA write them."""

import io
import subprocess
import sys
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo
from numpy.testing import assert_allclose, assert_array_equal

import xhlo

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
WEIGHTS = np.linspace(0, 1, 600, dtype=np.float32).reshape(3, 200)
MODEL = jax.jit(lambda x: jax.scipy.special.erf(x) @ WEIGHTS)


def lowered():
    """By way of an export, since the newest JAX would otherwise make the weights an argument."""
    return jax.jit(jax.export.export(MODEL)(X).call).lower(X)


def bytecode():
    lowered().compiler_ir().operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def proto():
    return lowered().compiler_ir("hlo").as_serialized_hlo_module_proto()


def in_first_field(message):
    """As an HloProto holds a module, and an HloSnapshot holds that. Another field follows."""
    assert 1 << 7 <= len(message) < 1 << 14
    return b"\n" + bytes([len(message) & 0x7F | 0x80, len(message) >> 7]) + message + b"\x1a\0"


FORMS = {
    "portable artifact": lambda: jax.export.export(MODEL)(X).mlir_module_serialized,
    "bytecode": bytecode,
    "exported": lambda: jax.export.export(MODEL)(X).serialize(),
    "HloModuleProto": proto,
    "HloProto": lambda: in_first_field(proto()),
    "HloSnapshot": lambda: in_first_field(in_first_field(proto())),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_values_of_jax(form):
    assert_allclose(xhlo.compile(FORMS[form](), "interpreter")(X), MODEL(X), atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_that_is_cut_short_is_refused(form):
    data = FORMS[form]()
    for length in range(9, len(data) // 2, 53):
        with pytest.raises(xhlo.ParseError, match="<input>"):
            xhlo.parse(data[:length])


def test_a_command_reads_an_artifact_from_a_pipe():
    code = "from xhlo.tools.start import hlo_opt; hlo_opt()"
    data = FORMS["portable artifact"]()
    assert b"hlo.dot" in subprocess.check_output([sys.executable, "-c", code], input=data)


@pytest.mark.parametrize(
    ("form", "missing"),
    [
        ("bytecode", "jaxlib.mlir.ir"),
        ("HloProto", "jaxlib._hlo"),
        ("exported", "jax._src.export.serialization_generated"),
    ],
)
def test_without_the_extra_the_error_says_what_to_install(form, missing, monkeypatch):
    data = FORMS[form]()
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(xhlo.UnsupportedError, match=r"pip install 'xhlo\[bytecode\]'"):
        xhlo.compile(data)


def test_an_export_takes_the_arguments_that_jax_dropped():
    unused = [np.zeros(2, t) for t in (bool, np.uint8, np.int16, jnp.float8_e4m3fn, np.complex64)]
    key = jax.random.key(0)
    exported = jax.export.export(jax.jit(lambda a, x, key, y, b: x - y))(unused, X, key, X, X[0])
    assert len(exported.module_kept_var_idx) == 2
    run = xhlo.compile(exported.serialize(), "interpreter")
    assert_array_equal(run(*unused, 3 * X, jax.random.key_data(key), X, X[0]), 3 * X - X)


def test_an_export_needs_none_of_the_classes_of_its_pytrees():
    Pair = namedtuple("Pair", "a b")
    jax.export.register_namedtuple_serialization(Pair, serialized_name="tests.Pair")
    data = jax.export.export(jax.jit(lambda pair: pair.a * pair.b))(Pair(X, X)).serialize()
    run = xhlo.compile(data.replace(b"tests.Pair", b"other.Pair"), "interpreter")
    assert_array_equal(run(X, X), X * X)


def test_bytecode_with_quantised_types():
    quantised = "tensor<2x3x!quant.uniform<i8:f32, 0.5:10>>"
    text = f"""func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {{
          %q = stablehlo.uniform_quantize %x : (tensor<2x3xf32>) -> {quantised}
          %y = stablehlo.uniform_dequantize %q : ({quantised}) -> tensor<2x3xf32>
          return %y : tensor<2x3xf32>
        }}"""
    portable = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())
    for data in portable, stablehlo.deserialize_portable_artifact_str(portable):
        assert_array_equal(xhlo.compile(data, "interpreter")(X), np.round(2 * X) / 2)


def test_the_reader_says_in_the_error_which_op_it_lacks(capfd):
    data = FORMS["portable artifact"]().replace(b"dot_general_v", b"dot_unheard_v")
    with pytest.raises(xhlo.ParseError, match=r"too new for jaxlib: .*vhlo\.dot_unheard_v"):
        xhlo.parse(data)
    assert capfd.readouterr().err == ""
