"""One test for each use of JAX's private names, so that a new JAX shows what it has changed.

Those that need our back end are in `on_backend.py`: registering and loading it, and DLPack.
"""

import ctypes
from types import SimpleNamespace

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib import lapack
from jaxlib.mlir.dialects import stablehlo

import xhlo
from xhlo.jax_bridge import callbacks, interception, jax_internals
from xhlo.runtime.pjrt import api, table

X = np.ones((4, 4), np.float32)


def test_a_function_that_has_changed_is_named():
    owner = SimpleNamespace(compile=lambda backend, program: None)
    for name in "compile", "gone":
        with pytest.raises(xhlo.UnsupportedError, match=f"does not fit JAX .* {name} has changed"):
            jax_internals._intercept(owner, name, ["backend", "module"], print)


def test_a_structure_that_is_too_short_is_refused():
    def entry(call: api.Compile):
        raise AssertionError("it would write past the end")

    call, number = api.Compile(size=40), table.NUMBERS["Client_Compile"]
    error = table._dispatcher({"Client_Compile": entry})(ctypes.addressof(call), number)
    answer = api.Answer(subject=error)
    table.PLUGIN.function(table.errors.message)(answer)
    assert b"gives PJRT_Client_Compile 40 bytes" in ctypes.string_at(answer.first)


def test_only_our_functions_keep_a_ragged_dot_whole():
    def function(x):
        return jax.lax.ragged_dot(x, jnp.ones((2, 4, 4)), jnp.array([1, 3]))

    texts = [jit(function).lower(X).as_text() for jit in (xhlo.jit, jax.jit)]
    assert ["chlo.ragged_dot" in text for text in texts] == [True, False]


def test_only_our_functions_are_compiled_and_analysed_by_us():
    ours, theirs = (jit(lambda x: x / 4).lower(X).compile() for jit in (xhlo.jit, jax.jit))
    assert (ours(X * 1e-38)[0, 0].item(), theirs(X * 1e-38)[0, 0].item()) == (
        np.float32(1e-38) / 4,
        0,
    )
    assert "divide(" in ours.as_text() or "multiply(" in ours.as_text()
    assert ours.cost_analysis() == {"flops": 16, "bytes accessed": 128}
    assert type(ours.memory_analysis()) is not type(theirs.memory_analysis())


def test_a_handler_is_heard_of_as_it_is_registered():
    interception.install()
    _, capsule, *_ = lapack.registrations()["cpu"][0]
    jax.ffi.register_ffi_target("heard_of", capsule)
    assert callbacks._HEARD["heard_of"].owner is capsule


def test_the_default_backend_is_not_taken_for_ours():
    assert not interception.is_plugin(jax_internals.default_backend())


def test_options_tell_their_devices():
    options = jax.extend.backend.get_compile_options(1, 3, [[12, 0, 5]])
    parsed = jax_internals.parse_options(options.SerializeAsString())
    assert jax_internals.devices_of(parsed)[0] == [12, 0, 5]


def test_shardings_are_read_and_written():
    text = "{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}"
    assert [*map(list, jax_internals.sharding_tiles(text))] == [[2, 1, 2], [0, 2, 1, 3]]
    assert jax_internals.sharding_tiles("{replicated}") == ((), ())
    assert bytes([0, 2, 1, 3]) in jax_internals.sharding_proto(text)


def test_modules_are_read_from_text_and_from_bytecode():
    module = (lowered := jax.jit(jnp.negative).lower(X)).compiler_ir()
    assert str(jax_internals.parse_module(lowered.as_text(), module)) == str(module)
    code = stablehlo.serialize_portable_artifact_str(str(module), stablehlo.get_current_version())
    assert "stablehlo.negate" in str(jax_internals.read_bytecode(code))


def test_shardings_are_propagated_in_a_copy():
    mesh = jax.sharding.AbstractMesh((2,), ("a",), (jax.sharding.AxisType.Auto,))
    x = jax.ShapeDtypeStruct((4, 4), "f", sharding=jax.NamedSharding(mesh, jax.P("a")))
    module = jax.jit(jnp.transpose).trace(x).lower(lowering_platforms=("cpu",)).compiler_ir()
    assert '[{}, {"a"}]' in str(jax_internals.with_propagated_shardings(module))
    assert '[{}, {"a"}]' not in str(module)


def test_tracing_is_noticed():
    seen = []
    jax.eval_shape(lambda: seen.append(jax_internals.is_tracing()))
    assert (seen, jax_internals.is_tracing()) == ([True], False)


def test_donated_arguments_are_known_by_position_and_by_name():
    jitted = jax.jit(lambda x, y: x, donate_argnums=1)
    assert jax_internals.donated_arguments(jitted) == ((1,), ("y",))


def test_a_value_that_a_call_hands_back_is_traced_to_its_origin():
    def function(x, y):
        same, other = jax.jit(lambda x, y: (x, -y))(x, y)
        assert jax_internals.origin_of(same) is x and jax_internals.origin_of(other) is other

    jax.eval_shape(function, X, X)


def test_the_caller_is_the_users_line():
    assert jax_internals.caller().file == __file__
