"""A compiled function on the simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import ExecutionError
from xhlo.runtime.abi import ALIGNMENT
from xhlo.runtime.cuda.host import HostFunction
from xhlo.runtime.cuda.image import Image
from xhlo.runtime.cuda.simulator.memory import Bytes, Memory, holding, poisoned
from xhlo.runtime.cuda.simulator.module import SimulatedModule
from xhlo.runtime.cuda.simulator.queue import SimulatedQueue
from xhlo.runtime.executable import Executable
from xhlo.runtime.externs import ExternTable
from xhlo.runtime.function import CompiledFunction


class SimulatedFunction(CompiledFunction):
    def __init__(self, executable: Executable, seed: int) -> None:
        super().__init__(executable.signature)
        self._module = SimulatedModule(Image.decode(executable.device_code))
        self._constants = [holding(np.frombuffer(data, np.uint8)) for data in executable.constants]
        self._externs = ExternTable(executable.externs, seed)
        self._host = HostFunction(executable, _addresses(self._constants), self._externs.address)
        self._arena_bytes = executable.arena_bytes

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Sequence[NDArray[Any]]:
        types, originals = self.signature.flat_results, [_bytes_of(array) for array in arrays]
        arguments = list(map(holding, originals))
        results = [poisoned(type.nbytes) for type in types]
        for argument, result in self.signature.donated:
            results[result][:] = originals[argument]
        arena = poisoned(self._arena_bytes, ALIGNMENT)

        memory = Memory([*self._constants, *arguments, *results, arena])
        with SimulatedQueue(self._module, memory).device() as device:
            plan = self._host.plan(device)
            self._host.run(plan, _addresses(arguments), _addresses(results), arena.ctypes.data)

        for number, (argument, original) in enumerate(zip(arguments, originals, strict=True)):
            if not np.array_equal(argument, original):
                raise ExecutionError(f"a kernel wrote to argument {number}, which is read-only")
        return [np.ndarray(t.shape, t.dtype, data) for t, data in zip(types, results, strict=True)]


def _bytes_of(array: NDArray[Any]) -> Bytes:
    return array.reshape(-1).view(np.uint8)


def _addresses(buffers: Sequence[Bytes]) -> list[int]:
    return [buffer.ctypes.data for buffer in buffers]
