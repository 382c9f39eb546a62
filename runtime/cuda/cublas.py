# pyright: basic
"""The extern `abi.GEMM`, on cuBLAS."""

import ctypes
import os
import weakref
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xhlo.errors import ExecutionError, UnsupportedError
from xhlo.runtime.abi import Extern
from xhlo.runtime.cuda.abi import Gemm, Strides
from xhlo.runtime.cuda.driver import Allocation, Gpu
from xhlo.runtime.cuda.native import GemmCall, GemmOperand

WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends from Hopper on. Without one of ours, a graph would allocate as it runs."""

_TYPES = {"f32": 0, "f64": 1, "f16": 2, "c64": 4, "c128": 5, "bf16": 14}
_COMPUTE_32F, _COMPUTE_64F = 68, 70
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
"""As the math mode, it also leaves TF32 off."""


@cache
def _library() -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError):
        return None


def is_available() -> bool:
    return os.environ.get("XHLO_CUBLAS") != "0" and _library() is not None


def _function(name: str) -> Any:
    if _library() is None:
        raise UnsupportedError("the program was compiled for cuBLAS; install nvidia-cublas")
    return _library()[name]


def failure(action: str, code: int) -> ExecutionError:
    describe = _function("cublasGetStatusString")
    describe.restype = ctypes.c_char_p
    return ExecutionError(
        f"{action} failed in cuBLAS: {describe(code).decode()}. "
        "With XHLO_CUBLAS=0, products run on generated kernels"
    )


def _call(name: str, *arguments: Any) -> None:
    if code := _function(name)(*arguments):
        raise failure(name, code)


class Handle:
    """For one call at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self._workspace = Allocation(gpu, WORKSPACE_BYTES)
        self.pointer = ctypes.c_void_p()
        _call("cublasCreate_v2", ctypes.byref(self.pointer))
        destroy = _function("cublasDestroy_v2")
        weakref.finalize(self, gpu.discard, destroy, self.pointer).atexit = False
        _call("cublasSetMathMode", self.pointer, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def use(self, stream: int) -> None:
        _call("cublasSetStream_v2", self.pointer, ctypes.c_void_p(stream))
        # A change of stream makes cuBLAS forget the workspace.
        workspace = ctypes.c_void_p(self._workspace.address)
        _call("cublasSetWorkspace_v2", self.pointer, workspace, ctypes.c_size_t(WORKSPACE_BYTES))


class _Operand(NamedTuple):
    buffer: int
    element: str
    rows: int
    columns: int
    strides: Strides

    def transposed(self) -> "_Operand":
        batch, row, column = self.strides
        strides = Strides(batch, column, row)
        return self._replace(rows=self.columns, columns=self.rows, strides=strides)

    @property
    def is_column_major(self) -> bool:
        """The stride along a single row or column may be anything."""
        _, row, column = self.strides
        return (self.rows == 1 or row == 1) and (self.columns == 1 or column >= self.rows)

    def matrix(self) -> GemmOperand:
        stored = self if self.is_column_major else self.transposed()
        leading = stored.strides.column_stride if stored.columns > 1 else stored.rows
        type, batch_stride = _TYPES[self.element], self.strides.batch_stride
        return GemmOperand(self.buffer, batch_stride, stored is not self, type, leading)


class GemmState(GemmCall):
    """The state of the extern."""

    def __init__(self, call: Extern) -> None:
        gemm, element = Gemm.parse(call.config), call.operands[0].element
        a = _Operand(0, element, gemm.m, gemm.k, gemm.lhs)
        b = _Operand(1, element, gemm.k, gemm.n, gemm.rhs)
        c = _Operand(2, call.results[0].element, gemm.m, gemm.n, gemm.result)
        if not c.is_column_major:
            a, b, c = b.transposed(), a.transposed(), c.transposed()
        is_double = element in ("f64", "c128")
        # A complex number starts with its real part, so these serve for real products too.
        self._factors = np.array([1, 0], np.complex128 if is_double else np.complex64)
        super().__init__(
            ctypes.cast(_function("cublasGemmStridedBatchedEx"), ctypes.c_void_p),
            self._factors.ctypes.data,
            self._factors[1:].ctypes.data,
            *(gemm.batch, c.rows, c.columns, gemm.k),
            _COMPUTE_64F if is_double else _COMPUTE_32F,
            _DEFAULT_ALGORITHM,
            *(a.matrix(), b.matrix(), c.matrix()),
        )
