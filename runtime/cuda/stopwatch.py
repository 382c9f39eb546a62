# pyright: basic
"""Times the work on a GPU by its own clock. Each call of the extern `abi.LAP` ends a lap.

A lap is a tiny kernel, so it can be part of a graph, where no launch waits for the host.
"""

from contextvars import ContextVar
from functools import cache

import numpy as np
from numpy.typing import NDArray

from xhlo.runtime.abi import Array
from xhlo.runtime.cuda import array, driver
from xhlo.runtime.cuda.driver import Gpu, call, cu
from xhlo.runtime.cuda.native import KernelEntry, Lap

PTX = """
.version 7.0
.target sm_80
.address_size 64

// Adds the time since the last lap to a row, and counts the lap there.
.visible .entry lap(.param .u64 p_latest, .param .u64 p_row)
{
    .reg .b64 %latest, %row, %now, %before, %time;

    mov.u64 %now, %globaltimer;
    ld.param.u64 %latest, [p_latest];
    ld.param.u64 %row, [p_row];
    ld.global.u64 %before, [%latest];
    st.global.u64 [%latest], %now;
    sub.u64 %time, %now, %before;
    red.global.add.u64 [%row], %time;
    red.global.add.u64 [%row+8], 1;
    ret;
}
"""

SERVING: ContextVar["GpuStopwatch"] = ContextVar("stopwatch")
"""The one for the functions that are loaded from now on."""


@cache
def _kernel(gpu: Gpu) -> int:
    return int(driver.load_kernel(PTX, "lap"))


class GpuStopwatch:
    def __init__(self, count: int) -> None:
        """It has `count` rows, and the config of a lap is the number of one."""
        with (gpu := driver.current_gpu()):
            # A further row has the time of the latest lap.
            self._table = array.allocate(gpu, Array("s64", (count + 1, 2)))
        self.take()
        SERVING.set(self)

    def lap(self, row: int) -> Lap:
        table, rows = self._table.address, range(self._table.shape[0])
        state = Lap(KernelEntry(_kernel(self._table.gpu), 1, 1, 0, 16))
        state.arguments[0], state.arguments[1] = table + 16 * rows[-1], table + 16 * rows[row]
        return state

    def take(self) -> NDArray[np.int64]:
        """The nanoseconds and the laps of each row since the last time."""
        with (gpu := self._table.gpu):
            rows = array.download(self._table)
            call(cu.cuMemsetD8Async, self._table.address, 0, rows.nbytes, gpu.stream)
        return rows[:-1]
