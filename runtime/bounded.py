"""Calls of a function with bounded dimensions. Its caller sees only arrays of their true sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.runtime.abi import Array, Arrays
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Leaf, Signature, Tree, as_array, leaves, nested, settled


def with_true_sizes(function: CompiledFunction) -> CompiledFunction:
    """`function` itself, unless it takes or gives sizes beside arrays that are padded."""
    signature = true_signature(function.signature)
    return function if signature is function.signature else BoundedFunction(function, signature)


def true_signature(padded: Signature) -> Signature:
    """Without the sizes that follow the arguments and the results, and with the bounds marked."""
    taken, given = padded.bounded
    if not (taken or given):
        return padded
    parameters, result = padded.without_last(len(taken)).parameters, padded.result
    if given:
        assert isinstance(result, tuple)
        result = result[0] if len(result) == len(given) + 1 else result[: -len(given)]
    return Signature(_marked(parameters, taken), _marked(result, given), padded.donated)


def _marked(tree: Tree, pairs: Sequence[tuple[int, int]]) -> Any:
    def marked(number: int, leaf: Array) -> Array:
        dimensions = tuple(d for k, d in pairs if k == number)
        return replace(leaf, bounded=dimensions) if dimensions else leaf

    return nested(tree, (marked(*each) for each in enumerate(leaves(tree))))


class BoundedFunction(CompiledFunction):
    """Pads the arguments and adds their sizes; cuts the results to the sizes that follow them."""

    def __init__(self, padded: CompiledFunction, signature: Signature) -> None:
        super().__init__(signature)
        self.padded, self.feeds, self.binder = padded, padded.feeds, self._bind

    def __call__(self, *arguments: Any) -> Any:
        return self.signature.nest(self._call(self.signature.pair(arguments)))

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        types = self.signature.flat_parameters
        return self._call([(x, type, "") for x, type in zip(arrays, types, strict=True)])

    def stop_loops(self, is_stopped: bool) -> None:
        self.padded.stop_loops(is_stopped)

    def _call(self, given: Sequence[Leaf]) -> list[Any]:
        arrays, sizes = _padded(given)
        arguments = nested(self.signature.parameters, iter(arrays))
        results, types = list(leaves(self.padded(*arguments, *sizes))), self.signature.flat_results
        true_sizes = (int(np.asarray(size)) for size in results[len(types) :])

        def cut(x: Any, type: Array) -> Any:
            ends = [next(true_sizes) if d in type.bounded else n for d, n in enumerate(type.shape)]
            if tuple(ends) == type.shape:
                return x
            return np.ascontiguousarray(np.asarray(x)[*map(slice, ends)])

        return list(map(cut, results, types))

    def _bind(self, signature: Signature, arguments: Mapping[int, Any]) -> CompiledFunction:
        trees, given = signature.parameters, signature.pair_some(arguments)
        owners = [k for k, tree in enumerate(trees) for leaf in leaves(tree) for _ in leaf.bounded]
        bound: dict[int, Any] = {}
        for k, found in given.items():
            arrays, sizes = _padded(found)
            positions = [len(trees) + n for n, owner in enumerate(owners) if owner == k]
            bound |= {k: nested(trees[k], iter(arrays)), **dict(zip(positions, sizes, strict=True))}
        return BoundedFunction(self.padded.bind(bound), signature.without(given))


def _padded(given: Sequence[Leaf]) -> tuple[list[Any], list[NDArray[np.int32]]]:
    """The arrays at their bounds, and their true sizes. One that is full is not copied."""
    arrays, sizes = list[Any](), list[NDArray[np.int32]]()
    for value, type, name in given:
        true = settled(value, type, name)
        sizes += [np.array(true.shape[d], np.int32) for d in type.bounded]
        if true.shape != type.shape:
            part, value = as_array(value, true, name), np.zeros(type.shape, type.dtype)
            value[*map(slice, true.shape)] = part
        arrays.append(value)
    return arrays, sizes
