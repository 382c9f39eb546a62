"""The CPU's entry function. Kernels are functions beside it, and threads share a parallel loop."""

from collections import Counter
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.dialects.index import Division, Expr
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of
from xhlo.lowering.llvm import control, functions
from xhlo.lowering.llvm.host import CONTEXT, KERNEL_RULES, Host, field, poll
from xhlo.lowering.llvm.text import Function, Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator
from xhlo.lowering.vector.rules import vectorizing

BEGIN, END, CLOSURE = Value("i64", "%begin"), Value("i64", "%end"), Value("ptr", "%closure")

VOID, NULL = Value("void", ""), Value("ptr", "null")

RULES = Rules(KERNEL_RULES)
RULES[loop.PollOp] = lambda op, t: poll(t.code, VOID)


def _context_for(op: Operation) -> list[Value]:
    """The extra parameter that a kernel or an outlined body takes if it holds a `loop.poll`."""
    return [CONTEXT] if any(isinstance(inner, loop.PollOp) for inner in all_ops(op)) else []


def parallel_loop(kernel: loop.KernelOp) -> loop.ForOp | None:
    """The loop whose steps the threads divide. Each thread runs all the rest of the kernel."""
    loops = (op for op in kernel.block.ops if isinstance(op, loop.ForOp))
    return next((op for op in loops if op.kind == "parallel"), None)


def _has_scratch(kernel: loop.KernelOp) -> bool:
    """Whether it has large buffers of its own, which would add up in one frame if inlined."""
    allocs = (op for op in all_ops(kernel) if isinstance(op, loop.AllocOp))
    return sum(bytes_of(op.result) for op in allocs) > 4096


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
    if op.kind == "parallel" and isinstance(kernel, loop.KernelOp) and op is parallel_loop(kernel):
        return t.code.count(BEGIN, END, 1, [], lambda i, _: _task(op, t, i), runs=True)
    return control.for_loop(op, t)


@RULES.of(loop.OutlineOp)
def outline(op: loop.OutlineOp, t: Translator) -> None:
    name, context = f"outlined.{len(t.unit.module.parts)}", _context_for(op)
    arguments, _ = functions.outline(op.body, [], t, code := Function(t.unit.module, name, ""))
    code.line("ret void")
    parameters = [*functions.parameters_for(arguments), *context]
    code.heading = functions.heading("void", name, parameters) + " noinline"
    t.code.call("void", 0, name, [*arguments, *context])
    if context:
        poll(t.code, VOID)


class CpuHost(Host):
    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module)
        self.kernel_unit = replace(self.unit, rules=vectorizing(RULES))
        self.uses = Counter(op.kernel for op in self.launches)
        self.contexts = {name: _context_for(kernel) for name, kernel in self.kernels.items()}

    def launch(self, op: loop.LaunchOp) -> None:
        kernel = self.kernels[op.kernel]
        context, shared = self.contexts[op.kernel], parallel_loop(kernel)
        pointers = [*(self[value] for value in op.operands), *context]
        if kernel.symbol not in self.unit.module.parts:
            self._define(kernel, is_parallel=shared is not None)
        if shared is None:
            # Inlined, a kernel on buffers of the stack can keep them in registers.
            owners = (value.owner for value in op.operands)
            on_stack = any(isinstance(o, loop.AllocOp) and o.space == "private" for o in owners)
            is_inlined = on_stack and self.uses[op.kernel] <= 4 and not _has_scratch(kernel)
            attribute = " alwaysinline" if is_inlined else ""
            self.code.call("void", 0, kernel.symbol, pointers, attribute)
        elif shared.trip_count:
            task = Value("ptr", f"@{kernel.symbol}_task")
            job = task, self.pack(pointers), integer(shared.trip_count)
            arguments = [field(self.code, "pool"), *job, CONTEXT if context else NULL]
            self.code.call("void", 0, field(self.code, "parallel_for"), arguments)
        if context:
            self.poll()

    def _define(self, kernel: loop.KernelOp, is_parallel: bool) -> None:
        """Writes a kernel, and for a parallel one the function that the thread pool calls."""
        module, name, context = self.unit.module, kernel.symbol, self.contexts[kernel.symbol]
        buffers, declared = self.parameters(kernel)
        parameters = [*declared, *context, *[BEGIN, END] * is_parallel]
        code = Function(module, name, functions.heading("void", name, parameters))
        Translator(self.kernel_unit, code).run(kernel.body, buffers)
        code.line("ret void")
        if is_parallel:
            heading = functions.heading("void", f"{name}_task", [CLOSURE, BEGIN, END])
            task = Function(module, f"{name}_task", heading)
            entries = map(integer, range(len(buffers + context)))
            pointers = [task.load("ptr", task.offset(CLOSURE, "ptr", k), 8) for k in entries]
            task.call("void", 0, name, [*pointers, BEGIN, END])
            task.line("ret void")

    def copy(self, op: loop.CopyOp) -> None:
        arguments = [self[op.target], self[op.source], integer(bytes_of(op.target))]
        self.code.call("void", 0, "llvm.memmove.p0.p0.i64", [*arguments, integer(0, "i1")])
