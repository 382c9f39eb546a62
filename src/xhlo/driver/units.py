"""Compiles the CPU's fusions one by one, so that each is compiled once, whichever module it is in.

A *unit* is what a fusion becomes: kernels, and the launches that take its place. It is made by the
pipeline's own passes, on a module that holds that fusion alone. So it depends on nothing but the
fusion's body, its schedule and the target, which are its key in memory and on disk.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation

from xhlo.dialects import context, hlo, loop
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.graph import all_ops, body_of, insert_before, replacing_many, yielded
from xhlo.dialects.ir.shortcuts import new_op
from xhlo.dialects.ir.structural import region_key, spelled
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.elements import BY_NAME
from xhlo.driver import status
from xhlo.driver.stages import collect_garbage, passes_to, run_passes
from xhlo.lowering.buffers.bufferize import BufferizePass
from xhlo.lowering.cpu.host import BRIEF, CpuHost
from xhlo.lowering.cpu.kernels import CpuKernel, translate_kernels
from xhlo.lowering.llvm.generator import generator_for
from xhlo.lowering.llvm.machine import describe_host
from xhlo.lowering.llvm.pieces import Piece
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.llvm.text import Module
from xhlo.lowering.schedule.choose import ChooseSchedulesPass
from xhlo.machine.target import Target
from xhlo.passes.inline import InlinePass
from xhlo.passes.repeats.late import InlineLatePass
from xhlo.pipelines import pipeline
from xhlo.runtime.abi import Array
from xhlo.runtime.cache import Entry, may_keep
from xhlo.runtime.loader import prepare_linker
from xhlo.runtime.recent import Recent


class Step(NamedTuple):
    """An op of the entry function, as data. Values are numbered from the fusion's operands on."""

    kind: type[IRDLOperation]
    operands: tuple[int, ...]
    results: tuple[Array, ...]
    properties: dict[str, Attribute]


@dataclass(frozen=True)
class Unit:
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    kernels: Mapping[str, CpuKernel]

    def pieces(self, but_inlined: bool = False) -> list[Piece]:
        """With `but_inlined`, those of kernels that are likely to be inlined are left out."""
        return [
            piece
            for kernel in self.kernels.values()
            if not (but_inlined and kernel.may_be_inlined and kernel.instructions <= BRIEF)
            for piece in kernel.code.linked()
        ]


_UNITS = Recent[Unit](32 << 20)

_PIPELINE, _CONTEXT = pipeline("cpu"), context()
_FIRST, _END = map([type(step) for step in _PIPELINE].index, (ChooseSchedulesPass, BufferizePass))
_KERNEL_PASSES = _PIPELINE[_FIRST:_END]
"""They work on each fusion or kernel by itself."""

_CONTROL_FLOW = hlo.WhileOp, hlo.ConditionalOp


def compile_by_units(module: ModuleOp, target: Target) -> Program:
    """Translates a module that has no kernels yet, and leaves its code with the generator."""
    # Each unit chooses its own schedule, and copies of a fusion would only be merged again.
    first = [each for each in passes_to("scheduled", module, "cpu") if each != _KERNEL_PASSES[0]]
    run_passes([InlineLatePass(share=True) if x == InlineLatePass() else x for x in first], module)
    units = UnitCompiler(target)
    with units.generator as generator:
        kernels = units.launch_all(module)
        run_passes([InlinePass(), *_PIPELINE[_END:]], module)
        program = CpuHost(module, kernels).translate()
        status.report("generating code")
        generator.begin(program.entry.linked())
        # Python would only wait meanwhile.
        collect_garbage()
        prepare_linker()
        units.save(generator.object_files(program.entry))
    return program


class UnitCompiler:
    """Works on one module."""

    def __init__(self, target: Target) -> None:
        self.target, self.setting = target, f"{target!r} {describe_host()}"
        self.generator, self.shared = generator_for(target), Module()
        self.unsaved: list[tuple[Entry, Unit]] = []

    def launch_all(self, module: ModuleOp) -> dict[str, CpuKernel]:
        """Replaces each fusion with launches, and gives their kernels, on which LLVM has begun."""
        twins: dict[Hashable, list[hlo.FusionOp]] = {}
        for op in fusions_of(module):
            twins.setdefault((op.kind, op.rows, op.schedule, region_key(op.body, {})), []).append(
                op
            )
        hosts = (hlo.host_ops(each.body.block) for each in hlo.functions_of(module).values())
        # Only control flow has buffers on the stack, and so only then may a kernel be inlined.
        may_inline = any(isinstance(op, _CONTROL_FLOW) for ops in hosts for op in ops)
        kernels: dict[str, CpuKernel] = {}
        # The last is a small one, since LLVM's work on it overlaps with nothing.
        largest_first = sorted(twins.items(), key=lambda each: -_size_of(each[1][0]))
        with replacing_many() as replace:
            for number, (form, fusions) in enumerate(largest_first):
                status.report(f"kernel {number + 1} of {len(twins)}")
                unit = self._unit_of(fusions[0], form)
                self.generator.begin(unit.pieces(but_inlined=may_inline))
                kernels |= {f"{number}.{name}": kernel for name, kernel in unit.kernels.items()}
                for op in fusions:
                    replace(op, _launch(unit, op, f"{number}."))
                collect_garbage()  # That is cheapest while the kernel's IR is still in the cache.
        return kernels

    def save(self, objects: Mapping[str, bytes]) -> None:
        """Stores the new units, each with those of the program's `objects` that are its own."""
        for entry, unit in self.unsaved:
            own = {piece.key: objects[piece.key] for piece in unit.pieces() if piece.key in objects}
            entry.write((unit, own))

    def _unit_of(self, op: hlo.FusionOp, form: Hashable) -> Unit:
        if not may_keep(map(type, all_ops(op))):
            return self._lower(op)
        key = self.setting, spelled(form)
        unit, entry = _UNITS.get(key), Entry.of(key)
        if entry and not unit and (stored := entry.read()):
            unit, objects = stored
            self.generator.learn(objects)
        elif entry and not (unit and entry.touch()):
            self.unsaved.append((entry, unit := unit or self._lower(op)))
        unit = unit or self._lower(op)
        _UNITS.put(key, unit, len(key[1]) + sum(len(each.definition) for each in unit.pieces()))
        return unit

    def _lower(self, op: hlo.FusionOp) -> Unit:
        """Takes the fusion's body."""
        block = Block(arg_types=op.operand_types)
        regions = [op.detach_region(op.body)]
        alone = new_op(
            hlo.FusionOp, block.args, op.result_types, op.properties, regions, op.location
        )
        block.add_ops([alone, func.ReturnOp(*alone.results)])
        type = op.operand_types, op.result_types
        module = ModuleOp([func.FuncOp(hlo.ENTRY, type, body := Region(block))])
        self.target.attach(module)
        for step in _KERNEL_PASSES:
            step.apply(_CONTEXT, module)
        ops = body_of(block)
        values = *block.args, *(result for each in ops for result in each.results)
        numbers: dict[SSAValue, int] = {value: number for number, value in enumerate(values)}
        return Unit(
            tuple(_step_of(each, numbers) for each in ops),
            tuple(numbers[value] for value in yielded(body)),
            translate_kernels(module, self.shared),
        )


def _size_of(fusion: hlo.FusionOp) -> int:
    """A guess at its code. A skeleton adds as much as some dozens of ops do."""
    return len(all_ops(fusion)) + 50 * (fusion.kind != hlo.FusionKind.LOOP)


def _step_of(op: Operation, numbers: Mapping[SSAValue, int]) -> Step:
    assert isinstance(op, IRDLOperation) and not op.regions
    results = (Array(element_of(result).name, shape_of(result)) for result in op.results)
    return Step(type(op), tuple(map(numbers.__getitem__, op.operands)), (*results,), op.properties)


def _launch(unit: Unit, fusion: hlo.FusionOp, prefix: str) -> list[SSAValue]:
    """Puts a unit's steps before a fusion, and gives its results. Kernels get the `prefix`."""
    values = list(fusion.operands)
    for kind, operands, results, properties in unit.steps:
        types = [tensor(array.shape, BY_NAME[array.element]) for array in results]
        op = new_op(kind, [values[k] for k in operands], types, properties.copy())
        if isinstance(op, loop.LaunchOp):
            op.set(kernel=prefix + op.kernel)
        values += insert_before(fusion, op)
    return [values[k] for k in unit.results]
