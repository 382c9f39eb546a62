"""Translates the CPU's kernels. The code of one depends on nothing but its body and the target."""

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Division, Expr
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.buffers.assign_offsets import LARGEST_ON_STACK
from xhlo.lowering.cpu.fourier import stages
from xhlo.lowering.llvm import control, functions
from xhlo.lowering.llvm.host import CONTEXT, KERNEL_RULES, poll
from xhlo.lowering.llvm.pieces import Piece, piece_of
from xhlo.lowering.llvm.text import Function, Module, Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator, Unit
from xhlo.lowering.vector.rules import vectorizing
from xhlo.machine.target import Target

BEGIN, END, CLOSURE = Value("i64", "%begin"), Value("i64", "%end"), Value("ptr", "%closure")

VOID = Value("void", "")

MOST_INLINED_SCRATCH = 4096
"""Bytes. The buffers of inlined kernels add up in one frame."""

RULES = Rules(KERNEL_RULES | stages.RULES)
RULES[loop.PollOp] = lambda op, t: poll(t.code, VOID)


@dataclass(frozen=True)
class CpuKernel:
    """A kernel's function, and all that the entry function has to know to call it."""

    code: Piece
    tasks: int | None
    """The steps of its parallel loop. With one, the function is an `abi.Task`, whose closure holds
    the buffers. Without, it takes them as arguments."""
    polls: bool
    """Whether it takes the context after the buffers, to see if the call was cancelled."""
    may_be_inlined: bool
    """Whether it could gain by that: a buffer on the stack can then stay in registers."""
    instructions: float
    """Roughly how many a launch runs."""

    @property
    def size(self) -> int:
        return sum(len(piece.definition) for piece in self.code.linked())


def translate_kernels(module: ModuleOp, shared: Module) -> dict[str, CpuKernel]:
    """`shared` keeps the scalar functions that have been written, such as those of `sin`."""
    unit = Unit(
        shared, _VECTORIZING, Target.of(module), hlo.functions_of(module, with_helpers=True)
    )
    return {name: _translate(kernel, unit) for name, kernel in loop.kernels_of(module).items()}


def _translate(kernel: loop.KernelOp, unit: Unit) -> CpuKernel:
    ops, parallel = all_ops(kernel), _parallel_loop(kernel)
    buffers = [Value("ptr", f"%buffer{arg.index}") for arg in kernel.block.args]
    pointers = [*buffers, *(context := _context_for(ops))]
    heading = functions.heading("void", "kernel", [CLOSURE, BEGIN, END] if parallel else pointers)
    code = Function(unit.module, "kernel", heading, is_for_cpu=True)
    for k, pointer in enumerate(pointers if parallel else ()):
        code.line(f"{pointer.name} = load ptr, {code.offset(CLOSURE, 'ptr', integer(k))}, align 8")
    Translator(unit, code).run(kernel.body, buffers)
    code.line("ret void")
    scratch = sum(bytes_of(op.result) for op in ops if isinstance(op, loop.AllocOp))
    has_small_buffer = any(bytes_of(arg) <= LARGEST_ON_STACK for arg in kernel.block.args)
    return CpuKernel(
        replace(piece_of(unit.module, "kernel"), name=kernel.symbol),
        parallel and (parallel.trip_count or 0),
        bool(context),
        has_small_buffer and not parallel and scratch <= MOST_INLINED_SCRATCH,
        _instructions(kernel, unit.target),
    )


def _instructions(op: Operation, target: Target) -> float:
    count = 1.0
    for region in op.regions:
        count += sum([_instructions(each, target) if each.regions else 1 for each in region.ops])
    if isinstance(op, loop.LoopOp):
        steps = max(min((stop - op.start).high for stop in op.stops), 0)
        return count * ceil_div(steps, min(op.lanes or 1, target.lanes))
    return count


def _context_for(ops: list[Operation]) -> list[Value]:
    """The extra parameter that a kernel or an outlined body takes if it holds a `loop.poll`."""
    return [CONTEXT] if loop.PollOp in map(type, ops) else []


def _parallel_loop(kernel: loop.KernelOp) -> loop.ForOp | None:
    """The loop whose steps the threads divide. Each thread runs all the rest of the kernel."""
    loops = (op for op in kernel.block.ops if isinstance(op, loop.ForOp))
    return next((op for op in loops if op.kind == "parallel"), None)


def _task(op: loop.ForOp, t: Translator, number: Value) -> Values:
    """Writes one step of the parallel loop, beginning with all divisions of its counter.

    LLVM would not hoist those out of the branches of inner loops.
    """
    t.values[op.counter], counter = number, {loop.var_of(op.counter)}
    users = (use.operation for use in op.counter.uses)
    indices = (user.index for user in users if isinstance(user, loop.IndexingOp))
    for atom in dict.fromkeys(atom for index in indices for expr in index for atom in expr.terms):
        if isinstance(atom, Division) and set(atom.dividend.variables()) == counter:
            t.evaluate(Expr(0, {atom: 1}))
    return t.run(op.body, [number])


@RULES.of(loop.ForOp)
def for_loop(op: loop.ForOp, t: Translator) -> Values:
    kernel = op.parent_op()
    if op.kind == "parallel" and isinstance(kernel, loop.KernelOp) and op is _parallel_loop(kernel):
        return t.code.count(BEGIN, END, 1, [], lambda i, _: _task(op, t, i), runs=True)
    return control.for_loop(op, t)


@RULES.of(loop.OutlineOp)
def outline(op: loop.OutlineOp, t: Translator) -> None:
    name, context = f"outlined.{len(t.unit.module.parts)}", _context_for(all_ops(op))
    code = Function(t.unit.module, name, "", is_for_cpu=True)
    arguments, _ = functions.outline(op.body, [], t, code)
    code.line("ret void")
    parameters = [*functions.parameters_for(arguments), *context]
    code.heading = functions.heading("void", name, parameters) + " noinline"
    t.code.call("void", 0, name, [*arguments, *context])
    if context:
        poll(t.code, VOID)


_VECTORIZING = vectorizing(RULES)
