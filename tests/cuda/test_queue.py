"""The native queue of a real GPU, on a mock driver whose device memory is the host's."""

import ctypes
from ctypes import c_int32, c_int64, c_uint32, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest

import xhlo
from xhlo.runtime.abi import Array, Context, Extern, Status
from xhlo.runtime.cuda.abi import GEMM, Gemm, Kernel, Strides

pytest.importorskip("cuda.bindings")

from xhlo.runtime.cuda import cublas, driver, native, queue
from xhlo.runtime.cuda.externs import DeviceExternTable

STREAM, HANDLE, FUNCTION = 0x5000_0000_0001, 0x6000_0000_0002, 0x7000_0000_0003
KERNELS = [Kernel("a", 1, 1, ()), Kernel("b", 2, 5, (8, 8, -1), 96)]
MATRIX = c_void_p, c_int32, c_int32, c_int64
PARAMETERS = {
    "cuLaunchKernel": [c_void_p, *[c_uint32] * 7, c_void_p, c_void_p, ctypes.POINTER(c_int64)],
    "cuMemcpyDtoDAsync": [c_void_p, c_void_p, c_int64, c_void_p],
    "cuMemcpyDtoH": [c_void_p, c_void_p, c_int64],
    "cuMemcpyHtoD": [c_void_p, c_void_p, c_int64],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, *[c_int32] * 5, c_void_p, *MATRIX, *MATRIX, c_void_p, *MATRIX),
        *[c_int32] * 3,
    ],
}


class Mock:
    def __init__(self):
        self.calls, self.codes = [], {}
        self.functions = {name: self._function(name) for name in PARAMETERS}

    def _function(self, name):
        def record(*arguments):
            if name == "cuLaunchKernel":
                *arguments, extra = arguments
                keys = extra[:5] if extra else None
                arguments.append(keys and [*keys[:3], c_int64.from_address(keys[3]).value, keys[4]])
            elif name.startswith("cuMemcpy"):
                ctypes.memmove(*arguments[:3])
            self.calls.append((name, *arguments))
            return self.codes.get(name, 0)

        return ctypes.CFUNCTYPE(c_int32, *PARAMETERS[name])(record)

    def ask(self, request, *arguments):
        function = ctypes.CFUNCTYPE(c_int32, c_void_p, *[c_int64] * len(arguments))
        return function(getattr(self.queue, request))(ctypes.byref(self.queue), *arguments)

    def run(self, call, buffers):
        self.table = DeviceExternTable([call], seed=0)
        function, state = (c_void_p * 2).from_address(self.table.address)
        context = Context(device=ctypes.addressof(self.queue))
        extern = ctypes.PYFUNCTYPE(c_int32, *[c_void_p] * 3)(function)
        return extern(state, (c_void_p * len(buffers))(*buffers), ctypes.byref(context))


@pytest.fixture
def mock(monkeypatch):
    mock = Mock()
    monkeypatch.setattr(queue.NATIVE, "_library", None)
    monkeypatch.setattr(
        driver, "address_of", lambda n: ctypes.cast(mock.functions[n], c_void_p).value
    )
    monkeypatch.setattr(driver, "load_ptx", lambda _: None)
    monkeypatch.setattr(driver.cu, "cuModuleGetFunction", lambda *_: (0, FUNCTION))
    monkeypatch.setattr(driver.cu, "cuFuncSetAttribute", lambda *_: (0,))
    monkeypatch.setattr(cublas, "_function", mock.functions.get)
    gpu, image = (
        SimpleNamespace(discard=lambda *_: None),
        SimpleNamespace(kernels=KERNELS, code=[b""] * len(KERNELS)),
    )
    mock.queue = queue.Queue(queue.GpuModule(gpu, image))
    mock.queue.stream, mock.queue.cublas = STREAM, HANDLE
    return mock


def test_a_launch_passes_its_shape_and_its_arguments(mock):
    assert mock.ask("launch", 1, 4096) == mock.ask("launch", 0, 4096) == Status.OK
    assert mock.calls == [
        ("cuLaunchKernel", FUNCTION, 2, 1, 1, 5, 1, 1, 96, STREAM, None, [1, 4096, 2, 24, 0]),
        ("cuLaunchKernel", FUNCTION, 1, 1, 1, 1, 1, 1, 0, STREAM, None, None),
    ]
    assert (mock.queue.operations, mock.queue.waits) == (2, 0)


def test_a_failed_launch_names_its_kernel(mock):
    mock.codes["cuLaunchKernel"] = 701
    assert mock.ask("launch", 1, 4096) == Status.FAILED
    assert "launching b on 2 blocks of 5 threads" in str(mock.queue.failure())
    assert "LAUNCH_OUT_OF_RESOURCES" in str(mock.queue.failure())


def test_only_a_read_waits_and_a_copy_of_nothing_is_not_queued(mock):
    a, b = (memory := np.zeros(16, np.uint8)).ctypes.data, memory.ctypes.data + 8
    for request in ("copy", a, a, 8), ("copy", a, b, 0), ("copy", a, b, 8), ("read", b, a, 4):
        assert mock.ask(*request) == Status.OK
    assert mock.calls == [("cuMemcpyDtoDAsync", a, b, 8, STREAM), ("cuMemcpyDtoH", b, a, 4)]
    assert (mock.queue.operations, mock.queue.waits) == (1, 1)


@pytest.mark.parametrize("code", [0, 13])
def test_a_row_major_product_is_its_transpose_to_cublas(mock, code):
    mock.codes["cublasGemmStridedBatchedEx"] = code
    far = 1 << 33
    gemm = Gemm(2, 3, 5, 7, Strides(far, 1, 4), Strides(far + 1, 6, 1), Strides(far + 2, 9, 1))
    call = Extern(GEMM, gemm.config, (Array("bf16", ()),) * 2, (Array("f32", ()),))
    assert mock.run(call, [1000, 2000, 3000]) == (Status.FAILED if code else Status.OK)
    ((_, *passed),) = mock.calls
    zero, one = (ctypes.c_float.from_address(passed.pop(k)).value for k in (15, 6))
    assert (zero, one, mock.queue.operations) == (0, 1, 1)
    assert (mock.queue.code, mock.queue.culprit) == (code, -2)
    assert passed == [
        *(HANDLE, 0, 1, 5, 3, 7),
        *(2000, 14, 6, far + 1, 1000, 14, 4, far, 3000, 0, 9, far + 2),
        *(2, 68, -1),
    ]


@pytest.mark.parametrize(
    ("failing", "copies"),
    [(None, ["DtoH", "DtoH", "HtoD"]), ("DtoH", ["DtoH"]), ("HtoD", ["DtoH", "DtoH", "HtoD"])],
)
def test_a_custom_call_runs_on_copies(mock, failing, copies):
    xhlo.register_custom_call("test_queue.add", lambda x, y, **_: x + y)
    mock.codes[f"cuMemcpy{failing}"] = 1
    x, y, z = np.arange(100, dtype=np.int32), np.int32([7]), np.zeros(100, np.int32)
    long, short = Array("s32", (100,)), Array("s32", (1,))
    status = mock.run(
        Extern("test_queue.add", "", (long, short), (long,)),
        [each.ctypes.data for each in (x, y, z)],
    )
    assert [call[0] for call in mock.calls] == [f"cuMemcpy{copy}" for copy in copies]
    assert (status, mock.queue.waits) == (Status.FAILED if failing else Status.OK, 1)
    if failing:
        assert "a copy failed with CUDA_ERROR_INVALID_VALUE" in str(mock.queue.failure())
    else:
        assert (z == x + 7).all()


def test_nothing_is_copied_back_after_an_exception(mock):
    xhlo.register_custom_call("test_queue.fail", lambda **_: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        mock.run(Extern("test_queue.fail", "", (), (Array("s32", ()),)), [0])
    assert mock.calls == []


def test_a_recording_drops_the_work_after_a_failure(mock):
    mock.queue.is_recording, mock.codes["cuLaunchKernel"] = True, 901
    for request in ("launch", 0, 0), ("launch", 1, 4096), ("copy", 8, 16, 8):
        assert mock.ask(*request) == Status.OK
    assert mock.queue.is_spoiled and len(mock.calls) == 1


def test_a_recording_that_grows_too_long_is_spoiled(mock):
    mock.queue.is_recording, mock.queue.operations = True, native.MOST_RECORDED - 1
    for is_spoiled in False, True:
        assert mock.ask("launch", 0, 0) == Status.OK
        assert (mock.queue.is_spoiled, len(mock.calls)) == (is_spoiled, 1)
