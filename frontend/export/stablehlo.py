"""Prints a module of `hlo` ops as StableHLO. Ops are in MLIR's generic syntax."""

from collections.abc import Iterable, Sequence
from itertools import count

from xdsl.dialects.builtin import ModuleOp, TupleType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened
from xhlo.dialects.hlo.devices import declared_devices
from xhlo.dialects.hlo.program import donations_of, find_entry, roots_of
from xhlo.dialects.ir.graph import body_of, yielded
from xhlo.dialects.ir.notes import ARGUMENTS, NOTES, RESULTS, Notes, listed
from xhlo.dialects.ir.places import name_hint, op_name_of, place_of, source_of
from xhlo.dialects.types.arrays import describe, element_of, shape_of
from xhlo.dialects.types.elements import PRED
from xhlo.errors import Error, Place
from xhlo.frontend.collectives import channel_and_global_ids, device_numbers
from xhlo.frontend.export import Format, prepared
from xhlo.frontend.export.edges import bounded_in
from xhlo.frontend.export.names import Names
from xhlo.frontend.export.order import predecessors_in
from xhlo.frontend.export.placement import joint_sharding, joint_shardy, notes_in, order_of
from xhlo.frontend.export.stablehlo_ops import (
    NAMES,
    UNIT,
    Attributes,
    attributes_of,
    channel,
    checked,
    layout,
    spelled,
    word,
)
from xhlo.frontend.precision import ELEMENTARY
from xhlo.frontend.stablehlo.notes import ENTRY_LAYOUTS
from xhlo.frontend.stablehlo.syntax.scanner import quoted


def print_stablehlo(module: ModuleOp) -> str:
    return _Printer(prepared(module, Format.STABLEHLO)).text()


def _spelled_type(type: Attribute) -> str:
    if not (bounded := bounded_in(type)):
        return str(type).replace("!hlo.", "!stablehlo.")
    shape = list(enumerate(shape_of(type)))
    sizes = "".join("?x" if d in bounded else f"{n}x" for d, n in shape)
    bounds = ", ".join(str(n) if d in bounded else "?" for d, n in shape)
    return f"tensor<{sizes}{element_of(type).type}, #stablehlo.bounds<{bounds}>>"


def _hints(pairs: Iterable[tuple[str, str]]) -> Attributes:
    return {"mhlo.frontend_attributes": {word(k): quoted(v) for k, v in pairs} or None}


def _attached(attributes: Attributes, prefix: str = " ") -> str:
    return "" if (text := spelled(dict(attributes))) == "{}" else prefix + text


def _location(op_name: str, source: Place | None = None) -> str:
    position = f"{quoted(source.file)}:{source.line}:{source.column}" if source else ""
    text = quoted(op_name) + (position and f"({position})") if op_name else position
    return text and f" loc({text})"


class _Printer:
    def __init__(self, module: ModuleOp) -> None:
        self.module, self.entry = module, find_entry(module)
        self.functions, self.channels = hlo.functions_of(module), count(1)
        self.roots = set(roots_of(module).values())
        self.lines: list[str] = []
        self.values: dict[SSAValue, str] = {}
        self.types: dict[int, str] = {}
        self.names, self.numbers = Names(), count()

    def text(self) -> str:
        module, (own, *_) = self.module, listed(self.module)
        replicas, partitions = declared_devices(module)
        header = {
            "mhlo.num_partitions": f"{partitions} : i32",
            "mhlo.num_replicas": f"{replicas} : i32",
            **_hints(own.frontend_attributes),
            "mhlo.input_output_alias": self.exact_aliases() or None,
            **{name: self.entry_layouts(side) for side, name in ENTRY_LAYOUTS.items()},
        }
        name = f" @{word(module.sym_name.data)}" if module.sym_name else ""
        self.lines.append(f"module{name} attributes {spelled(header)} {{")
        self.lines += [f"  sdy.mesh @{word(name)} = {checked(mesh)}" for name, mesh in own.meshes]
        for function in self.functions.values():
            self.function(function)
        return "\n".join([*self.lines, "}\n"])

    def type(self, type: Attribute) -> str:
        if (text := self.types.get(id(type))) is None:
            text = self.types[id(type)] = _spelled_type(type)
        return text

    def listed_types(self, types: Iterable[Attribute]) -> str:
        return f"({', '.join(map(self.type, types))})"

    def define(self, value: SSAValue) -> str:
        hint = name_hint(value.name_hint or "") or ""
        name = self.names.take(hint) if hint[:1].isalpha() else next(self.numbers)
        return self.values.setdefault(value, f"%{name}")

    def uses(self, values: Iterable[SSAValue]) -> str:
        return ", ".join(map(self.values.__getitem__, values))

    # Functions, and what callers see of the entry.

    def function(self, function: FuncOp) -> None:
        self.names, self.numbers = Names(), count()
        block = function.body.block
        arguments = zip(block.args, self.marks(function, ARGUMENTS), strict=True)
        results = zip(function.function_type.outputs, self.marks(function, RESULTS), strict=True)
        inputs = ", ".join(f"{self.define(x)}: {self.type(x.type)}{mark}" for x, mark in arguments)
        outputs = ", ".join(self.type(type) + mark for type, mark in results)
        visibility = "public" if function in self.roots else "private"
        name = self.symbol(function)
        self.lines.append(f"  func.func {visibility} {name}({inputs}) -> ({outputs}) {{")
        self.block(block, "func.return", "    ")
        self.lines.append("  }")

    def symbol(self, function: FuncOp) -> str:
        return f"@{hlo.ENTRY if function is self.entry else word(function.sym_name.data)}"

    def marks(self, function: FuncOp, side: str) -> list[str]:
        """What follows the type of each argument, or of each result."""
        signature = function.function_type
        if function is not self.entry:
            return [""] * len(signature.inputs if side == ARGUMENTS else signature.outputs)
        aliases = {} if side == RESULTS or self.exact_aliases() else _aliases(function)
        return [_mark(x, side, aliases.get(k)) for k, x in enumerate(notes_in(function, side))]

    def entry_layouts(self, side: str) -> list[str] | None:
        notes = notes_in(self.entry, side) if self.entry else []
        is_needed = any(each.layout and not _is_layout_mode(each) for each in notes)
        return [layout(order_of(each)) for each in notes] if is_needed else None

    def exact_aliases(self) -> list[Attributes]:
        """The aliases as XLA writes them, if any must be one. A mark cannot say that."""
        if self.entry is None:
            return []
        notes, pairs = notes_in(self.entry, ARGUMENTS), _aliases(self.entry).items()
        is_tuple = len(self.entry.function_type.outputs) > 1
        return [
            {
                "alias": {
                    "kind": quoted("must_alias" if notes[i].donation else "may_alias"),
                    "parameter_index": (),
                    "parameter_number": i,
                },
                "output_index": (o,) * is_tuple,
            }
            for i, o in (pairs if any(notes[i].donation for i, _ in pairs) else ())
        ]

    # Ops.

    def block(self, block: Block, terminator: str, indent: str) -> None:
        predecessors = dict(predecessors_in(block))
        for op in body_of(block):
            assert isinstance(op, hlo.HloOp)
            try:
                self.op(op, indent)
            except Error as error:
                error.place = error.place or place_of(op)
                raise
            for first in predecessors.get(op, ()):
                if first.results and op.results:
                    self.control_dependency((first.results[0], op.results[0]), indent)
        assert block.parent is not None
        values = yielded(block.parent)
        signature = self.listed_types(x.type for x in values)
        self.lines.append(f'{indent}"{terminator}"({self.uses(values)}) : {signature} -> ()')

    def control_dependency(self, pair: Sequence[SSAValue], indent: str) -> None:
        """StableHLO has none. XLA makes one of this call, as it does for JAX."""
        call = f"stablehlo.custom_call @control_dep({self.uses(pair)}) {{has_side_effect = true}}"
        self.lines.append(f"{indent}{call} : {self.listed_types(x.type for x in pair)} -> ()")

    def op(self, op: hlo.HloOp, indent: str) -> None:
        name, attributes = self.spelling(op)
        operands, types = (
            [*map(self.values.__getitem__, op.operands)],
            [*map(self.type, op.operand_types)],
        )
        if isinstance(op, hlo.RngOp):
            sizes = list(shape_of(op.result))
            operands.append(f"%{self.names.take('shape')}")
            types.append(f"tensor<{len(sizes)}xi64>")
            self.lines.append(
                f"{indent}{operands[-1]} = stablehlo.constant dense<{sizes or ''}> : {types[-1]}"
            )
        results = ", ".join(map(self.define, op.results))
        self.lines.append(f'{indent}{results and f"{results} = "}"{name}"({", ".join(operands)})')
        for k, region in enumerate(op.regions):
            self.lines[-1] += ", {" if k else " ({"
            self.region(region, indent)
        gives = (
            self.type(op.results[0].type)
            if len(op.results) == 1
            else self.listed_types(op.result_types)
        )
        self.lines[-1] += (
            f"{')' * bool(op.regions)}{_attached(attributes)} : ({', '.join(types)}) -> {gives}"
            + _location(op_name_of(op), source_of(op))
        )

    def region(self, region: Region, indent: str) -> None:
        if arguments := [f"{self.define(x)}: {self.type(x.type)}" for x in region.block.args]:
            self.lines.append(f"{indent}^bb0({', '.join(arguments)}):")
        self.block(region.block, "stablehlo.return", indent + "  ")
        self.lines.append(f"{indent}}}")

    def spelling(self, op: hlo.HloOp) -> tuple[str, Attributes]:
        """The table's name and attributes, with what depends on the op's notes or on the module."""
        name, own = NAMES.get(type(op)) or f"stable{op.name}", dict(attributes_of(op))
        notes = notes_in(op) if NOTES in op.attributes else []
        hints = dict(pair for each in notes for pair in each.frontend_attributes)
        if isinstance(op, hlo.ConditionalOp) and element_of(op.selector) is PRED:
            name = "stablehlo.if"
        elif isinstance(op, hlo.CollectiveOp):
            has_channel, has_global_ids = channel_and_global_ids(op)
            own["channel_handle"] = channel(next(self.channels)) if has_channel else None
            own["use_global_device_ids"] = UNIT if has_global_ids else None
        elif isinstance(op, hlo.CallOp):
            own = {"callee": self.symbol(self.functions[op.callee])}
            if "." in hints.get("composite.name", ""):
                name, own = "stablehlo.composite", _composite(own["callee"], hints)
        elif (
            isinstance(op, hlo.CustomCallOp)
            and op.target == "Sharding"
            and notes
            and notes[0].shardy
        ):
            sharding = checked(f"#sdy.sharding{notes[0].shardy}")
            return "sdy.sharding_constraint", {"sharding": sharding, **_hints(hints.items())}
        return name, {**own, **_noted(op, name, notes), **_hints(hints.items())} if notes else own


def _aliases(entry: FuncOp) -> dict[int, int]:
    """The result for each donated argument, unless XLA is to choose it."""
    notes = notes_in(entry, ARGUMENTS)
    return {i: o for i, o in donations_of(entry) if notes[i].donation != "donor"}


def _is_layout_mode(notes: Notes) -> bool:
    """Only a mode can have tiles or a memory space."""
    return bool(notes.layout) and (notes.has_layout_mode or ":" in notes.layout)


def _mark(notes: Notes, side: str, result: int | None) -> str:
    attributes = {
        "mhlo.sharding": quoted(notes.sharding) if notes.sharding else None,
        "sdy.sharding": checked(f"#sdy.sharding{notes.shardy}") if notes.shardy else None,
        "mhlo.layout_mode": quoted(notes.layout) if _is_layout_mode(notes) else None,
        "jax.buffer_donor": notes.donation == "donor" or None,
        "tf.aliasing_output": None if result is None else f"{result} : i32",
        "jax.result_info": quoted(notes.op_name) if notes.op_name and side == RESULTS else None,
        **_hints(notes.frontend_attributes),
    }
    return _attached(attributes) + _location(notes.op_name if side == ARGUMENTS else "")


def _composite(callee: object, hints: dict[str, str]) -> dict[str, object]:
    """Takes the frontend attributes by which HLO describes a composite."""
    version = device_numbers(hints.pop("composite.version", ""))[:1] or [0]
    return {
        "name": quoted(hints.pop("composite.name")),
        "composite_attributes": checked(hints.pop("composite.attributes", "{}")),
        "decomposition": callee,
        "version": f"{version[0]} : i32",
    }


def _noted(op: Operation, name: str, notes: Sequence[Notes]) -> Attributes:
    said: dict[str, object] = {}
    is_tuple = len(op.results) > 1 or TupleType in map(type, op.result_types)
    if sharding := joint_sharding(notes, is_tuple):
        said["mhlo.sharding"] = quoted(sharding)
    if shardy := joint_shardy(notes):
        said["sdy.sharding"] = checked(shardy)
    if any(each.layout for each in notes) and not isinstance(op, hlo.CustomCallOp):
        leaves = zip(flattened(op.result_types), notes, strict=True)
        shapes = ", ".join(describe(type) + each.layout for type, each in leaves)
        said["xla_shape"] = quoted(f"({shapes})" if is_tuple else shapes)
        said["result_layout"] = None if is_tuple else layout(order_of(notes[0]))
    if notes[0].accuracy and type(op) in ELEMENTARY.values() and name.startswith("stablehlo."):
        mode, atol, rtol, ulps = notes[0].accuracy
        said["result_accuracy"] = checked(
            f"#stablehlo.result_accuracy<atol = {atol:.17e}, rtol = {rtol:.17e}, "
            f"ulps = {ulps:.0f}, mode = #stablehlo.result_accuracy_mode<{mode}>>"
        )
    return said
