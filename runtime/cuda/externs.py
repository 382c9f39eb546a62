"""The externs of a program on a real GPU. All but cuBLAS's run on the host, on copies."""

import ctypes
from itertools import accumulate

from xhlo.runtime.abi import ALIGNMENT, Extern
from xhlo.runtime.cuda import cublas, queue
from xhlo.runtime.cuda.abi import GEMM
from xhlo.runtime.externs import ExternTable


class DeviceExternTable(ExternTable):
    def _entry(self, call: Extern) -> tuple[int, int]:
        if call.target == GEMM:
            self._kept.append(product := cublas.Product(call))
            return queue.address("gemm"), ctypes.addressof(product)
        sizes = [array.nbytes for array in call.operands + call.results]
        *offsets, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
        for result, operand in call.aliases:
            offsets[len(call.operands) + result] = offsets[operand]
        spans = self._pointers([n for span in zip(offsets, sizes, strict=True) for n in span])
        counts = len(call.operands), len(sizes), max(total, ALIGNMENT)
        return queue.address("staged"), self._pointers([*super()._entry(call), *counts, spans])
