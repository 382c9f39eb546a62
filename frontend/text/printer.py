"""Prints a module of `hlo` ops as HLO text that XLA reads."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import leaf_types, tuple_type
from xhlo.dialects.hlo.devices import declared_devices
from xhlo.dialects.ir.graph import all_ops, yielded
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import describe
from xhlo.errors import InvalidProgramError
from xhlo.frontend.text.aliases import write_aliases
from xhlo.frontend.text.instructions import write_instruction
from xhlo.frontend.text.shapes import Tree, bundle, shape_of_type
from xhlo.frontend.text.writer import Writer, spell, unique_name


def print_hlo(module: ModuleOp) -> str:
    """The module as HLO text. It must be at the stage `hlo`, `simplified` or `fused`."""
    entry, functions = hlo.entry_of(module), hlo.functions_of(module)
    callees = {
        name: [op.callee for op in all_ops(function) if isinstance(op, hlo.CallOp)]
        for name, function in functions.items()
    }
    replicas, partitions = declared_devices(module)
    printer = _Printer(partitions)
    for name in TopologicalSorter(callees).static_order():
        if name != hlo.ENTRY:
            body = functions[name].body
            printer.functions[name] = printer.computation(name, body, body.block.args)
    header = printer.entry(entry)
    counts = ("replica_count", replicas), ("num_partitions", partitions)
    declared = "".join(f", {name}={count}" for name, count in counts if count > 1)
    return "\n".join([f"{header}{declared}\n", *printer.computations])


class _Printer:
    def __init__(self, partitions: int) -> None:
        self.partitions = partitions
        self.numbers: Iterator[int] = count(1)
        self.computations: list[str] = []
        self.functions: dict[str, str] = {}

    def entry(self, function: func.FuncOp) -> str:
        """Adds the entry computation, and gives the module's header."""
        w, block = Writer(self), function.body.block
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
            self.body(w, function.body)
            root = w.nest(outputs[0] if len(outputs) == 1 else tuple_type(outputs), results)
        else:
            inputs, outputs = block.arg_types, function.function_type.outputs.data
            root = self.fill(w, function.body, block.args)
        self.computations.append(f"ENTRY %main {w.text(root)}")
        donated = function.attributes.get(hlo.DONATED)
        if not (isinstance(donated, SettingAttr) and donated.data):
            return "HloModule main"
        parameters, result = (tuple(map(shape_of_type, types)) for types in (inputs, outputs))
        aliases = write_aliases(donated.data, parameters, bundle(result))
        return f"HloModule main, input_output_alias={aliases}"

    def computation(
        self,
        stem: str,
        region: Region,
        parameters: Sequence[Tree[SSAValue]],
        passed_on: Sequence[SSAValue] = (),
    ) -> str:
        w = Writer(self)
        root = self.fill(w, region, parameters, passed_on)
        name = unique_name(stem, self.numbers)
        self.computations.append(f"{name} {w.text(root)}")
        return name

    def fill(
        self,
        w: Writer,
        region: Region,
        parameters: Sequence[Tree[SSAValue]],
        passed_on: Sequence[SSAValue] = (),
    ) -> str:
        for k, parameter in enumerate(parameters):
            hint = None if isinstance(parameter, tuple) else parameter.name_hint
            w.bind(w.line(spell(parameter), "parameter", str(k), hint=hint), parameter)
        self.body(w, region)
        return w.use(bundle([*yielded(region), *passed_on]))

    def body(self, w: Writer, region: Region) -> None:
        for op in region.block.ops:
            if op is not region.block.last_op and not isinstance(op, hlo.ConstantOp):
                write_instruction(op, w)
