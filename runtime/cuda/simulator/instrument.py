"""Rewrites the text of a device module into one for the CPU that reports to the simulator.

    %x = load float, ptr addrspace(3) @tile, align 4

becomes

    store i64 17, ptr @sim.line
    %real.17 = call ptr @sim.load(ptr inttoptr (i64 0x18000000000 to ptr), i64 4, i64 4, i64 3)
    %x = load float, ptr %real.17, align 1

Arithmetic and control flow stay as they are. The text must be as LLVM prints it.
"""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from xhlo.errors import UnsupportedError
from xhlo.runtime.cuda.simulator import intrinsics
from xhlo.runtime.cuda.simulator.core.accesses import GLOBAL, LOCAL, POISON, SHARED, pointer_to

_NAME = r'(?:[-\w$.]+|"[^"]*")'
_TYPE = r"(?P<type>[<\[](?:\d+ x \[?)+\w+[>\]]*|ptr(?: addrspace\(\d\))?|\w+)"
_PARENTHESES = r"\((?:[^()]|" * 4 + r"\(\)" + r")*\)" * 4
"""Balanced, up to the depth of a constant expression that casts and offsets a variable."""
_VALUE = rf"(?:[%@]?{_NAME}|[\w ]+{_PARENTHESES})"
_POINTER = rf"ptr(?: addrspace\((?P<space>\d)\))? (?P<pointer>{_VALUE})"
_ORDER = r'(?: syncscope\("\w*"\))?(?: (?:unordered|monotonic|acquire|release|acq_rel|seq_cst))*'
_END = rf"{_ORDER}, align (?P<alignment>\d+).*"
_RESULT = rf"  (?P<result>%{_NAME}) = "
_MAY_RACE = r"(?P<may_race>(?:atomic |volatile )*)"

_LOAD = re.compile(rf"{_RESULT}load {_MAY_RACE}{_TYPE}, {_POINTER}{_END}")
_STORE = re.compile(rf"  store {_MAY_RACE}{_TYPE} (?P<value>.+?), {_POINTER}{_END}")
_ATOMIC = re.compile(
    rf"{_RESULT}(?P<opcode>atomicrmw (?:volatile )?\w+|cmpxchg(?: weak)?(?: volatile)?) "
    rf"{_POINTER}, (?P<operands>{_TYPE} .+?){_END}"
)
_ALLOCA = re.compile(rf"{_RESULT}alloca {_TYPE}, align (?P<alignment>\d+)(?:, addrspace\(5\))?")
_BRANCH = re.compile(r"  br (i1 [^,]+),")
_OPCODE = re.compile(rf"  (?:%{_NAME} = )?(?:tail )?(\w+)")
_VARIABLE = re.compile(
    rf"@(?P<name>{_NAME}) = [\w ]*?(?:addrspace\((?P<space>\d)\) )?(?:externally_initialized )?"
    rf"(?P<kind>global|constant) {_TYPE}(?P<value>.*?)(?:, align (?P<alignment>\d+))?"
)
_FUNCTION = re.compile(rf"\w+ (?P<before>.*?)@(?P<name>{_NAME})(?P<parameters>{_PARENTHESES}).*")
_RETURNED = re.compile(r"(\{.*\}|<.*>|\w+) $")
_PARAMETER = re.compile(r"(?:[^,(]|\([^()]*\))+")
_INLINE = re.compile(r'call (\{.*\}) asm sideeffect "(wgmma[\w.]+)[^"]*", "[^"]*"\((.*)\)')
_SYMBOL = re.compile(rf"@({_NAME})")
_GPU_ONLY = re.compile(r' addrspace\(\d\)| syncscope\("\w*"\)| ptx_(?:kernel|device)\b| #\d+')

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}


class Variable(NamedTuple):
    """Memory that the module itself declares."""

    name: str
    space: int
    size: int
    """0 for the shared memory whose size a launch gives."""
    alignment: int
    is_writable: bool = True


def variable_symbol(region: int) -> str:
    return f"variable.{region}"


def kernel_symbol(name: str) -> str:
    return f"start.{name}"


def _size_of(type: str) -> int:
    *counts, scalar = re.findall(r"\w+", _GPU_ONLY.sub("", type).replace(" x ", " "))
    bits = _FLOAT_BITS.get(scalar) or int(scalar[1:])
    return math.prod(map(int, counts)) * ((bits + 7) // 8)


def _match(pattern: re.Pattern[str], line: str) -> re.Match[str]:
    if match := pattern.fullmatch(line):
        return match
    raise UnsupportedError(f"cuda-sim cannot simulate `{line.strip()}`")


def _access(match: re.Match[str]) -> str:
    """The first arguments of the functions of core/accesses.py."""
    numbers = _size_of(match["type"]), match["alignment"], match["space"] or 0
    return ", ".join([f"ptr {match['pointer']}", *(f"i64 {number}" for number in numbers)])


def _racing(match: re.Match[str], real: str, writes: bool) -> Iterator[str]:
    yield "call void @sim.give_way()"
    yield f"{real} = call ptr @sim.atomic({_access(match)}, i1 {int(writes)})"


def _load(match: re.Match[str], real: str) -> Iterator[str]:
    if match["may_race"]:
        yield from _racing(match, real, writes=False)
    else:
        yield f"{real} = call ptr @sim.load({_access(match)})"
    yield f"{match['result']} = load {match['type']}, ptr {real}, align 1"


def _store(match: re.Match[str], real: str) -> Iterator[str]:
    if match["may_race"]:
        yield from _racing(match, real, writes=True)
        yield f"store {match['type']} {match['value']}, ptr {real}, align 1"
    else:
        yield f"store {match['type']} {match['value']}, ptr @sim.staged, align 1"
        yield f"call void @sim.store({_access(match)}, ptr @sim.staged)"


def _update(match: re.Match[str], real: str) -> Iterator[str]:
    orders = "monotonic monotonic" if match["opcode"].startswith("cmpxchg") else "monotonic"
    yield from _racing(match, real, writes=True)
    yield f"{match['result']} = {match['opcode']} ptr {real}, {match['operands']} {orders}"


def _as_call(declared: dict[str, str], inline: re.Match[str]) -> str:
    """Inline PTX as the call of a function, whose declaration is added to `declared`."""
    result, opcode, arguments = inline.groups()
    types = [argument.split()[0] for argument in arguments.split(", ")]
    name = f"{opcode}.{len(types)}.{types[0]}"
    declared[name] = f"declare {result} @{name}({', '.join(types)})"
    return f"call {result} @{name}({arguments})"


_ACCESSES = {
    "load": (_LOAD, _load),
    "store": (_STORE, _store),
    "atomicrmw": (_ATOMIC, _update),
    "cmpxchg": (_ATOMIC, _update),
}


class Instrumented:
    """A device module, rewritten as `ir`."""

    def __init__(self, source: str) -> None:
        lines = source.split("\n")
        self.variables: list[Variable] = []
        """The regions from 1 on. One that has an initial value is exported as `variable_symbol`."""
        self.parameters: dict[str, list[str]] = {}
        """The declarations of each kernel's parameters. It is exported as `kernel_symbol`."""
        self.symbols: dict[str, str] = {}
        """What stands for each of the module's own."""
        self._is_in_kernel = False

        declared = dict[str, str]()
        lines = [_INLINE.sub(partial(_as_call, declared), line) for line in lines]
        definitions = [part for line in lines for part in self._define(line)]
        written = (part for line in declared.values() for part in self._define(line))
        definitions += (_SYMBOL.sub(self._renamed, part) for part in written)
        code = [part for number, line in enumerate(lines) for part in self._code(number, line)]
        text = _SYMBOL.sub(self._renamed, "\n".join(code))
        text = _GPU_ONLY.sub("", text).replace("addrspacecast", "bitcast")
        self.ir = "\n".join([*definitions, text])

    def _renamed(self, symbol: re.Match[str]) -> str:
        return self.symbols.get(symbol[1], symbol[0])

    def _add(self, variable: Variable) -> str:
        self.variables.append(variable)
        return f"inttoptr (i64 {pointer_to(len(self.variables))} to ptr)"

    def _define(self, line: str) -> Iterator[str]:
        if line.startswith("@"):
            yield from self._variable(_match(_VARIABLE, line))
        elif line.startswith(("define", "declare")):
            match = _match(_FUNCTION, line)
            name = match["name"].strip('"')
            parameters = _PARAMETER.findall(match["parameters"][1:-1])
            if line.startswith("declare"):
                yield from self._declared(name, match["before"], parameters)
                return
            # A kernel may be named like a function of libm.
            self.symbols[match["name"]] = f'@"device.{name}"'
            if "ptx_kernel" in match["before"]:
                yield from self._start(name, parameters)

    def _variable(self, match: re.Match[str]) -> Iterator[str]:
        space, size = int(match["space"] or GLOBAL), _size_of(match["type"])
        alignment, is_writable = int(match["alignment"] or 1), match["kind"] == "global"
        variable = Variable(f"@{match['name']}", space, size, alignment, is_writable)
        self.symbols[match["name"]] = self._add(variable)
        if space != SHARED:
            symbol = variable_symbol(len(self.variables))
            yield f"@{symbol} = global {match['type']}{match['value']}, align {alignment}"

    def _declared(self, name: str, before: str, parameters: list[str]) -> Iterator[str]:
        result = next(_RETURNED.finditer(before))[1]
        types = [_match(re.compile(rf" ?{_TYPE}.*"), each)["type"] for each in parameters]
        listed = _GPU_ONLY.sub("", ", ".join(f"{type} %a{k}" for k, type in enumerate(types)))
        if (body := intrinsics.body_of(name)) is not None:
            self.symbols[name] = f"@simulated.{name}"
            yield f"define internal {result} {self.symbols[name]}({listed}) {{"
            yield from body
            yield "ret void\n}" if result == "void" else f"ret {result} %result\n}}"
        elif name.startswith("__nv_"):
            self.symbols[name] = f"@{name.removeprefix('__nv_')}"
            yield f"declare {result} {self.symbols[name]}({listed})"
        elif not name.startswith("llvm.") or name.startswith("llvm.nvvm.") or "ptr" in listed:
            raise UnsupportedError(f"cuda-sim does not know the function {name}")

    def _start(self, name: str, parameters: list[str]) -> Iterator[str]:
        self.parameters[name] = [parameter.strip() for parameter in parameters]
        types = [parameter.split()[0] for parameter in parameters]
        yield f'define void @"{kernel_symbol(name)}"(ptr %arguments) {{'
        for k, type in enumerate(types):
            yield f"%slot{k} = getelementptr i64, ptr %arguments, i64 {k}"
            yield f"%a{k} = load {type}, ptr %slot{k}"
        listed = ", ".join(f"{type} %a{k}" for k, type in enumerate(types))
        yield f'call void @"device.{name}"({listed})\nret void\n}}'

    def _code(self, number: int, line: str) -> Iterator[str]:
        if line.startswith(("@", "declare", "attributes", "target", "source_filename")):
            return
        opcode = match[1] if (match := _OPCODE.match(line)) else ""
        if line.startswith("define"):
            self._is_in_kernel = "ptx_kernel" in line
        # A device function's lines would not tell how far the kernel has come.
        branch = _BRANCH.match(line) if self._is_in_kernel else None
        if opcode in _ACCESSES or opcode == "call" or branch:
            yield f"store i64 {number}, ptr @sim.line"
        if branch:
            yield f"call void @sim.branch({branch[1]})"
        if opcode in _ACCESSES:
            pattern, rewrite = _ACCESSES[opcode]
            yield from rewrite(_match(pattern, line), f"%real.{number}")
        elif opcode == "alloca":
            yield from self._local(_match(_ALLOCA, line))
        elif opcode == "call" and " asm " in line:
            raise UnsupportedError(f"cuda-sim cannot simulate inline PTX: `{line.strip()}`")
        else:
            yield line

    def _local(self, match: re.Match[str]) -> Iterator[str]:
        size = _size_of(match["type"])
        pointer = self._add(Variable(match["result"], LOCAL, size, int(match["alignment"])))
        yield f"{match['result']} = bitcast ptr {pointer} to ptr"
        yield f"call void @sim.fill(ptr {pointer}, i8 {POISON}, i64 {size})"
