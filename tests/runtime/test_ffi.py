"""Handlers that were written for XLA's foreign function interface."""

import ctypes
import threading

import numpy as np
import pytest
from jaxlib import lapack

import xhlo
from xhlo.runtime.ffi import api, attributes
from xhlo.runtime.native.libraries import python_function

HANDLER = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
platforms = pytest.mark.parametrize("platform", ["cpu", "interpreter", "cuda-sim"])


def ask(frame, service, *words):
    call = api.Call(ctypes.sizeof(api.Call), 0, words)
    function = api.Table.from_address(frame.table).functions[api.FUNCTIONS.index(service)]
    return HANDLER(function)(ctypes.addressof(call)), list(call.words)


def capsule(function):
    pointer = ctypes.c_void_p
    wrap = python_function("PyCapsule_New", ctypes.py_object, pointer, pointer, pointer)
    return wrap(ctypes.cast(function, pointer), None, None)


def calling(target, platform="cpu"):
    call = f'custom-call(), custom_call_target="{target}", api_version=API_VERSION_TYPED_FFI'
    return xhlo.compile(f"ENTRY main {{ ROOT y = s64[] {call} }}", platform)


def store(frame, value):
    result = api.Buffer.from_address(frame.results.buffers[0])
    ctypes.c_int64.from_address(result.data).value = value


@platforms
def test_a_compiled_handler_gets_attributes_and_declared_shapes(platform):
    lapack.prepare_lapack_call("trsm_ffi", np.float32)
    handlers = {name: capsule for name, capsule, *_ in lapack.registrations()["cpu"]}
    xhlo.register_custom_call("solve", handlers["lapack_strsm_ffi"])
    columns = "dense<[0, 1]> : tensor<2xindex>"
    text = f"""func.func @main(%a: tensor<2x2xf32>, %b: tensor<2x3xf32>) -> tensor<2x3xf32> {{
      %x = stablehlo.custom_call @solve(%a, %b) {{
        mhlo.backend_config = {{uplo = 76 : ui8, diag = 78 : ui8, side = 76 : ui8, trans_x = 78 : ui8}},
        operand_layouts = [{columns}, {columns}], result_layouts = [{columns}]
      }} : (tensor<2x2xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
      return %x : tensor<2x3xf32> }}"""  # noqa: E501
    a, x = np.float32([[2, 0], [1, 4]]), np.float32([[1, 2, 3], [4, 5, 6]])
    assert xhlo.compile(text, platform)(a, a @ x).tolist() == x.tolist()


@platforms
def test_a_handler_keeps_state_from_its_instantiation(platform):
    @HANDLER
    def instantiate(address):
        frame = api.CallFrame.from_address(address)
        return ask(frame, "state_set", frame.context, frame.stage, 0, 42)[0]

    @HANDLER
    def execute(address):
        frame = api.CallFrame.from_address(address)
        error, words = ask(frame, "state_get", frame.context, api.Stage.INSTANTIATE)
        store(frame, words[3])
        return error

    stages = {"instantiate": capsule(instantiate), "execute": capsule(execute)}
    xhlo.register_custom_call("stateful", stages)
    assert calling("stateful", platform)() == 42
    xhlo.register_custom_call("stateless", execute)
    with pytest.raises(xhlo.ExecutionError, match="'stateless' failed: it has no state"):
        calling("stateless", platform)()


def test_a_handler_may_finish_on_another_thread():
    @HANDLER
    def execute(address):
        frame = api.CallFrame.from_address(address)
        frame.future = ask(frame, "future_create")[1][0]
        result = api.Buffer.from_address(frame.results.buffers[0]).data
        kept = api.CallFrame.from_buffer_copy(frame)

        def finish():
            ctypes.c_int64.from_address(result).value = 7
            ask(kept, "future_set_available", kept.future)

        threading.Timer(0.05, finish).start()

    xhlo.register_custom_call("late", execute)
    assert calling("late")() == 7


def test_a_service_that_we_lack_is_named():
    execute = HANDLER(lambda address: ask(api.CallFrame.from_address(address), "stream_get")[0])
    xhlo.register_custom_call("streaming", execute)
    with pytest.raises(xhlo.ExecutionError, match="stream_get"):
        calling("streaming")()


def test_attributes_of_every_kind():
    found = attributes.parse(
        r'{a = -1.5e+00 : f32, "b c" = "x\22\0A}", d = {e = true, f = 3}, g = array<i32: 1, -2>,'
        " h = dense<[0x7F800000, 2.0]> : tensor<2xf32>, i = dense<7> : tensor<2xui8>,"
        ' j = dense<"0x0100FFFF"> : tensor<2xi16>, k = array<f64>}'
    )
    assert found.pop(b"b c") == b'x"\n}'
    found |= found.pop(b"d")
    assert {name.decode(): (x.dtype.name, x.tolist()) for name, x in found.items()} == {
        "a": ("float32", -1.5),
        "e": ("bool", True),
        "f": ("int64", 3),
        "g": ("int32", [1, -2]),
        "h": ("float32", [np.inf, 2]),
        "i": ("uint8", [7, 7]),
        "j": ("int16", [1, -1]),
        "k": ("float64", []),
    }


@pytest.mark.parametrize("config", ["text", "{a = }", "{a = 300 : ui8}", "{a = [1]}", "{a = 1"])
def test_attributes_that_a_handler_cannot_take_are_refused(config):
    with pytest.raises(xhlo.UnsupportedError, match="cannot be given the attributes"):
        attributes.parse(config)
