"""The entry function: buffers, control flow and calls to the runtime, as `runtime/abi.py` has them.

A platform subclasses `Host`, and says how to launch a kernel and copy a buffer.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy as shallow_copy
from functools import partial

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation, Region, SSAValue

from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import all_ops, inputs_of
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.blobs import Bytes
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm import arithmetic, control, functions, memory
from xhlo.lowering.llvm.pieces import Piece, piece_of
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.llvm.text import Function, Module, Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator, Unit
from xhlo.machine.target import Target
from xhlo.runtime import abi

KERNEL_RULES = Rules(arithmetic.RULES | memory.RULES | control.RULES | functions.RULES)
"""What all platforms share inside kernels."""

RULES = Rules(KERNEL_RULES)

STEPS_BETWEEN_POLLS = 32

ARGUMENTS, RESULTS, ARENA, CONTEXT = PARAMETERS = [
    Value("ptr", f"%{name}") for name in ("arguments", "results", "arena", "context")
]


def item(code: Function, table: Value, position: int) -> Value:
    """An entry of an array of pointers that stays the same during the call."""
    entry = code.offset(table, "ptr", integer(position))
    return code.effect("ptr", 0, f"load ptr, {entry}, align 8, !invariant.load !{{}}")


def field(code: Function, name: str) -> Value:
    """The pointer that is a field of the call's `abi.Context`."""
    return item(code, CONTEXT, getattr(abi.Context, name).offset // ctypes.sizeof(ctypes.c_void_p))


def poll(code: Function, result: Value) -> None:
    """Returns `result` from the function if the call was cancelled."""

    def ask() -> Values:
        stop = code.call("i32", 0, field(code, "should_stop"), [CONTEXT], " cold")
        code.leave_if(code.compare("ne", stop, integer(0, "i32")), result)
        return []

    flag = code.effect("i64", 0, f"load volatile i64, {CONTEXT}, align 8")
    code.branch(code.compare("ne", flag, integer(0)), ask, list)


def _room_to_pack(code: Function, ops: list[Operation]) -> Value:
    return code.alloca(8 * max(len(op.operands) for op in ops) + 8)


class Host(Translator, ABC):
    """Translates a module's entry function."""

    def __init__(self, module: ModuleOp) -> None:
        unit = Unit(Module(), RULES, Target.of(module), hlo.functions_of(module, with_helpers=True))
        heading = f"i32 @{abi.ENTRY_SYMBOL}({', '.join(map(str, PARAMETERS))}) nounwind"
        super().__init__(unit, Function(unit.module, abi.ENTRY_SYMBOL, heading))
        self.entry = hlo.entry_of(module)
        self.constants: list[Bytes] = []
        self.externs: list[abi.Extern] = []
        self.inlined: dict[str, Piece] = {}
        self.arena_bytes = 0
        self.steps_written = 0
        self.addresses: dict[SSAValue, Callable[[], Value]] = {}
        """What writes a buffer's address at each use. Thousands held at once would slow LLVM."""
        self.apart: set[Operation] = set()
        """The loops that get functions of their own. Their results must be unused."""
        self._packed = _room_to_pack(self.code, ops := all_ops(self.entry))
        self.launches = [op for op in ops if isinstance(op, loop.LaunchOp)]

    @abstractmethod
    def launch(self, op: loop.LaunchOp) -> None: ...

    @abstractmethod
    def copy(self, op: loop.CopyOp) -> None: ...

    def run(self, region: Region, arguments: Values = ()) -> Values:
        """Each step of a loop begins with a look at whether the call was cancelled."""
        if isinstance(op := region.parent, loop.ForOp | scf.WhileOp) and region is op.regions[0]:
            self.poll()
        return super().run(region, arguments)

    def translate(self) -> Program:
        arena = self.entry.attributes.get(loop.ARENA)
        if not isinstance(arena, SettingAttr):
            raise InvalidProgramError("the module is not at stage buffers")
        count = sum(isinstance(arg.type, TensorType) for arg in self.entry.args)
        for k, arg in enumerate(self.entry.args):
            place = (ARGUMENTS, k) if k < count else (RESULTS, k - count)
            self.addresses[arg] = partial(item, self.code, *place)
        self.arena_bytes = arena.data
        if all(op in self.apart for op in self.entry.body.ops if op.regions):
            # With no control flow it only passes addresses on, which is not worth optimising.
            self.code.heading += " optnone noinline"
        self.run(self.entry.body)
        self.code.line(f"ret {integer(abi.Status.OK, 'i32')}")
        entry = piece_of(self.unit.module, abi.ENTRY_SYMBOL, self.inlined.values(), is_public=True)
        return Program(entry, self.arena_bytes, self.constants, self.externs)

    def call_apart(self, op: Operation) -> None:
        """Writes a loop as a function, which is a piece, and so is compiled once if it repeats."""
        outer = {value: self[value] for value in inputs_of(op)}
        passed = [value for value in outer if outer[value].name.startswith("%")]
        name, parameters = (
            f"loop.{len(self.unit.module.parts)}",
            functions.parameters_for([outer[value] for value in passed]),
        )
        inner = shallow_copy(self)
        inner.code = Function(
            self.unit.module, name, functions.heading("i32", name, [*parameters, ARENA, CONTEXT])
        )
        inner.values, inner.addresses = outer | dict(zip(passed, parameters, strict=True)), {}
        inner.steps_written, inner._packed = 0, _room_to_pack(inner.code, all_ops(op))
        KERNEL_RULES[type(op)](op, inner)
        inner.code.line(f"ret {integer(abi.Status.OK, 'i32')}")
        self.check(
            self.code.call("i32", 0, name, [*map(outer.__getitem__, passed), ARENA, CONTEXT])
        )

    def __getitem__(self, value: SSAValue) -> Value:
        return self.addresses[value]() if value in self.addresses else self.values[value]

    def pack(self, pointers: Values) -> Value:
        """Stores pointers in an array on the stack, and gives it. The next call reuses it."""
        for position, pointer in enumerate(pointers):
            self.code.store(pointer, self.code.offset(self._packed, "ptr", integer(position)), 8)
        return self._packed

    def check(self, status: Value) -> None:
        """Ends the run unless `status` is OK."""
        self.code.leave_if(self.code.compare("ne", status, integer(0, "i32")), status)

    def count_step(self) -> None:
        """Polls now and then. That also keeps basic blocks short, on which LLVM is quadratic."""
        self.steps_written += 1
        if self.steps_written % STEPS_BETWEEN_POLLS == 0:
            self.poll()

    def poll(self) -> None:
        poll(self.code, integer(abi.Status.CANCELLED, "i32"))


@RULES.of(loop.ForOp, scf.WhileOp)
def repeat(op: Operation, host: Host) -> Value | Values | None:
    if op not in host.apart:
        return KERNEL_RULES[type(op)](op, host)
    with host.code.scope():
        return host.call_apart(op)


@RULES.of(loop.LaunchOp)
def launch(op: loop.LaunchOp, host: Host) -> None:
    host.count_step()
    with host.code.scope():
        host.launch(op)


@RULES.of(loop.CopyOp)
def copy(op: loop.CopyOp, host: Host) -> None:
    host.count_step()
    with host.code.scope():
        host.copy(op)


@RULES.of(loop.AllocOp)
def alloc(op: loop.AllocOp, host: Host) -> Value | None:
    if op.space != "arena":
        return memory.alloc(op, host)
    if op.offset < 0:
        raise InvalidProgramError("loop-assign-offsets must run first")
    host.addresses[op.result] = partial(host.code.offset, ARENA, "i8", integer(op.offset))


@RULES.of(loop.BorrowOp)
def borrow(op: loop.BorrowOp, host: Host) -> None:
    host.addresses[op.result] = lambda: host.code.offset(host[op.lender], "i8", integer(op.offset))


@RULES.of(hlo.ConstantOp)
def constant(op: hlo.ConstantOp, host: Host) -> None:
    position = len(host.constants)
    host.constants.append(op.array.tobytes() if op.is_splat else op.literal.data[1])
    host.addresses[op.result] = lambda: item(host.code, field(host.code, "constants"), position)


@RULES.of(loop.ExternOp)
def extern(op: loop.ExternOp, host: Host) -> None:
    shaped = zip(op.operands, op.operand_shapes, strict=True)
    arrays = tuple(abi.Array(element_of(value).name, shape) for value, shape in shaped)
    count = len(arrays) - op.result_count
    inputs, outputs = op.operands[:count], op.operands[count:]
    aliases = tuple((k, inputs.index(each)) for k, each in enumerate(outputs) if each in inputs)
    code, externs, buffers = host.code, host.externs, [host[x] for x in op.operands]
    table, position = field(code, "externs"), 2 * len(externs)
    types = arrays[:count], arrays[count:]
    externs.append(abi.Extern(op.target, op.config, *types, aliases, op.declared_shapes))
    arguments = [item(code, table, position + 1), host.pack(buffers), CONTEXT]
    host.check(code.call("i32", 0, item(code, table, position), arguments))
