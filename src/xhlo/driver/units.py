"""Compiles fusions one by one, so that each is compiled once, whichever module it is in.

A *unit* is what a fusion becomes: kernels, and the launches that take its place. It is made by the
pipeline's own passes, on a module that holds that fusion alone. So it depends on nothing but the
fusion's body, its schedule and the target, which are its key in memory and on disk.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.passes import ModulePass

from xhlo.analysis.demand import size_of
from xhlo.dialects import context, hlo, loop
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.graph import all_ops, body_of, insert_before, replacing_many, yielded
from xhlo.dialects.ir.shortcuts import new_op
from xhlo.dialects.ir.structural import spelled
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.elements import BY_NAME
from xhlo.driver import status
from xhlo.driver.platforms import PLATFORMS
from xhlo.driver.stages import collect_garbage, passes_to, run_passes
from xhlo.lowering.buffers.bufferize import BufferizePass
from xhlo.lowering.llvm.machine import describe_host
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.llvm.text import Module
from xhlo.lowering.llvm.translate import Kernels, translate_entry, translate_kernels
from xhlo.lowering.schedule.choose import ChooseSchedulesPass
from xhlo.machine.target import ATTRIBUTE, Target
from xhlo.passes.inline import InlinePass
from xhlo.passes.merge_fusions import MergeFusionsPass
from xhlo.passes.repeats.late import InlineLatePass
from xhlo.pipelines import pipeline
from xhlo.runtime.abi import Array
from xhlo.runtime.cache import digest_of, may_keep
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
    kernels: Kernels


_UNITS = Recent[Unit](32 << 20)

_CONTEXT = context()

_SKELETON_SIZES: dict[str, int] = {"loop": 0, "update": 0, "scan": 20, "sort": 200, "topk": 200}

_CONTROL_FLOW = hlo.WhileOp, hlo.ConditionalOp


@cache
def _late_passes(platform: str) -> tuple[list[ModulePass], list[ModulePass]]:
    """Those that work on each fusion or kernel by itself, and those that follow them."""
    passes = pipeline(platform)
    first, end = map([type(step) for step in passes].index, (ChooseSchedulesPass, BufferizePass))
    for_twins = MergeFusionsPass, InlinePass
    return [step for step in passes[first:end] if type(step) not in for_twins], passes[end:]


def compile_by_units(module: ModuleOp, target: Target) -> Program:
    """Translates a module that has no kernels yet. Other cores begin on their code meanwhile."""
    # Each unit chooses its own schedule, and copies of a fusion would only be merged again.
    first = [
        x for x in passes_to("scheduled", module, target.platform) if x != ChooseSchedulesPass()
    ]
    run_passes([InlineLatePass(share=True) if x == InlineLatePass() else x for x in first], module)
    kernels = UnitCompiler(module).launch_all()
    run_passes([InlinePass(), *_late_passes(target.platform)[1]], module)
    return translate_entry(module, kernels)


class UnitCompiler:
    """Works on one module."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, self.target = module, Target.of(module)
        self.setting = f"{self.target!r} {describe_host()}"
        self.attribute, self.shared = module.attributes[ATTRIBUTE], Module()

    def launch_all(self) -> Kernels:
        """Replaces each fusion with launches, and gives their kernels, on which LLVM has begun."""
        twins: dict[Hashable, list[hlo.FusionOp]] = {}
        for op in fusions_of(self.module):
            twins.setdefault(op.form, []).append(op)
        blocks = (function.body.block for function in hlo.functions_of(self.module).values())
        has_control_flow = any(type(op) in _CONTROL_FLOW for block in blocks for op in block.ops)
        kernels: dict[str, Any] = {}
        # The last is a small one, since LLVM's work on it overlaps with nothing.
        largest_first = sorted(twins.items(), key=lambda each: -_size_of(each[1][0]))
        with replacing_many() as replace:
            for number, (form, fusions) in enumerate(largest_first):
                status.report(f"kernel {number + 1} of {len(twins)}")
                is_kept = may_keep(map(type, all_ops(op := fusions[0])))
                unit = self._kept(op, spelled(form)) if is_kept else self._lower(op, str(number))
                PLATFORMS[self.target.platform].begin(unit.kernels, self.target, has_control_flow)
                kernels |= unit.kernels
                for op in fusions:
                    replace(op, _launch(unit, op))
                collect_garbage()  # That is cheapest while the kernel's IR is still in the cache.
        return kernels

    def _kept(self, op: hlo.FusionOp, form: str) -> Unit:
        """The unit from memory or from the disk, or else a new one. Both have it afterwards."""
        key = self.setting, form
        unit = _UNITS.find(key) or self._lower(op, digest_of(form)[:12])
        _UNITS.keep(key, unit, len(form) + sum(kernel.size for kernel in unit.kernels.values()))
        return unit

    def _lower(self, op: hlo.FusionOp, tag: str) -> Unit:
        """Takes the fusion's body. The `tag` ends the kernels' names, and is no other unit's."""
        block = Block(arg_types=op.operand_types)
        regions = [op.detach_region(op.body)]
        alone = new_op(
            hlo.FusionOp, block.args, op.result_types, op.properties, regions, op.location
        )
        block.add_op(alone)
        module = hlo.module_of(block, alone.results)
        module.attributes[ATTRIBUTE] = self.attribute
        for step in _late_passes(self.target.platform)[0]:
            step.apply(_CONTEXT, module)
        ops = body_of(block)
        for kernel in loop.kernels_of(module).values():
            kernel.set(symbol=f"{kernel.symbol}_{tag}")
        for launch in (each for each in ops if isinstance(each, loop.LaunchOp)):
            launch.set(kernel=f"{launch.kernel}_{tag}")
        values = *block.args, *(result for each in ops for result in each.results)
        numbers: dict[SSAValue, int] = {value: number for number, value in enumerate(values)}
        return Unit(
            tuple(_step_of(each, numbers) for each in ops),
            tuple(numbers[value] for value in yielded(hlo.entry_of(module).body)),
            translate_kernels(module, self.shared),
        )


def _size_of(fusion: hlo.FusionOp) -> int:
    """A guess at its code. A skeleton adds as much as some dozens of ops do."""
    size = sum(size_of(op) for stage in fusion.stages or [fusion] for op in stage.block.ops)
    return size + _SKELETON_SIZES.get(fusion.kind, 50)


def _step_of(op: Operation, numbers: Mapping[SSAValue, int]) -> Step:
    assert isinstance(op, IRDLOperation) and not op.regions
    results = (Array(element_of(result).name, shape_of(result)) for result in op.results)
    return Step(type(op), tuple(map(numbers.__getitem__, op.operands)), (*results,), op.properties)


def _launch(unit: Unit, fusion: hlo.FusionOp) -> list[SSAValue]:
    """Puts a unit's steps before a fusion, and gives its results."""
    values = list(fusion.operands)
    for kind, operands, results, properties in unit.steps:
        types = [tensor(array.shape, BY_NAME[array.element]) for array in results]
        op = new_op(kind, [values[k] for k in operands], types, properties.copy())
        values += insert_before(fusion, op)
    return [values[k] for k in unit.results]
