"""Prints a module of `hlo` ops as HLO text that XLA reads."""

from graphlib import TopologicalSorter

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import leaf_types, tuple_type
from xhlo.dialects.hlo.devices import declared_devices
from xhlo.dialects.ir.graph import all_ops, yielded
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import describe
from xhlo.errors import InvalidProgramError
from xhlo.frontend.text import instructions
from xhlo.frontend.text.aliases import write_aliases
from xhlo.frontend.text.shapes import bundle, shape_of_type
from xhlo.frontend.text.writer import Printer, Writer

del instructions  # Importing it registers how each op is written.


def print_hlo(module: ModuleOp) -> str:
    """The module as HLO text. It must be at the stage `hlo`, `simplified` or `fused`."""
    entry, functions = hlo.entry_of(module), hlo.functions_of(module)
    callees = {
        name: [op.callee for op in all_ops(function) if isinstance(op, hlo.CallOp)]
        for name, function in functions.items()
    }
    replicas, partitions = declared_devices(module)
    printer = Printer(partitions)
    for name in TopologicalSorter(callees).static_order():
        if functions[name] is not entry:
            body = functions[name].body
            printer.functions[name] = printer.computation(name, body, body.block.args)
    header = _entry(printer, entry)
    counts = ("replica_count", replicas), ("num_partitions", partitions)
    declared = "".join(f", {name}={count}" for name, count in counts if count > 1)
    return "\n".join([f"{header}{declared}\n", *printer.computations])


def _entry(printer: Printer, function: func.FuncOp) -> str:
    """Adds the entry computation, and gives the module's header."""
    w, block = Writer(printer), function.body.block
    signature = function.attributes.get(hlo.SIGNATURE)
    if isinstance(signature, FunctionType):  # Its tuples were flattened.
        inputs, outputs = signature.inputs.data, signature.outputs.data
        if function.function_type != FunctionType.from_lists(
            leaf_types(inputs), leaf_types(outputs)
        ):
            raise InvalidProgramError(f"{hlo.SIGNATURE} does not fit", place_of(function))
        arguments, results = iter(block.args), iter(yielded(function.body))
        for k, type in enumerate(inputs):
            w.flatten(w.line(describe(type), "parameter", str(k)), type, arguments)
        w.body(function.body)
        root = w.nest(outputs[0] if len(outputs) == 1 else tuple_type(outputs), results)
    else:
        inputs, outputs = block.arg_types, function.function_type.outputs.data
        w.parameters(block.args)
        w.body(function.body)
        root = w.use(bundle(yielded(function.body)))
    printer.computations.append(f"ENTRY %main {w.text(root)}")
    donated = function.attributes.get(hlo.DONATED)
    if not (isinstance(donated, SettingAttr) and donated.data):
        return "HloModule main"
    parameters, result = (tuple(map(shape_of_type, types)) for types in (inputs, outputs))
    aliases = write_aliases(donated.data, parameters, bundle(result))
    return f"HloModule main, input_output_alias={aliases}"
