"""The externs of a program on a real GPU. All but `abi.QUEUED` run on the host, on copies."""

from itertools import accumulate

from xhlo.runtime.abi import ALIGNMENT, Extern
from xhlo.runtime.cuda import cublas, stopwatch
from xhlo.runtime.cuda.abi import GEMM, LAP
from xhlo.runtime.cuda.native import HostCall, Staging, call_on_host, gemm, lap
from xhlo.runtime.cuda.queue import NATIVE
from xhlo.runtime.externs import Binding, ExternTable
from xhlo.runtime.language.layouts import items


class DeviceExternTable(ExternTable):
    def _bind(self, call: Extern) -> Binding:
        if call.target == GEMM:
            return Binding.of(NATIVE.address(gemm), cublas.GemmState(call))
        if call.target == LAP and (watch := stopwatch.SERVING.get(None)):
            return Binding.of(NATIVE.address(lap), watch.lap(int(call.config)), watch)
        sizes = [array.nbytes for array in call.operands + call.results]
        *offsets, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
        for result, operand in call.aliases:
            offsets[len(call.operands) + result] = offsets[operand]
        stagings = items(Staging, list(map(Staging, offsets, sizes)))
        counts = len(call.operands), len(sizes), max(total, ALIGNMENT)
        host = super()._bind(call)
        state = HostCall(host.function, host.state, *counts, stagings)
        return Binding.of(NATIVE.address(call_on_host), state, host)
