"""Which part of an array each device has, and a function that takes and gives those parts."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.arrays import Dims
from xhlo.driver import compiler
from xhlo.frontend.shardings import device_grid, grid_text
from xhlo.jax_bridge import jax_internals
from xhlo.runtime.abi import Array
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Signature


class Tiling:
    """An array cut into a grid of equal tiles. If it is unreduced, each tile is a sum of terms."""

    def __init__(self, devices: NDArray[np.int64]) -> None:
        """The `devices` have an axis for each of the array's, then the terms, then the copies."""
        self._devices, self._counts = devices, devices.shape[:-2]
        places = np.unravel_index(np.argsort(devices, None), devices.shape)
        self._places: list[Dims] = list(map(tuple, np.transpose(places).tolist()))

    @staticmethod
    def of(
        attributes: Mapping[str, str], meshes: Mapping[str, str], rank: int, device_count: int
    ) -> "Tiling":
        """From those of a parameter or a result, in Shardy's notation or in HLO's."""
        grid = np.zeros(1, np.int64)
        if text := attributes.get("mhlo.sharding"):
            counts, devices = jax_internals.sharding_tiles(text.strip('"'))
            grid = np.reshape(devices, (*counts[:rank], 1, -1)) if counts else grid
        elif text := attributes.get("sdy.sharding"):
            grid = device_grid(text, meshes)
        is_spread = grid.size == device_count and grid.ndim == rank + 2
        return Tiling(grid if is_spread else np.arange(device_count).reshape(*[1] * rank, 1, -1))

    def tile_of(self, whole: Array) -> Array:
        return Array(whole.element, tuple(map(int.__floordiv__, whole.shape, self._counts)))

    def cut(self, whole: NDArray[Any]) -> list[NDArray[Any]]:
        """The part of each device. As under XLA, the first term of a sum has all of it."""
        shape, counts = whole.shape, self._counts
        tiles = [(whole[_index(shape, counts, place)], place[-2]) for place in self._places]
        return [np.zeros_like(tile) if term else tile for tile, term in tiles]

    def join(self, type: Array, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """The array of which each device has the given part."""

        def tile_at(place: tuple[int, ...]) -> NDArray[Any]:
            terms = (parts[int(device)] for device in self._devices[place][:, 0])
            return reduce(lambda x, y: _addition(self.tile_of(type))(x, y), terms)

        if parts[0].shape == type.shape:
            return tile_at((0,) * len(self._counts))
        whole = np.empty(type.shape, type.dtype)
        for place in np.ndindex(*self._counts):
            whole[_index(type.shape, self._counts, place)] = tile_at(place)
        return whole

    def __str__(self) -> str:
        return grid_text(self._devices)


@lru_cache(maxsize=4096)
def _index(shape: Dims, counts: Dims, place: Dims) -> tuple[Any, ...]:
    """Where a tile lies in the whole array. Every call asks this for every tile."""
    sizes = map(int.__floordiv__, shape, counts)
    return *(slice(k * n, (k + 1) * n) for k, n in zip(place, sizes, strict=False)), ...


@lru_cache(maxsize=64)
def _addition(type: Array) -> CompiledFunction:
    return compiler.compile(f"x = {type} parameter(0)\ny = {type} parameter(1)\nz = add(x, y)")


class TiledFunction(CompiledFunction):
    """Takes the tiles of each device in turn, joins them for `whole`, and cuts its results up."""

    def __init__(
        self,
        whole: CompiledFunction,
        count: int,
        inputs: Sequence[Tiling],
        outputs: Sequence[Tiling],
    ) -> None:
        self._whole, own = whole, whole.signature
        taken = tuple(map(Tiling.tile_of, inputs, own.flat_parameters))
        given = tuple(map(Tiling.tile_of, outputs, own.flat_results))
        donated = [
            (device * len(taken) + argument, device * len(given) + result)
            for device in range(count)
            for argument, result in own.donated
            if taken[argument] == given[result]
        ]
        super().__init__(Signature(taken * count, given * count, tuple(donated)))
        self._inputs, self._outputs = inputs, outputs

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Sequence[NDArray[Any]]:
        types, width = self._whole.signature.flat_parameters, len(self._inputs)
        joined = (self._inputs[k].join(types[k], arrays[k::width]) for k in range(width))
        parts = map(Tiling.cut, self._outputs, self._whole.run(tuple(joined)))
        return [part for of_device in zip(*parts, strict=True) for part in of_device]


class MappedFunction(CompiledFunction):
    """Runs a module that has a `shard_map`. Each rank takes and gives the same whole arrays."""

    def __init__(self, ranks: Any) -> None:
        super().__init__(ranks.replicas[0].signature)
        self._ranks = ranks

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Sequence[NDArray[Any]]:
        results = self._ranks.run(arrays * len(self._ranks.replicas))
        return results[: len(self.signature.flat_results)]
