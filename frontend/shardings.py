"""The edges of a `shard_map`, in Shardy's notation.

Outside one, every device holds whole arrays. It takes its own piece on the way in, and gathers all
pieces on the way out. An array that is `unreduced` along some axes is, inside, a term of a sum.
"""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import describe, tensor
from xhlo.dialects.types.elements import PRED, S64
from xhlo.dialects.types.limits import MAX_EXPANSION, MAX_RANK, check_limit
from xhlo.errors import UnsupportedError
from xhlo.frontend.collectives import device_numbers, sum_over_devices

_AXIS = re.compile(r'"([^"]*)"\s*=\s*(\d{1,9})')
_DEVICE_IDS = re.compile(r"device_ids\s*=\s*\[([^\]]*)\]")
_SHARDING = re.compile(r"<\s*(?:@([\w$.]+)|mesh(<[^<>]*>))\s*,\s*\[([^\[\]]*)\]([^<>]*)")
_UNREDUCED = re.compile(r"unreduced\s*=\s*(\w*)\s*\{([^{}]*)\}")
_DIMENSION = re.compile(r"\{([^{}]*)\}")
_NAME = re.compile(r'"([^"]*)"')
_PART = re.compile(r'"([^"]*)"(?::\((\d{1,9})\)(\d{1,9}))?')


def mesh_size(text: str) -> int:
    return math.prod(int(size) for _, size in _AXIS.findall(text)[:MAX_RANK])


class Axis(NamedTuple):
    """An axis of a mesh, or one factor of it."""

    name: str
    part: tuple[int, int] | None = None
    """The product of the factors before it, and its size."""


class Mesh(NamedTuple):
    axes: list[str]
    devices: NDArray[np.int64]

    @staticmethod
    def parse(text: str) -> "Mesh":
        """`<["a"=2, "b"=2]>`, perhaps with `device_ids`."""
        sizes = [(name, int(size)) for name, size in _AXIS.findall(text)]
        listed = _DEVICE_IDS.search(text) if sizes else None
        return Mesh.of(sizes, device_numbers(listed[1]) if listed else None)

    @staticmethod
    def of(axes: Sequence[tuple[str, int]], ids: Sequence[int] | None) -> "Mesh":
        """From the name and the size of each axis. By default its devices are in order."""
        sizes = dict(axes)
        check_limit("the number of a mesh's axes", len(sizes), MAX_RANK)
        require(min(sizes.values(), default=1) > 0, "the axes of a mesh must have positive sizes")
        check_limit("the number of devices", count := math.prod(sizes.values()), MAX_EXPANSION)
        ids = range(count) if ids is None else ids
        require(sorted(ids) == [*range(count)], "a mesh must hold each device once")
        return Mesh(list(sizes), np.array(ids, np.int64).reshape(list(sizes.values())))

    def groups(self, axes: Sequence[Axis]) -> NDArray[np.int64]:
        """A row for each set of devices that differ only along `axes`."""
        # The devices are reshaped so that each of the axes is one dimension.
        spans = [self._span(axis) for axis in axes]
        cuts = sorted({1, self.devices.size, *chain.from_iterable(spans)})
        steps = list(pairwise(cuts))
        along = [steps.index(span) if span in steps else -1 for span in spans if span[0] != span[1]]
        are_apart = len({*along} - {-1}) == len(along) and not any(b % a for a, b in steps)
        require(are_apart, f"the axes {[axis.name for axis in axes]} overlap")
        split = self.devices.reshape([b // a for a, b in steps])
        moved = np.moveaxis(split, along, range(-len(along), 0))
        return moved.reshape(-1, math.prod(split.shape[d] for d in along))

    def _span(self, axis: Axis) -> tuple[int, int]:
        """The number of ways to index the mesh up to the start of an axis, and up to its end."""
        require(axis.name in self.axes, f"{axis.name!r} is not an axis of the mesh")
        *outer, whole = self.devices.shape[: self.axes.index(axis.name) + 1]
        before, size = axis.part or (1, whole)
        divides = min(before, size) > 0 and whole % (before * size) == 0
        require(divides, f"({before}){size} is not a part of the axis {axis.name!r}")
        start = math.prod(outer) * before
        return start, start * size


class Sharding(NamedTuple):
    groups: list[NDArray[np.int64]]
    """For each dimension, the groups of devices among which it is cut up."""
    summands: NDArray[np.int64]
    """The groups of devices whose pieces add up to the true one."""

    def piece(self, whole: Tensor) -> Tensor:
        piece = self._cut(whole)
        if self.summands.shape[1] == 1:
            return piece
        # Any terms with the right sum will do: the first device of a group has it all.
        is_first = np.isin(np.arange(self.summands.size), self.summands[:, 0])
        table = whole.builder.constant(is_first, PRED)
        return piece.where(table.dynamic_slice(whole.builder.emit(hlo.PartitionIdOp), [1])[0], 0)

    def whole(self, piece: Tensor) -> Tensor:
        counts = self._counts(piece)
        if self.summands.shape[1] > 1:
            piece = sum_over_devices(piece, replica_groups=self.summands.tolist(), mode="device")
        for d, count in enumerate(counts):
            if count > 1:
                shape = [size * count if k == d else size for k, size in enumerate(piece.shape)]
                (piece,) = piece.builder.emit(
                    hlo.AllGatherOp,
                    piece,
                    types=[tensor(shape, piece.element)],
                    dimension=d,
                    replica_groups=self.groups[d].tolist(),
                    mode="device",
                )
        return piece

    def _cut(self, whole: Tensor) -> Tensor:
        builder, counts = whole.builder, self._counts(whole)
        if max(counts, default=1) == 1:
            return whole
        (device,) = builder.emit(hlo.PartitionIdOp)
        starts: list[Tensor] = []
        sizes: list[int] = []
        for groups, count, length in zip(self.groups, counts, whole.shape, strict=True):
            require(length % count == 0, f"a size of {length} cannot be cut into {count} pieces")
            sizes.append(length // count)
            table = builder.constant(np.argsort(groups.ravel()) % count * sizes[-1], S64)
            starts.append((table.dynamic_slice([device], [1]) if count > 1 else table)[0])
        return whole.dynamic_slice(starts, sizes)

    def _counts(self, x: Tensor) -> list[int]:
        if x.value.type.name == "tensor":
            fits = len(self.groups) == len(x.shape)
        else:
            fits = not self.groups and self.summands.shape[1] == 1
        require(fits, f"a sharding does not fit {describe(x.value)}")
        return [groups.shape[1] for groups in self.groups]


def read_shardings(text: str, manual: str, meshes: Mapping[str, str], count: int) -> list[Sharding]:
    """So many of `<@mesh, [{"a"}, {}]>`. Only the axes that are named in `manual` cut anything."""
    manual_axes = _NAME.findall(manual)

    def groups(mesh: Mesh, axes: str) -> NDArray[np.int64]:
        return mesh.groups([Axis(axis) for axis in _NAME.findall(axes) if axis in manual_axes])

    shardings: list[Sharding] = []
    for name, inline, dimensions, rest in _SHARDING.findall(text):
        require(inline or name in meshes, f"there is no mesh @{name}")
        mesh = Mesh.parse(inline or meshes[name])
        reduction, unreduced = found.groups() if (found := _UNREDUCED.search(rest)) else ("", "")
        if reduction not in ("", "sum"):
            raise UnsupportedError(f"only a sum can be left unreduced, not {reduction}")
        cuts = [groups(mesh, axes) for axes in _DIMENSION.findall(dimensions)]
        shardings.append(Sharding(cuts, groups(mesh, unreduced)))
    require(len(shardings) == count, f"expected {count} shardings, found {len(shardings)}")
    return shardings


def device_grid(sharding: str, meshes: Mapping[str, str]) -> NDArray[np.int64]:
    """The devices of `<@mesh, [{"a"}, {}]>`, by tile, by term of an unreduced sum, and by copy."""
    mesh, dimensions, rest = _parts_of(sharding, meshes)
    unreduced = found[2] if (found := _UNREDUCED.search(rest)) else ""
    cuts = [
        [Axis(name, (int(before), int(size)) if size else None) for name, before, size in axes]
        for axes in map(_PART.findall, [*_DIMENSION.findall(dimensions), unreduced])
    ]
    groups = (devices := Mesh.parse(mesh)).groups([axis for axes in cuts for axis in axes])
    return groups.T.reshape(*(devices.groups(axes).shape[1] for axes in cuts), -1)


def grid_text(grid: NDArray[np.int64]) -> str:
    """A `device_grid` in the notation of HLO text, such as `{devices=[2,1]<=[2]}`."""
    *tiles, terms, copies = grid.shape
    if grid.size in (copies, terms):
        return "{replicated}" if terms == 1 else "{unreduced}"
    kinds = {kind: n for kind, n in (("unreduced", terms), ("replicated", copies)) if n > 1}
    devices, sizes = grid.ravel().tolist(), ",".join(map(str, [*tiles, *kinds.values()]))
    order = f"<=[{len(devices)}]" if devices == sorted(devices) else ",".join(map(str, devices))
    last = " last_tile_dim_replicate" * (copies > 1)
    last = f" last_tile_dims={{{', '.join(kinds)}}}" if terms > 1 else last
    return f"{{devices=[{sizes}]{order}{last}}}"


def tile_assignment(sharding: str, meshes: Mapping[str, str]) -> str:
    """From Shardy's notation to that of HLO text. A mesh with no axes may name one device."""
    mesh, _, _ = _parts_of(sharding, meshes)
    if not _AXIS.search(mesh) and (listed := _DEVICE_IDS.search(mesh)):
        return f"{{maximal device={listed[1].strip()}}}"
    return grid_text(device_grid(sharding, meshes))


def _parts_of(sharding: str, meshes: Mapping[str, str]) -> tuple[str, str, str]:
    """The texts of its mesh, of its dimensions, and of what follows them."""
    found = _SHARDING.search(sharding)
    require(found and (found[2] or found[1] in meshes), f"the sharding {sharding} has no mesh")
    assert found is not None
    return found[2] or meshes[found[1]], found[3], found[4]
