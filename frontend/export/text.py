"""Prints a module of `hlo` ops as HLO text that XLA reads."""

import re
from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp, TupleType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened, tuple_type
from xhlo.dialects.hlo.devices import declared_devices
from xhlo.dialects.hlo.program import OPTIMIZED, donations_of
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.notes import ARGUMENTS, RESULTS, Notes, listed
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import row_major, spell_layout
from xhlo.frontend.export import Format, prepared, text_ops
from xhlo.frontend.export.placement import joint_sharding, notes_in
from xhlo.frontend.export.text_lines import (
    Printer,
    Writer,
    laid_out,
    spell,
    write_hints,
    write_metadata,
)
from xhlo.frontend.notes import MESHES, SHARDY
from xhlo.frontend.text.aliases import write_aliases, write_donors
from xhlo.frontend.text.attributes import braced
from xhlo.frontend.text.shapes import bundle, shape_of_type

del text_ops  # Importing it registers how each op is written.


def print_hlo(module: ModuleOp) -> str:
    is_as_given = hlo.SIGNATURE not in hlo.entry_of(module).attributes
    module = prepared(module, Format.HLO)
    printer, entry = Printer(module, is_as_given), hlo.entry_of(module)
    body = _entry(Writer(printer), entry)
    name = re.sub(
        r"[^\w.-]|^(?=[\d.-])", "_", module.sym_name.data if module.sym_name else "", flags=re.ASCII
    )
    header = ", ".join([f"HloModule {name or hlo.ENTRY}", *_header(module, entry)])
    return "\n".join([f"{header}\n", *printer.computations, f"ENTRY %{hlo.ENTRY} {body}"])


def _entry(w: Writer, entry: FuncOp) -> str:
    arguments = iter(notes_in(entry, ARGUMENTS))
    for k, value in enumerate(entry.body.block.args):
        notes, is_tuple = (
            [next(arguments) for _ in flattened([value.type])],
            isinstance(value.type, TupleType),
        )
        first = notes[0] if notes else Notes()
        hints = dict(first.frontend_attributes)
        if first.shardy and not is_tuple:
            hints[SHARDY] = f"#sdy.sharding{first.shardy}"
        said = write_hints(hints, place_of(entry)) + write_metadata(first.op_name)
        line = w.line(spell(value), "parameter", str(k), attributes=said, hint=value.name_hint)
        line.sharding = joint_sharding(notes, is_tuple)
        w.bind(line, value)
    w.body(entry.body)
    root = w.use(bundle(yielded(entry.body)))
    # The sharding of the root is that of the result.
    sharding = joint_sharding(notes_in(entry, RESULTS), root.shape.startswith("("))
    if sharding not in ("", root.sharding):
        if root.sharding or root.opcode == "parameter":
            root = w.line(root.shape, "copy", root)
        root.sharding = sharding
    return w.text(root)


def _header(module: ModuleOp, entry: FuncOp) -> Iterator[str]:
    inputs, outputs = entry.function_type.inputs.data, entry.function_type.outputs.data
    types = tuple_type(inputs), outputs[0] if len(outputs) == 1 else tuple_type(outputs)
    arguments, _ = sides = notes_in(entry, ARGUMENTS), notes_in(entry, RESULTS)
    parameters, result = map(shape_of_type, types)
    if OPTIMIZED in module.attributes:
        yield "is_scheduled=true"
    if pairs := [pair for pair in donations_of(entry) if arguments[pair[0]].donation != "donor"]:
        kinds = ["must" if arguments[k].donation else "may" for k, _ in pairs]
        yield f"input_output_alias={write_aliases(pairs, parameters, result, kinds)}"
    if donors := [k for k, notes in enumerate(arguments) if notes.donation == "donor"]:
        yield f"buffer_donor={write_donors(donors, parameters)}"
    yield f"entry_computation_layout={{{'->'.join(map(_with_layouts, types, sides))}}}"
    for name, side in zip(("parameters", "output"), sides, strict=True):
        if any(flags := [notes.is_open for notes in side]):
            yield f"allow_spmd_sharding_propagation_to_{name}={braced(flags).lower()}"
    counts = zip(("replica_count", "num_partitions"), declared_devices(module), strict=True)
    yield from (f"{name}={count}" for name, count in counts if count > 1)
    own, *_ = listed(module)
    meshes = ", ".join(f"{name} = #sdy.mesh{mesh}" for name, mesh in own.meshes)
    hints = dict(own.frontend_attributes) | ({MESHES: f"{{{meshes}}}"} if meshes else {})
    yield from write_hints(hints, place_of(module))


def _with_layouts(type: Attribute, notes: Sequence[Notes]) -> str:
    def layout(said: Notes) -> str:
        plain = spell_layout(row_major(len(said.shape)), bool(said.shape))
        return said.layout if said.layout.startswith("{") else plain

    return laid_out(type, map(layout, notes))
