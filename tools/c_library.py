"""A program and the runtime in one object file, which exports a single C function."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from xhlo.dialects.hlo.bounded import SIZE_ERROR
from xhlo.dialects.types.blobs import Bytes
from xhlo.dialects.types.counts import round_up
from xhlo.errors import ArgumentError
from xhlo.lowering.llvm.machine import Machine
from xhlo.lowering.llvm.program import Program
from xhlo.machine.processors import architecture_of
from xhlo.machine.target import Target
from xhlo.runtime import custom_calls
from xhlo.runtime.abi import ALIGNMENT, ENTRY_SYMBOL, Extern, Status
from xhlo.runtime.externs import RNG_STATE, check_rng_state
from xhlo.runtime.language.translator import declaration, translate
from xhlo.runtime.native.externs import RngState, rng_state
from xhlo.runtime.native.standalone import enter
from xhlo.runtime.signature import Signature

_RUNTIME = {"xhlo_enter": enter, "xhlo_rng_state": rng_state}


def is_c_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) is not None


def can_link(target: str) -> bool:
    """Whether a custom call can be left to the linker. Those into SciPy and Python cannot."""
    needs_python = target in custom_calls.BUILT_IN or re.fullmatch(
        r"xla_.*python.*callback", target
    )
    return target in (RNG_STATE, SIZE_ERROR) or (
        is_c_name(target) and not needs_python and target != "run"
    )


def object_code(name: str, program: Program, signature: Signature, target: Target) -> bytes:
    machine = Machine(target)
    if "linux" not in machine.triple:
        raise ArgumentError(f"libraries are made only for Linux, not for {machine.triple}")
    module = machine.optimize(machine.parse(program.host_ir))
    runtime = translate(_RUNTIME, architecture_of(machine.triple))
    glue = [declaration(*each) for each in _RUNTIME.items()]
    constants = _Constants(program.constants)
    glue += *constants.placeholder(), *_data(program), *_entry_point(signature)
    # With the prefix, a module cannot name a function of libc, such as `system`, as its target.
    public = {f"xhlo.user.{call}": f"{name}_{call}" for call in targets_of(program.externs)}
    parts = "\n".join(glue), str(machine.optimize(machine.parse(runtime)))
    machine.link(module, parts, public | {"xhlo.run": f"{name}_run"})
    return constants.written_into(machine.object_code(module))


class _Constants:
    """LLVM only leaves room for the constants, with a mark at its start. They are copied in."""

    def __init__(self, constants: Sequence[Bytes]) -> None:
        self._constants, self._mark = constants, os.urandom(32)
        *self._starts, self._size = accumulate(map(_padded, constants), initial=0)

    def placeholder(self) -> Iterator[str]:
        if self._constants:
            mark, rest = len(self._mark), f"[{self._size - len(self._mark)} x i8]"
            room = f"{{[{mark} x i8], {rest}}} {{{_bytes(self._mark)}, {rest} zeroinitializer}}"
            yield f"@xhlo.room = private constant {room}, align {ALIGNMENT}"
        starts = [f"getelementptr (i8, ptr @xhlo.room, i64 {start})" for start in self._starts]
        yield _table("constants", starts)

    def written_into(self, code: bytes) -> bytes:
        if not self._constants:
            return code
        room = code.index(self._mark)
        parts: list[Bytes] = [code[:room]]
        for data in self._constants:
            parts += data, bytes(_padded(data) - len(data))
        return b"".join([*parts, code[room + self._size :]])


def _padded(data: Bytes) -> int:
    return round_up(len(data) or 1, ALIGNMENT)


def _entry_point(signature: Signature) -> Iterator[str]:
    groups = {"argument": signature.flat_parameters, "result": signature.flat_results}
    pointers = [f"ptr %{role}{k}" for role, arrays in groups.items() for k in range(len(arrays))]
    yield f"declare i32 @{ENTRY_SYMBOL}(ptr, ptr, ptr, ptr)"
    yield f"define i32 @xhlo.run({', '.join([*pointers, 'ptr %scratch'])}) {{"
    for role, arrays in groups.items():
        yield f"%{role}s = alloca ptr, i64 {len(arrays)}"
        for k in range(len(arrays)):
            yield f"%{role}{k}.at = getelementptr ptr, ptr %{role}s, i64 {k}"
            yield f"store ptr %{role}{k}, ptr %{role}{k}.at"
    for argument, result in signature.donated:
        pair = f"ptr %result{result}, ptr %argument{argument}"
        size = signature.flat_results[result].nbytes
        yield f"call void @llvm.memmove.p0.p0.i64({pair}, i64 {size}, i1 false)"
    buffers = "ptr %arguments, ptr %results, ptr %scratch, ptr @xhlo.constants, ptr @xhlo.externs"
    yield f"%status = call i32 @xhlo_enter(ptr @{ENTRY_SYMBOL}, {buffers})"
    yield "ret i32 %status }"


def _data(program: Program) -> Iterator[str]:
    """The table of externs that the context points to."""
    yield f"@xhlo.rng_state = private global {_bytes(bytes(RngState()))}, align 8"
    for target in targets_of(program.externs):
        yield f"declare i32 @xhlo.user.{target}(ptr, ptr)"
    entries: list[str] = []
    for k, call in enumerate(program.externs):
        if call.target == RNG_STATE:
            check_rng_state(call)
            entries += ["@xhlo_rng_state", "@xhlo.rng_state"]
        elif call.target == SIZE_ERROR:
            yield f"define private i32 @xhlo.fail{k}(ptr, ptr, ptr) {{ ret i32 {Status.FAILED:d} }}"
            entries += [f"@xhlo.fail{k}", "null"]
        else:
            # With its config as the state, a C function is an extern that ignores the context.
            config = custom_calls.CConfig(call.config)
            yield f"@xhlo.config{k} = private constant {_bytes(config.memory.raw)}, align 8"
            start = f"getelementptr (i8, ptr @xhlo.config{k}, i64 {config.START})"
            entries += [f"@xhlo.user.{call.target}", start]
    yield _table("externs", entries)


def targets_of(externs: Sequence[Extern]) -> list[str]:
    """The custom calls that the user has to define."""
    return sorted({call.target for call in externs} - {RNG_STATE, SIZE_ERROR})


def _table(name: str, pointers: Sequence[str]) -> str:
    items = ", ".join(f"ptr {pointer}" for pointer in pointers)
    return f"@xhlo.{name} = private constant [{len(pointers)} x ptr] [{items}]"


def _bytes(data: bytes) -> str:
    digits = data.hex("\\")
    return f'[{len(data)} x i8] c"\\{digits}"' if data else "[0 x i8] zeroinitializer"
