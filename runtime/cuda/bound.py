"""A function whose bound arrays stay on the GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.runtime.abi import Array
from xhlo.runtime.cuda.array import DeviceArray, borrow, upload
from xhlo.runtime.cuda.driver import current_gpu
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import as_array, leaves, nested


def on_gpu(value: Any, type: Array, name: str) -> DeviceArray:
    """An argument on the GPU, with all its elements there."""
    with (gpu := current_gpu()):
        array = borrow(gpu, value, type, name) or upload(gpu, type, as_array(value, type, name))
    return array.block_until_ready()


class BoundCudaFunction(CompiledFunction):
    """The results stay on the GPU only if one of the caller's own arguments is there."""

    def __init__(self, function: CompiledFunction, last: Sequence[DeviceArray]) -> None:
        super().__init__(function.signature.without_last(len(last)))
        self._function, self._last = function, last

    def __call__(self, *arguments: Any) -> Any:
        given = self.signature.pair(arguments)
        with (gpu := self._last[0].gpu):
            stays = any(borrow(gpu, *leaf) for leaf in given)
        results = self._function(*arguments, *self._last)
        return results if stays else self.signature.nest(list(map(np.asarray, leaves(results))))

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Sequence[NDArray[Any]]:
        return list(leaves(self(*nested(self.signature.parameters, iter(arrays)))))
