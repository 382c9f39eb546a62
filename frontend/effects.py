"""Side effects that their sharding gives to one device.

Outside a `shard_map` every rank runs the whole program. Such an op alone runs on one partition,
which then sends its results to the others.
"""

import re
from collections.abc import Mapping

from xdsl.ir import Block, Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.types.arrays import is_array
from xhlo.errors import UnsupportedError
from xhlo.frontend.collectives import device_numbers

_MAXIMAL = re.compile(r"\bmaximal\s+device\s*=\s*(\d+)|\bmaximal_mesh\[device_id=(\d+)")
_LONE_DEVICE = re.compile(r"<\s*\[\s*\]\s*,\s*device_ids\s*=\s*\[\s*(\d+)")
_MESH_NAME = re.compile(r"@([\w$.]+)")


def place_effects(
    last: Operation | None, block: Block, sharding: str, meshes: Mapping[str, str], is_split: bool
) -> dict[SSAValue, SSAValue]:
    """Has the effects that follow `last` obey a sharding. Gives what replaces their results.

    Device 0 needs no branch unless the module `is_split` into partitions.
    """
    effects = _effects_since(last, block)
    device = _sole_device(sharding, meshes) if effects else None
    if device is None or not (device or is_split):
        return {}
    return {old: new for op in effects for old, new in _run_only_on(device, op).items()}


def _sole_device(sharding: str, meshes: Mapping[str, str]) -> int | None:
    """The device of `{maximal device=1}`, or of a sharding of Shardy's whose mesh has no axes."""
    named = "".join(meshes.get(name, "") for name in _MESH_NAME.findall(sharding))
    found = [*map("".join, _MAXIMAL.findall(sharding)), *_LONE_DEVICE.findall(sharding + named)]
    devices = set(device_numbers(" ".join(found)))
    if len(devices) > 1:
        raise UnsupportedError(f"the sharding of a side effect names the devices {sorted(devices)}")
    return min(devices, default=None)


def _effects_since(last: Operation | None, block: Block) -> list[hlo.HloOp]:
    """The callbacks and transfers with the host that follow `last`; with None, all in the block."""
    effects: list[hlo.HloOp] = []
    op = block.first_op if last is None else last.next_op
    while op is not None:
        if (isinstance(op, hlo.CustomCallOp) and op.has_effects) or (
            isinstance(op, hlo.TransferOp) and op.host_channel is not None
        ):
            effects.append(op)
        op = op.next_op
    return effects


def _run_only_on(device: int, op: hlo.HloOp) -> dict[SSAValue, SSAValue]:
    """Puts `op` in a branch that only one partition takes. Gives what replaces each result."""
    builder = Builder.before(op)
    is_here = builder.emit(hlo.PartitionIdOp, home=device)[0].equals(device)
    elsewhere = builder.region(lambda: list(map(builder.zeros, op.result_types)), ())
    twin = op.clone()
    here = Region(Block([twin, hlo.ReturnOp.make(twin.results)]))
    results = builder.emit(hlo.ConditionalOp, is_here, regions=[here, elsewhere])

    def share(x: Tensor) -> Tensor:
        if not is_array(x.value.type):
            return x
        return builder.emit(hlo.CollectiveBroadcastOp, x, mode="partition", home=device)[0]

    shared: dict[SSAValue, SSAValue] = {
        old: new.map_leaves(share).value for old, new in zip(op.results, results, strict=True)
    }
    replace(op, list(shared.values()))
    return shared
