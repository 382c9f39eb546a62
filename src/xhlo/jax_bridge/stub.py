"""The module that jaxlib is given in place of JAX's: the same signature around one custom call."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from xhlo.jax_bridge import jax_internals

TOKEN = "!stablehlo.token"

_MODULE = """
module @"{name}" attributes {{mhlo.num_partitions = {count} : i32}} {{
  {meshes}
  func.func public @main({parameters}) -> ({results}) {{
    {body}
  }}
}}"""

_NARROW = re.compile(r"(?:u?i([24])|f(4)E2M1FN)>$")
"""XLA packs these into bytes, and we give each element a byte."""


@dataclass(frozen=True)
class Value:
    """A parameter or a result of the entry function."""

    type: str
    attributes: Mapping[str, str]

    @property
    def on_all_devices(self) -> str:
        rank = len(re.findall(r"\d+x", self.type))
        return f"#sdy.sharding<@xhlo.all, [{', '.join(['{}'] * rank)}]>"

    def __str__(self) -> str:
        listed = ", ".join(f'"{name}" = {value}' for name, value in self.attributes.items())
        return f"{self.type} {{{listed}}}"


@dataclass(frozen=True)
class Boundary:
    """What jaxlib looks at in a module. With several devices, all shardings have been chosen."""

    name: str
    device_count: int
    meshes: Mapping[str, str]
    parameters: Sequence[Value]
    results: Sequence[Value]

    @staticmethod
    def of(module: Any) -> tuple["Boundary", Any]:
        """Also gives the module with those shardings."""
        header = _dictionary(module.operation.attributes)
        count = int(header.get("mhlo.num_partitions", "1").split()[0])
        sharded = jax_internals.with_propagated_shardings(module) if count > 1 else module.operation
        meshes: dict[str, str] = {}
        sides: list[list[Value]] = []
        for op in sharded.regions[0].blocks[0]:
            if op.operation.name == "sdy.mesh":
                mesh = str(op.attributes["mesh"]).removeprefix("#sdy.mesh")
                meshes[op.attributes["sym_name"].value] = mesh
            elif op.attributes["sym_name"].value == "main":
                type = op.attributes["function_type"].value
                sides = [_values(op, type.inputs, "arg"), _values(op, type.results, "res")]
        name = header.get("sym_name", "main").strip('"')
        return Boundary(name, count, meshes, *sides), sharded

    def stub(self, target: str, config: str, aliases: Sequence[tuple[int, int]] = ()) -> str:
        """Calls `target` on one device, with whole arrays. An alias is an operand and a result."""
        body, count = _Body(), len(self.results)
        taken, given = ([_widenings(x.type) for x in xs] for xs in (self.parameters, self.results))
        operands = self._gathered(body, [f"%p{k}" for k in range(len(taken))], self.parameters)
        operands = list(map(body.convert, operands, taken))
        settings = f"api_version = 4 : i32, backend_config = {config}, has_side_effect = true"
        settings += f', call_target_name = "{target}", {_aliases(aliases, count)}{self._home}'
        # An executable's fingerprint tells which program it stands for.
        settings += f', mhlo.frontend_attributes = {{xhlo = "{id(self)}"}}'
        inputs, outputs = ([types[-1] for types in side] for side in (taken, given))
        results = body.add("stablehlo.custom_call", operands, inputs, outputs, settings)
        results = [body.convert(x, types[::-1]) for x, types in zip(results, given, strict=True)]
        types = [x.type for x in self.results]
        for k, type in enumerate(types if self._has_shardy else ()):
            # Shardy would move a constraint onto the call itself.
            (results[k],) = body.add("stablehlo.optimization_barrier", [results[k]], [type], [type])
        body.add("func.return", self._gathered(body, results, self.results), types, [])
        ours = {"xhlo.first": "<[], device_ids=[0]>", "xhlo.all": f'<["all"={self.device_count}]>'}
        meshes = {**self.meshes, **(ours if self._has_shardy else {})}
        return _MODULE.format(
            name=self.name,
            count=self.device_count,
            meshes="\n".join(f"sdy.mesh @{name} = {mesh}" for name, mesh in meshes.items()),
            parameters=", ".join(f"%p{k}: {x}" for k, x in enumerate(self.parameters)),
            results=", ".join(map(str, map(self._closed, self.results))),
            body="\n".join(body.lines),
        )

    @property
    def _has_shardy(self) -> bool:
        return self.device_count > 1 and bool(self.meshes)

    def _gathered(self, body: "_Body", names: list[str], values: Sequence[Value]) -> list[str]:
        """Whole on all devices. XLA warns of a step straight between tiles and one device."""
        if not self._has_shardy:
            return names
        constrain = partial(body.add, "sdy.sharding_constraint")
        return [
            constrain([name], [x.type], [x.type], f"sharding = {x.on_all_devices}")[0]
            for name, x in zip(names, values, strict=True)
        ]

    def _closed(self, result: Value) -> Value:
        """One that has no sharding is on all devices, and not just where the call has left it."""
        if self.device_count == 1 or "{" in result.attributes.get("sdy.sharding", ""):
            return result
        if self._has_shardy:
            return Value(result.type, {**result.attributes, "sdy.sharding": result.on_all_devices})
        return Value(result.type, {"mhlo.sharding": '"{replicated}"', **result.attributes})

    @property
    def _home(self) -> str:
        """The attribute that has an op run only on the first device."""
        if self.device_count == 1:
            return ""
        if not self._has_shardy:
            return ', mhlo.sharding = "{maximal device=0}"'
        shardings = ", ".join(["<@xhlo.first, []>"] * max(len(self.results), 1))
        return f", sdy.sharding = #sdy.sharding_per_value<[{shardings}]>"


class _Body:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(
        self, op: str, operands: list[str], taken: list[str], given: list[str], settings: str = ""
    ) -> list[str]:
        """Writes an op with the types that it takes and gives, and names its results."""
        name = f"%v{len(self.lines)}"
        head = f"{name}:{len(given)} = " if given else ""
        type = f"({', '.join(taken)}) -> ({', '.join(given)})"
        self.lines.append(f'{head}"{op}"({", ".join(operands)}) {{{settings}}} : {type}')
        return [f"{name}#{k}" for k in range(len(given))]

    def convert(self, value: str, types: Sequence[str]) -> str:
        for source, target in pairwise(types):
            op = "convert" if "ui8>" in source + target else "bitcast_convert"
            (value,) = self.add(f"stablehlo.{op}", [value], [source], [target])
        return value


def _dictionary(attributes: Any) -> dict[str, str]:
    entries = (attributes[k] for k in range(len(attributes)))
    return {entry.name: str(entry.attr) for entry in entries}


def _values(function: Any, types: Sequence[Any], side: str) -> list[Value]:
    name = f"{side}_attrs"
    listed = function.attributes[name] if name in function.attributes else [()] * len(types)
    return [Value(str(type), _dictionary(x)) for type, x in zip(types, listed, strict=True)]


def _widenings(type: str) -> list[str]:
    """An array's type, and those through which its elements come to have a byte each."""
    if not (found := _NARROW.search(type)):
        return [type]
    return [type, *(f"{type[: found.start()]}ui{bits}>" for bits in (found[1] or found[2], 8))]


def _aliases(pairs: Sequence[tuple[int, int]], result_count: int) -> str:
    listed = ", ".join(
        f"#stablehlo.output_operand_alias<output_tuple_indices = {[result][: result_count - 1]}, "
        f"operand_index = {operand}, operand_tuple_indices = []>"
        for operand, result in pairs
    )
    return f"output_operand_aliases = [{listed}]"
