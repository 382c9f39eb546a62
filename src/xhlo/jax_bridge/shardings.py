"""Which part of an array each device has, and a function that takes and gives those parts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.frontend.shardings import Axis, Mesh
from xhlo.jax_bridge import jax_internals
from xhlo.runtime.abi import Array
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Signature

_SHARDING = re.compile(r"<\s*(?:@([\w$.]+)|mesh(<[^<>]*>))\s*,\s*\[([^\[\]]*)\]")
_DIMENSION = re.compile(r"\{([^{}]*)\}")
_AXIS = re.compile(r'"([^"]*)"(?::\((\d+)\)(\d+))?')


@dataclass(frozen=True)
class Tiling:
    """An array cut into a grid of equal tiles."""

    counts: tuple[int, ...] = ()
    """Of the tiles along each dimension. With none, every device has the whole array."""
    devices: tuple[int, ...] = ()
    """Those that have each tile, in the row-major order of the tiles."""

    @staticmethod
    def of(attributes: Mapping[str, str], meshes: Mapping[str, str], rank: int) -> "Tiling":
        """From those of a parameter or a result, in Shardy's notation or in HLO's."""
        if "mhlo.sharding" in attributes:
            counts, devices = jax_internals.sharding_tiles(attributes["mhlo.sharding"].strip('"'))
            return Tiling(tuple(counts[:rank]), tuple(devices))
        if not (found := _SHARDING.search(attributes.get("sdy.sharding", ""))):
            return Tiling()
        name, inline, dimensions = found.groups()
        cuts = [list(map(_axis, _AXIS.findall(x))) for x in _DIMENSION.findall(dimensions)]
        if not any(cuts):
            return Tiling()
        mesh = Mesh.parse(inline or meshes[name])
        copies = mesh.groups([axis for axes in cuts for axis in axes])
        counts = tuple(mesh.groups(axes).shape[1] for axes in cuts)
        return Tiling(counts, tuple(copies.T.ravel().tolist()))

    @property
    def is_whole(self) -> bool:
        return max(self.counts, default=1) == 1

    def tile_of(self, whole: Array) -> Array:
        if self.is_whole:
            return whole
        return Array(whole.element, tuple(map(int.__floordiv__, whole.shape, self.counts)))

    def indices(self, whole: Array, device_count: int) -> list[tuple[Any, ...]]:
        """For each device, where its tile lies."""
        if self.is_whole:
            return [(...,)] * device_count
        places = np.unravel_index(np.argsort(self.devices), self._grid)[:-1]
        sizes = self.tile_of(whole).shape
        return [
            tuple(slice(k * size, (k + 1) * size) for k, size in zip(place, sizes, strict=True))
            for place in np.transpose(places).tolist()
        ]

    @property
    def _grid(self) -> tuple[int, ...]:
        return np.reshape(self.devices, (*self.counts, -1)).shape

    def __str__(self) -> str:
        """In HLO's notation."""
        if self.is_whole:
            return "{replicated}"
        grid, devices = (",".join(map(str, numbers)) for numbers in (self._grid, self.devices))
        return f"{{devices=[{grid}]{devices} last_tile_dim_replicate}}"


def _axis(found: tuple[str, str, str]) -> Axis:
    name, before, size = found
    return Axis(name, (int(before), int(size)) if size else None)


class TiledFunction(CompiledFunction):
    """Takes the tiles of each device in turn, joins them for `whole`, and cuts its results up."""

    def __init__(
        self,
        whole: CompiledFunction,
        count: int,
        inputs: Sequence[Tiling],
        outputs: Sequence[Tiling],
    ) -> None:
        self._whole, self._count, own = whole, count, whole.signature
        taken = tuple(map(Tiling.tile_of, inputs, own.flat_parameters))
        given = tuple(map(Tiling.tile_of, outputs, own.flat_results))
        donated = [
            (device * len(taken) + argument, device * len(given) + result)
            for device in range(count)
            for argument, result in own.donated
            if taken[argument] == given[result]
        ]
        super().__init__(Signature(taken * count, given * count, tuple(donated)))
        counts = [count] * max(len(inputs), len(outputs))
        self._inputs = list(map(Tiling.indices, inputs, own.flat_parameters, counts))
        self._outputs = list(map(Tiling.indices, outputs, own.flat_results, counts))

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Sequence[NDArray[Any]]:
        types, width = self._whole.signature.flat_parameters, len(self._inputs)
        joined = (_join(types[k], self._inputs[k], arrays[k::width]) for k in range(width))
        results = self._whole.run(tuple(joined))
        return [
            result[indices[device]]
            for device in range(self._count)
            for result, indices in zip(results, self._outputs, strict=True)
        ]


def _join(type: Array, indices: Sequence[Any], tiles: Sequence[NDArray[Any]]) -> NDArray[Any]:
    if tiles[0].shape == type.shape:
        return tiles[0]
    whole = np.empty(type.shape, type.dtype)
    for index, tile in zip(indices, tiles, strict=True):
        whole[index] = tile
    return whole


class MappedFunction(CompiledFunction):
    """Runs a module that has a `shard_map`. Each rank takes and gives the same whole arrays."""

    def __init__(self, ranks: Any) -> None:
        super().__init__(ranks.replicas[0].signature)
        self._ranks = ranks

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Sequence[NDArray[Any]]:
        results = self._ranks.run(arrays * len(self._ranks.replicas))
        return results[: len(self.signature.flat_results)]
