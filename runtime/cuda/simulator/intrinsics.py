"""What NVVM's intrinsics and libdevice's functions do, as LLVM IR that calls the simulator.

A rule takes the groups of its pattern and gives the body of a function. The parameters are `%a0`,
`%a1` and so on, and the result is `%result`.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, TypeVar

from xhlo.runtime.cuda.abi import POLL_MARK
from xhlo.runtime.cuda.simulator.core import warps

Rule: TypeAlias = Callable[..., Iterable[str]]

AnyRule = TypeVar("AnyRule", bound=Rule)

_RULES: list[tuple[re.Pattern[str], Rule]] = []

_FLOATS = {"f": "float", "f32": "float", "d": "double", "f64": "double", "": "double"}


def body_of(name: str) -> list[str] | None:
    for pattern, lines in _RULES:
        if match := pattern.fullmatch(name):
            return list(lines(*match.groups()))
    return None


def _rule(pattern: str) -> Callable[[AnyRule], AnyRule]:
    def add(rule: AnyRule) -> AnyRule:
        _RULES.append((re.compile(pattern), rule))
        return rule

    return add


def _nvvm(pattern: str) -> Callable[[AnyRule], AnyRule]:
    return _rule(rf"llvm\.nvvm\.{pattern}")


_FIXED = {
    r"read\.ptx\.sreg\.laneid": "%result = call i32 @sim.lane()",
    r"read\.ptx\.sreg\.warpsize": "%result = add i32 32, 0",
    r"barrier\.cta\.sync\.aligned\.all": "call void @sim.barrier()",
    r"bar\.warp\.sync": "call void @sim.warp_barrier(i32 %a0)",
    r"membar\.\w+": "",
    r"cp\.async\.commit\.group": f"call void @sim.settle(i64 1, i64 {sys.maxsize})",
    r"cp\.async\.wait\.all": "call void @sim.settle(i64 1, i64 0)",
}
for _pattern, _line in _FIXED.items():
    _nvvm(_pattern)(lambda line=_line: [line])


@_rule(re.escape(POLL_MARK))
def _poll() -> Iterator[str]:
    yield "%flag = load volatile i1, ptr @sim.is_cancelled"
    yield "br i1 %flag, label %stop, label %go_on"
    yield "stop: call void @sim.end(i64 0)"
    yield "unreachable"
    yield "go_on:"


@_nvvm(r"read\.ptx\.sreg\.(ntid|nctaid)\.([xyz])")
def _size(register: str, axis: str) -> Iterator[str]:
    yield f"%size = {_load_size(register, axis)}"
    yield "%result = trunc i64 %size to i32"


def _load_size(register: str, axis: str) -> str:
    return f"load i64, ptr getelementptr (i64, ptr @sim.{register}, i64 {'xyz'.index(axis)})"


@_nvvm(r"read\.ptx\.sreg\.(tid|ctaid)\.([xyz])")
def _position(register: str, axis: str) -> Iterator[str]:
    yield f"%from.x = load i64, ptr @sim.{'thread' if register == 'tid' else 'block'}"
    for each, following in ("xy", "yz", "z_")[: "xyz".index(axis) + 1]:
        yield f"%size.{each} = {_load_size(f'n{register}', each)}"
        yield f"%from.{following} = udiv i64 %from.{each}, %size.{each}"
    yield f"%position = urem i64 %from.{axis}, %size.{axis}"
    yield "%result = trunc i64 %position to i32"


@_nvvm(r"shfl\.sync\.(up|down|bfly|idx)\.(i32|f32)")
def _shuffle(mode: str, suffix: str) -> Iterator[str]:
    type = _FLOATS.get(suffix, suffix)
    operands = f"i64 {warps.Shuffle[mode.upper()]}, i32 %a0, i32 %bits, i32 %a2, i32 %a3"
    yield f"%bits = bitcast {type} %a1 to i32"
    yield f"%slot = call ptr @sim.shuffle({operands})"
    yield f"%result = load {type}, ptr %slot"


def _gather(word: str, mask: str, absent: int) -> str:
    """`%words` holds each lane's `word`."""
    return f"""
        call void @sim.offer(i32 0, i32 {word})
        %present = call i32 @sim.meet(i32 {mask})
        %is_present = bitcast i32 %present to <32 x i1>
        %slots = call ptr @sim.exchanged(i32 0, i32 0)
        %all = load <32 x i32>, ptr %slots, align 4
        %words = select <32 x i1> %is_present, <32 x i32> %all, <32 x i32> splat (i32 {absent})"""


@_nvvm(r"vote\.(all|any|ballot)\.sync")
def _vote(mode: str) -> Iterator[str]:
    yield "%vote = zext i1 %a1 to i32"
    yield _gather("%vote", "%a0", absent=0)
    yield "%votes = trunc <32 x i32> %words to <32 x i1>"
    yield "%ballot = bitcast <32 x i1> %votes to i32"
    test = {"all": "icmp eq i32 %ballot, %present", "any": "icmp ne i32 %ballot, 0"}
    yield f"%result = {test.get(mode, 'add i32 %ballot, 0')}"


@_nvvm(r"redux\.sync\.(add|and|or|xor|min|max|umin|umax)")
def _reduce(opcode: str) -> Iterator[str]:
    identity = {"and": -1, "umin": -1, "min": 2**31 - 1, "max": -(2**31)}.get(opcode, 0)
    opcode = {"min": "smin", "max": "smax"}.get(opcode, opcode)
    yield _gather("%a0", "%a1", absent=identity)
    yield f"%result = call i32 @llvm.vector.reduce.{opcode}.v32i32(<32 x i32> %words)"


def _structure(type: str, count: int) -> Iterator[str]:
    """`%result` holds `%part0`, `%part1` and so on."""
    structure, before = f"{{{', '.join([type] * count)}}}", "poison"
    for k in range(count):
        name = "%result" if k == count - 1 else f"%parts{k}"
        yield f"{name} = insertvalue {structure} {before}, {type} %part{k}, {k}"
        before = name


@_nvvm(r"mma\.m16n8k16\.row\.col\.(f32\.f32|bf16)")
def _multiply(kind: str) -> Iterator[str]:
    is_bf16 = kind == "bf16"
    for k in range(6):
        yield f"%word{k} = bitcast {'i32' if is_bf16 else '<2 x half>'} %a{k} to i32"
        yield f"call void @sim.offer(i32 {k}, i32 %word{k})"
    yield "call i32 @sim.meet(i32 -1)"
    for k in range(4):
        yield f"%part{k} = call float @sim.multiply(i32 {k}, float %a{6 + k}, i1 {int(is_bf16)})"
    yield from _structure("float", 4)


@_nvvm(r"ldmatrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.b16\.p[03]")
def _load_matrices(count: str, transposed: str | None) -> Iterator[str]:
    yield f"call void @sim.offer_row(ptr %a0, i32 {8 * int(count)})"
    for k in range(int(count)):
        yield f"%part{k} = call i32 @sim.take_pair(i32 {k}, i1 {int(bool(transposed))})"
    yield from ["%result = add i32 %part0, 0"] if count == "1" else _structure("i32", int(count))


@_nvvm(r"cp\.async\.c[ag]\.shared\.global\.(4|8|16)(\.s)?")
def _copy_later(size: str, is_partial: str | None) -> Iterator[str]:
    yield f"%valid = zext i32 {'%a2' if is_partial else size} to i64"
    yield f"call void @sim.copy(ptr %a0, ptr %a1, i64 {size}, i64 %valid)"


@_nvvm(r"cp\.async\.wait\.group")
def _wait_for_copies() -> Iterator[str]:
    yield "%open = zext i32 %a0 to i64"
    yield "call void @sim.settle(i64 0, i64 %open)"


@_rule(r"llvm\.mem(?:cpy|move)(?:\.inline)?\.p\d\.p\d\.i64")
def _copy() -> Iterator[str]:
    yield "%data = call ptr @sim.load(ptr %a1, i64 %a2, i64 1, i64 0)"
    yield "call void @sim.store(ptr %a0, i64 %a2, i64 1, i64 0, ptr %data)"


@_rule(r"llvm\.memset(?:\.inline)?\.p\d\.i64")
def _fill() -> Iterator[str]:
    yield "call void @sim.fill(ptr %a0, i8 %a1, i64 %a2)"


@_rule(r"llvm\.(?:prefetch|nvvm\.prefetch\.[\w.]+?)(?:\.p\d)?")
def _hint() -> list[str]:
    return []


@_nvvm(r"(ex2|lg2|sin|cos|tanh|sqrt)\.(?:approx|rn)(?:\.ftz)?\.(f|f32|d|f64)")
def _hardware_function(name: str, suffix: str) -> Iterator[str]:
    type, name = _FLOATS[suffix], {"ex2": "exp2", "lg2": "log2"}.get(name, name)
    yield f"%result = call {type} @llvm.{name}({type} %a0)"


@_nvvm(r"(rcp|div)\.(?:approx|full|rn)(?:\.ftz)?(?:\.f)?")
def _quotient(name: str) -> Iterator[str]:
    yield f"%result = fdiv float {'1.0, %a0' if name == 'rcp' else '%a0, %a1'}"


@_rule(r"__nv_rsqrt(f?)")
@_nvvm(r"rsqrt\.approx(?:\.ftz)?\.([fd])")
def _reciprocal_root(suffix: str) -> Iterator[str]:
    type = _FLOATS[suffix]
    yield f"%root = call {type} @llvm.sqrt({type} %a0)"
    yield f"%result = fdiv {type} 1.0, %root"
