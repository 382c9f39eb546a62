"""The aids to debugging that look at how arrays are sharded inside a module.

They are `inspect_array_sharding`, and callbacks with `partitioned=True`. XLA serves them while it
partitions a module. We partition none, and go by a copy in which Shardy has chosen the shardings.
"""

import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.printing import walk
from xhlo.jax_bridge.shardings import Tiling
from xhlo.runtime.abi import Array

INSPECTORS = weakref.WeakValueDictionary[bytes, Callable[[Any], None]]()
"""By the config of their custom calls. Each takes an `HloSharding`."""

_ONE_SHARDING = re.compile(r"<(?:@|mesh<[^<>]*>)[^<>]*>")


def tell_inspectors(sharded: Any, meshes: Mapping[str, str]) -> None:
    for op, (tiling,) in _calls(sharded, "InspectSharding", meshes):
        if inspector := INSPECTORS.get(op.attributes["backend_config"].value_bytes):
            inspector(jax_internals.hlo_sharding(str(tiling)))


def partitioned_callbacks(sharded: Any, meshes: Mapping[str, str]) -> dict[int, list[Tiling]]:
    """For the position of each callback that wants to see tiles, how its operands are cut."""
    calls = _calls(sharded, "xla_ffi_partitioned_python_cpu_callback", meshes)
    return {op.attributes["mhlo.backend_config"]["index"].value: tilings for op, tilings in calls}


def for_each_device(
    callback: Callable[..., Any], tilings: Sequence[Tiling], count: int, *operands: Any
) -> None:
    """Such a callback has no results."""
    types = [Array("", operand.shape) for operand in operands]
    indices = [tiling.indices(type, count) for tiling, type in zip(tilings, types, strict=True)]
    for device in range(count):
        callback(*(x[each[device]] for x, each in zip(operands, indices, strict=True)))


def _calls(sharded: Any, target: str, meshes: Mapping[str, str]) -> Iterator[tuple[Any, Any]]:
    """Each custom call of `target`, with the tilings of its operands."""
    for op in walk(sharded):
        if op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == target:
            notes = [({"sdy.sharding": _sharding_of(x)}, x.type.rank) for x in op.operands]
            yield op, [Tiling.of(attributes, meshes, rank) for attributes, rank in notes]


def _sharding_of(value: Any) -> str:
    """In Shardy's notation, or nothing if it has none."""
    if hasattr(value, "arg_number"):
        attributes = value.owner.owner.attributes
        return str(attributes["arg_attrs"][value.arg_number]) if "arg_attrs" in attributes else ""
    names = {"sdy.sharding", "out_shardings", "sharding"}
    listed = [str(value.owner.attributes[x]) for x in names if x in value.owner.attributes]
    return "".join(_ONE_SHARDING.findall("".join(listed))[value.result_number :][:1])
