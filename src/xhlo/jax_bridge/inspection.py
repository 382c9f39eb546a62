"""Carries out `jax.debug.inspect_array_sharding`, which XLA does while it partitions a module."""

import re
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.printing import walk
from xhlo.jax_bridge.shardings import Tiling

TARGET = "InspectSharding"

INSPECTORS = weakref.WeakValueDictionary[bytes, Callable[[Any], None]]()
"""By the config of their custom calls. Each takes an `HloSharding`."""

_ONE_SHARDING = re.compile(r"<(?:@|mesh<[^<>]*>)[^<>]*>")


def tell_inspectors(sharded: Any, meshes: Mapping[str, str]) -> None:
    """Those of a module whose shardings have been chosen."""
    for op in walk(sharded):
        if op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == TARGET:
            value, config = op.operands[0], op.attributes["backend_config"].value_bytes
            tiling = Tiling.of({"sdy.sharding": _sharding_of(value)}, meshes, value.type.rank)
            if inspector := INSPECTORS.get(config):
                inspector(jax_internals.hlo_sharding(str(tiling)))


def _sharding_of(value: Any) -> str:
    """In Shardy's notation, or nothing if it has none."""
    if hasattr(value, "arg_number"):
        attributes = value.owner.owner.attributes
        return str(attributes["arg_attrs"][value.arg_number]) if "arg_attrs" in attributes else ""
    names = {"sdy.sharding", "out_shardings", "sharding"}
    listed = [str(value.owner.attributes[x]) for x in names if x in value.owner.attributes]
    return "".join(_ONE_SHARDING.findall("".join(listed))[value.result_number :][:1])
