"""The aids to debugging that look at how arrays are sharded inside a module.

They are `inspect_array_sharding`, and callbacks with `partitioned=True`. XLA serves them while it
partitions a module. We partition none, and go by a copy in which Shardy has chosen the shardings.
"""

import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.printing import walk
from xhlo.jax_bridge.shardings import Tiling
from xhlo.jax_bridge.stub import Boundary

INSPECTORS = weakref.WeakValueDictionary[bytes, Callable[[Any], None]]()
"""By the config of their custom calls. Each takes an `HloSharding`."""

_ONE_SHARDING = re.compile(r"<(?:@|mesh<[^<>]*>)[^<>]*>")


def tell_inspectors(sharded: Any, boundary: Boundary) -> None:
    for op, (tiling,) in _calls(sharded, "InspectSharding", boundary):
        if inspector := INSPECTORS.get(op.attributes["backend_config"].value_bytes):
            inspector(jax_internals.hlo_sharding(str(tiling)))


def partitioned_callbacks(sharded: Any, boundary: Boundary) -> dict[int, list[Tiling]]:
    """For the position of each callback that wants to see tiles, how its operands are cut."""
    calls = _calls(sharded, "xla_ffi_partitioned_python_cpu_callback", boundary)
    return {op.attributes["mhlo.backend_config"]["index"].value: tilings for op, tilings in calls}


def for_each_device(
    callback: Callable[..., Any], tilings: Sequence[Tiling], count: int, *operands: Any
) -> None:
    """Such a callback has no results."""
    parts = list(map(Tiling.cut, tilings, operands))
    for device in range(count):
        callback(*(each[device] for each in parts))


def _calls(sharded: Any, target: str, boundary: Boundary) -> Iterator[tuple[Any, Any]]:
    """Each custom call of `target`, with the tilings of its operands."""
    meshes, count = boundary.meshes, boundary.device_count
    for op in walk(sharded):
        if op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == target:
            notes = [({"sdy.sharding": _sharding_of(x)}, x.type.rank) for x in op.operands]
            yield op, [Tiling.of(attributes, meshes, rank, count) for attributes, rank in notes]


def _sharding_of(value: Any) -> str:
    """In Shardy's notation, or nothing if it has none."""
    if hasattr(value, "arg_number"):
        attributes = value.owner.owner.attributes
        return str(attributes["arg_attrs"][value.arg_number]) if "arg_attrs" in attributes else ""
    names = {"sdy.sharding", "out_shardings", "sharding"}
    listed = [str(value.owner.attributes[x]) for x in names if x in value.owner.attributes]
    return "".join(_ONE_SHARDING.findall("".join(listed))[value.result_number :][:1])
