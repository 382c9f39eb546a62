"""The CPU's entry function. Kernels are functions beside it, and threads share a parallel loop."""

from collections import Counter

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.dialects.index import Division, Expr
from xhlo.dialects.ir.graph import all_ops, captured
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import bytes_of
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm import control, memory
from xhlo.lowering.llvm.host import CONTEXT, KERNEL_RULES, Host, poll
from xhlo.lowering.llvm.text import Function, Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator, Unit, llvm_type

BEGIN, END, CLOSURE = Value("i64", "%begin"), Value("i64", "%end"), Value("ptr", "%closure")

VOID, NULL = Value("void", ""), Value("ptr", "null")

RULES = Rules(KERNEL_RULES)

RULES[loop.PollOp] = lambda op, t: poll(t.code, VOID)


def _context_for(op: Operation) -> list[Value]:
    """What the function of a kernel or an outlined body needs to poll, if it does."""
    return [CONTEXT] if any(isinstance(inner, loop.PollOp) for inner in all_ops(op)) else []


def parallel_loop(kernel: loop.KernelOp) -> loop.ForOp | None:
    """The loop that threads share. Each runs whatever else stands at the top of the kernel."""
    loops = (op for op in kernel.block.ops if isinstance(op, loop.ForOp))
    return next((op for op in loops if op.kind == "parallel"), None)


def _has_scratch(kernel: loop.KernelOp) -> bool:
    """Inlined, such kernels would add up their scratch in one frame."""
    allocs = (op for op in all_ops(kernel) if isinstance(op, loop.AllocOp))
    return sum(bytes_of(op.result) for op in allocs) > 4096


def _task(op: loop.ForOp, t: Translator, number: Value) -> Values:
    """Divides the task's number up first. LLVM would leave that in the branches of inner loops."""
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
    if t.lanes.count:
        raise InvalidProgramError("loop.outline cannot stand in a vector loop", place_of(op))
    module, known = t.unit.module, {value: t[value] for value in captured(op.body)}
    passed = {value: known[value] for value in known if known[value].name.startswith("%")}
    parameters = {v: passed[v]._replace(name=f"%outer{k}") for k, v in enumerate(passed)}
    name = f"outlined.{len(module.parts)}"
    context = _context_for(op)
    listed = ", ".join(map(str, [*parameters.values(), *context]))
    heading = f"internal void @{name}({listed}) noinline nounwind"
    callee = Translator(t.unit, Function(module, name, heading))
    callee.values = known | parameters
    callee.run(op.body)
    callee.code.line("ret void")
    t.code.call("void", 0, name, [*passed.values(), *context])
    if context:
        poll(t.code, VOID)


class CpuHost(Host):
    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module)
        self.kernel_unit = Unit(self.unit.module, RULES, self.unit.target, self.unit.functions)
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
            arguments = [self.field("pool"), *job, CONTEXT if context else NULL]
            self.code.call("void", 0, self.field("parallel_for"), arguments)
        if context:
            self.poll()

    def _define(self, kernel: loop.KernelOp, is_parallel: bool) -> None:
        module, name = self.unit.module, kernel.symbol
        context = self.contexts[name]
        buffers = [Value("ptr", f"%buffer{k}") for k in range(len(kernel.block.args))]
        parameters = [
            str(buffer) if k in self.overlapping[name] else f"ptr noalias {buffer.name}"
            for k, buffer in enumerate(buffers)
        ] + [str(value) for value in [*context, *[BEGIN, END] * is_parallel]]
        code = Function(module, name, f"internal void @{name}({', '.join(parameters)}) nounwind")
        Translator(self.kernel_unit, code).run(kernel.body, buffers)
        code.line("ret void")
        if is_parallel:
            heading = f"internal void @{name}_task({CLOSURE}, {BEGIN}, {END}) nounwind"
            task = Function(module, f"{name}_task", heading)
            entries = [
                task.offset(CLOSURE, "ptr", integer(k)) for k in range(len(buffers + context))
            ]
            task.call(
                "void", 0, name, [*(task.load("ptr", entry, 8) for entry in entries), BEGIN, END]
            )
            task.line("ret void")

    def copy(self, op: loop.CopyOp) -> None:
        arguments = [
            self[op.target],
            self[op.source],
            integer(bytes_of(op.target)),
            integer(0, "i1"),
        ]
        self.code.call("void", 0, "llvm.memmove.p0.p0.i64", arguments)

    def read(self, op: loop.LoadOp) -> Value:
        stored = memory.load_lanes(memory.locate(op, self), self)
        return memory.from_memory(stored, llvm_type(op.result.type), self)
