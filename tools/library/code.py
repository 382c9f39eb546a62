"""The object file: all variants, the runtime, and the tables that tie them to their weights."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import BinaryIO

from xhlo.dialects.hlo import SIZE_ERROR
from xhlo.driver import status
from xhlo.driver.compiler import lower
from xhlo.lowering.llvm.machine import Machine
from xhlo.lowering.llvm.program import Program
from xhlo.machine.levels import level_of
from xhlo.machine.processors import architecture_of
from xhlo.machine.target import Target
from xhlo.runtime import custom_calls
from xhlo.runtime.abi import ALIGNMENT, ENTRY_SYMBOL, Extern
from xhlo.runtime.externs import RNG_STATE, check_rng_state
from xhlo.runtime.language.layouts import Struct
from xhlo.runtime.language.translator import declaration, translate
from xhlo.runtime.native import standalone
from xhlo.runtime.native.externs import RngState, rng_state
from xhlo.runtime.native.features import DETECTORS
from xhlo.tools.library import elf
from xhlo.tools.library.functions import Function, Variant, users_calls
from xhlo.tools.library.weights import Form, Moves, Room, Store, converter

_PUBLIC = {
    "processor": standalone.processor,
    "set_threads": standalone.set_threads,
    "end_threads": standalone.end_threads,
}

_CALLED = {
    "xhlo_enter": standalone.enter,
    "xhlo_rng_state": rng_state,
    "xhlo_refuse_size": standalone.refuse_size,
}

_MARK = hashlib.sha256(b"the weights go here").digest()


def write_object(
    file: BinaryIO, name: str, functions: Sequence[Function], targets: Mapping[str, Target]
) -> None:
    """`targets` are by the names of their processors. The weights are packed for the first."""
    triple = next(iter(targets.values())).triple
    linker, machine = _Linker(targets, triple), Machine(Target(triple=triple))
    variants = {
        (function.prefix, cpu): linker.variant(function.variants[cpu], cpu)
        for cpu in targets
        for function in functions
    }
    public = {f"xhlo_{each}": f"{name}_{each}" for each in _PUBLIC}
    for number, function in enumerate(functions):
        table = linker.data(
            chain(*(variants[function.prefix, x] for x in linker.best_first)), "global"
        )
        linker.lines += _entry_point(f"xhlo.run{number}", function, table)
        public[f"xhlo.run{number}"] = f"{function.prefix}_run"
    # With the prefix, a module cannot name a function of libc, such as `system`, as its target.
    for call in users_calls(functions):
        linker.lines.append(f"declare i32 @xhlo.user.{call}(ptr, ptr)")
        public[f"xhlo.user.{call}"] = f"{name}_{call}"
    status.report("generating code")
    module = machine.parse(linker.tables())
    machine.link(module, [*_runtime(architecture_of(triple)), *linker.programs], public)
    code, room = machine.object_code(machine.optimize(module)), linker.store.room
    status.report("packing weights")
    if room.size:
        elf.write(file, code, _MARK, room.size, room.contents())
    else:
        file.write(code)


def _runtime(architecture: str) -> list[str]:
    exports = _CALLED | {f"xhlo_{name}": function for name, function in _PUBLIC.items()}
    return [
        translate(x, architecture) for x in (exports, {"xhlo_features": DETECTORS[architecture]})
    ]


class _Linker:
    """Writes the structs of `standalone` in LLVM IR, as lists of fields with their types."""

    def __init__(self, targets: Mapping[str, Target], triple: str) -> None:
        self._targets, self._architecture = targets, architecture_of(triple)
        self._levels = {cpu: level_of(triple, cpu) for cpu in targets}
        self.best_first = sorted(targets, key=lambda cpu: -self._levels[cpu].needs)
        self.lines, self.programs, self.store = list[str](), list[str](), Store()
        self._repacked = defaultdict[str, Room](Room)
        """By processor. A process uses only one, so their rooms are the same memory."""
        self._repackings: dict[tuple[Form, str], str] = {}
        self._converters: dict[tuple[Moves, Moves, str], list[str]] = {}
        self._arena_bytes = 0

    def data(self, fields: Iterable[str], kind: str = "constant") -> str:
        """Defines fields of 8 bytes in a row, and gives a field that points to them."""
        return self._define(f"{kind} {_record(fields)}")

    def _define(self, definition: str) -> str:
        self.lines.append(f"{(name := f'@xhlo.data{len(self.lines)}')} = private {definition}")
        return f"ptr {name}"

    def variant(self, variant: Variant, cpu: str) -> list[str]:
        constants = list(map(Form, variant.program.constants))
        steps = (self._repacking(form, cpu) for form in (*variant.weights, *constants))
        repackings = list(dict.fromkeys(filter(None, steps)))
        return _fields(
            standalone.Variant,
            code=self._code(variant.program, cpu),
            weight_count=f"i64 {len(variant.weights)}",
            weights=self.data([self._address(form, cpu) for form in variant.weights]),
            repacking_count=f"i64 {len(repackings)}",
            repackings=self.data(repackings),
            is_ready="i64 0",
        )

    def _code(self, program: Program, cpu: str) -> list[str]:
        """Each function says which instructions it may use, so one module can hold them all."""
        level, symbol = self._levels[cpu], f"@xhlo.main{len(self.programs)}"
        marks = f'"target-cpu"="{level.base}" "target-features"="{level.extra}" "tune-cpu"="{cpu}"'
        ir = re.sub(r"(?m)^(define .*) \{$", rf"\1 {marks} {{", program.host_ir)
        # Without SSE4.1 this is a call, which musl and older glibcs lack. We round to nearest.
        ir = ir.replace("@llvm.roundeven.", "@llvm.nearbyint.")
        self.programs.append(ir.replace(f"@{ENTRY_SYMBOL}(", f"{symbol}("))
        self.lines.append(f"declare i32 {symbol}(ptr, ptr, ptr, ptr)")
        return _fields(
            standalone.Code,
            main=f"ptr {symbol}",
            constants=self.data([self._address(Form(data), cpu) for data in program.constants]),
            externs=self.data(chain(*map(self._extern, program.externs))),
        )

    def _address(self, form: Form, cpu: str) -> str:
        if form in self._repacked[cpu].offsets:
            return _offset("ptr @xhlo.repacked", self._repacked[cpu].offsets[form])
        self.store.room.add(form)
        return _offset("ptr @xhlo.weights", self.store.room.offsets[form])

    def _repacking(self, form: Form, cpu: str) -> str:
        """What makes a form, unless it is in the file."""
        if (source := self.store.source_of(form)) == form:
            return ""
        if (key := (source.moves, form.moves, cpu)) not in self._converters:
            program = lower(converter(source.moves, form.moves), self._targets[cpu])
            self._arena_bytes = max(self._arena_bytes, program.arena_bytes)
            self._converters[key] = self._code(program, cpu)
        if (form, cpu) not in self._repackings:
            self._repacked[cpu].add(form)
            fields = _fields(
                standalone.Repacking,
                code=self._converters[key],
                source=self._address(source, cpu),
                result=self._address(form, cpu),
                arena="ptr @xhlo.arena",
                is_done="i64 0",
            )
            self._repackings[form, cpu] = self.data(fields, "global")
        return self._repackings[form, cpu]

    def _extern(self, call: Extern) -> tuple[str, str]:
        if call.target == RNG_STATE:
            check_rng_state(call)
            return "ptr @xhlo_rng_state", "ptr @xhlo.rng_state"
        if call.target == SIZE_ERROR:
            return "ptr @xhlo_refuse_size", "ptr null"
        # With its config as the state, a C function is an extern that ignores the context.
        config = custom_calls.CConfig(call.config)
        state = self._define(f"constant {_bytes(config.memory.raw)}, align 8")
        return f"ptr @xhlo.user.{call.target}", _offset(state, config.START)

    def tables(self) -> str:
        """The whole module, once all variants have been added."""
        names = [self._define(f"constant {_bytes(x.encode() + bytes(1))}") for x in self.best_first]
        needs = [self._levels[cpu].needs for cpu in self.best_first]
        processors = [
            _fields(standalone.Processor, name=name, needs=f"i64 {int(features)}")
            for name, features in zip([*names, "ptr null"], [*needs, 0], strict=True)
        ]
        # On x86-64, large sections lie after the others, which code can then still reach.
        section = ".lrodata" if self._architecture == "x86_64" else ".rodata.weights"
        large = f'code_model "large", align {ALIGNMENT}'
        repacked = max((room.size for room in self._repacked.values()), default=0)
        zeros = {"repacked": repacked, "arena": self._arena_bytes}
        return "\n".join(
            [
                *self.lines,
                *(declaration(*each) for each in _CALLED.items()),
                f"@xhlo_processors = constant {_record(chain(*processors))}",
                f"@xhlo.rng_state = private global {_bytes(bytes(RngState()))}, align 8",
                f'@xhlo.weights = private constant {_bytes(_MARK)}, section "{section}", {large}',
                *(
                    f"@xhlo.{name} = private global [{size} x i8] zeroinitializer, {large}"
                    for name, size in zeros.items()
                ),
            ]
        )


def _fields(layout: type[Struct], **fields: str | list[str]) -> list[str]:
    """Those of a struct, in its order. A list is a struct inside it."""
    ordered = (fields[name] for name in layout.field_types)
    return [field for each in ordered for field in ([each] if isinstance(each, str) else each)]


def _record(fields: Iterable[str]) -> str:
    values = list(fields)
    return f"{{{', '.join(value.split()[0] for value in values)}}} {{{', '.join(values)}}}"


def _offset(base: str, offset: int) -> str:
    return f"ptr getelementptr (i8, {base}, i64 {offset})"


def _entry_point(symbol: str, function: Function, variants: str) -> Iterable[str]:
    signature = function.signature
    groups = {"argument": signature.flat_parameters, "result": signature.flat_results}
    pointers = [f"ptr %{role}{k}" for role, arrays in groups.items() for k in range(len(arrays))]
    yield f"define i32 @{symbol}({', '.join([*pointers, 'ptr %scratch'])}) {{"
    for role, arrays in groups.items():
        yield f"%{role}s = alloca ptr, i64 {len(arrays)}"
        for k in range(len(arrays)):
            yield f"%{role}{k}.at = getelementptr ptr, ptr %{role}s, i64 {k}"
            yield f"store ptr %{role}{k}, ptr %{role}{k}.at"
    for argument, result in signature.donated:
        pair = f"ptr %result{result}, ptr %argument{argument}"
        size = signature.flat_results[result].nbytes
        yield f"call void @llvm.memmove.p0.p0.i64({pair}, i64 {size}, i1 false)"
    buffers = f"ptr %arguments, i64 {len(groups['argument'])}, ptr %results, ptr %scratch"
    yield f"%status = call i32 @xhlo_enter({variants}, {buffers})"
    yield "ret i32 %status }"


def _bytes(data: bytes) -> str:
    digits = data.hex("\\")
    return f'[{len(data)} x i8] c"\\{digits}"' if data else "[0 x i8] zeroinitializer"
