"""A compiled function on a real GPU."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.runtime.abi import Array
from xhlo.runtime.cuda import array
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT, GEMM
from xhlo.runtime.cuda.array import DeviceArray
from xhlo.runtime.cuda.driver import Allocation, current_gpu
from xhlo.runtime.cuda.externs import DeviceExternTable
from xhlo.runtime.cuda.host import HostFunction, overlapping
from xhlo.runtime.cuda.image import Image
from xhlo.runtime.cuda.queue import GpuModule
from xhlo.runtime.cuda.session import Session
from xhlo.runtime.executable import Executable
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Leaf, as_array


class CudaFunction(CompiledFunction):
    """If any argument is on the GPU, the results stay there, and the call does not wait."""

    def __init__(self, executable: Executable, seed: int) -> None:
        super().__init__(executable.signature)
        self._gpu = gpu = current_gpu()
        with gpu:
            module = GpuModule(gpu, Image.decode(executable.device_code))
            self._externs = DeviceExternTable(executable.externs, seed)
            self._constants = [
                array.upload(gpu, Array("u8", (len(data),)), np.frombuffer(data, np.uint8))
                for data in executable.constants
            ]
        host = HostFunction(executable, _addresses(self._constants), self._externs.address)
        uses_cublas = any(call.target == GEMM for call in executable.externs)
        self._open = partial(Session, gpu, host, module, executable.arena_bytes, uses_cublas)
        self._donors = self.signature.donors
        self.sessions: list[Session] = []
        """Idle ones. A call's work may still be queued, but the next call's comes after it."""

    def __call__(self, *arguments: Any) -> Any:
        return self.signature.nest(self._call(self.signature.pair(arguments)))

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Sequence[NDArray[Any]]:
        types = self.signature.flat_parameters
        return self._call([(x, type, "") for x, type in zip(arrays, types, strict=True)])

    def _call(self, leaves: list[Leaf]) -> Sequence[Any]:
        with (gpu := self._gpu):
            gpu.release()
            borrowed = [array.borrow(gpu, *leaf) for leaf in leaves]
            foreign = [x.owner for x in borrowed if x and not isinstance(x.owner, Allocation)]
            try:
                arguments = list(map(self._argument, borrowed, leaves))
                results = self._results(arguments, borrowed, leaves)
                self._queue(arguments, results)
            finally:
                if foreign:
                    gpu.hold(foreign)
            return results if any(borrowed) else self._download(results)

    def _argument(self, borrowed: DeviceArray | None, leaf: Leaf) -> DeviceArray:
        if borrowed is None:
            return array.upload(self._gpu, leaf[1], as_array(*leaf))
        return array.duplicate(borrowed) if borrowed.address % BUFFER_ALIGNMENT else borrowed

    def _results(
        self, arguments: list[DeviceArray], borrowed: list[DeviceArray | None], leaves: list[Leaf]
    ) -> list[DeviceArray]:
        # A misaligned argument has been copied, but it is the original that a donor must spare.
        given = [x or copy for x, copy in zip(borrowed, arguments, strict=True) if self._donors]
        shared = overlapping([(x.address, x.type.nbytes) for x in given])

        def result(number: int, type: Array) -> DeviceArray:
            if (k := self._donors.get(number)) is None:
                return array.allocate(self._gpu, type)
            donor = DeviceArray(self._gpu, type, arguments[k].address, arguments[k].owner)
            is_copy = arguments[k] is not borrowed[k]
            is_free = is_copy or (k not in shared and array.is_writable(leaves[k][0]))
            return donor if is_free else array.duplicate(donor)

        return [result(*each) for each in enumerate(self.signature.flat_results)]

    def _queue(self, arguments: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> None:
        try:
            session = self.sessions.pop()
        except IndexError:
            session = self._open()
        try:
            session.run(_addresses(arguments), _addresses(results))
        finally:
            self.sessions.append(session)

    def _download(self, results: Sequence[DeviceArray]) -> list[NDArray[Any]]:
        if not any(result.type.nbytes for result in results):
            self._gpu.synchronize()
        return list(map(array.download, results))


def _addresses(arrays: Sequence[DeviceArray]) -> list[int]:
    return [each.address for each in arrays]
