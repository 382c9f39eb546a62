"""What NVVM's intrinsics and libdevice's functions do, as LLVM IR that calls the simulator.

A rule takes the groups of its pattern and gives the body of a function. The parameters are `%a0`,
`%a1` and so on, and the result is `%result`.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from xhlo.runtime.cuda.abi import POLL_MARK
from xhlo.runtime.cuda.simulator.core import warps

Rule: TypeAlias = Callable[..., Iterable[str]]

_NVVM = r"llvm\.nvvm\."

_FIXED = {
    rf"{_NVVM}read\.ptx\.sreg\.tid\.x": "%result = load i32, ptr @sim.thread",
    rf"{_NVVM}read\.ptx\.sreg\.ctaid\.x": "%result = load i32, ptr @sim.block",
    rf"{_NVVM}read\.ptx\.sreg\.ntid\.x": "%result = load i32, ptr @sim.thread_count",
    rf"{_NVVM}read\.ptx\.sreg\.nctaid\.x": "%result = load i32, ptr @sim.block_count",
    rf"{_NVVM}read\.ptx\.sreg\.laneid": "%result = call i32 @sim.lane()",
    rf"{_NVVM}barrier\.cta\.sync\.aligned\.all": "call void @sim.barrier()",
    rf"{_NVVM}bar\.warp\.sync": "call void @sim.warp_barrier(i32 %a0)",
    rf"{_NVVM}cp\.async\.commit\.group": f"call void @sim.settle(i64 1, i64 {sys.maxsize})",
    rf"{_NVVM}cp\.async\.wait\.all": "call void @sim.settle(i64 1, i64 0)",
    rf"{_NVVM}cp\.async\.wait\.group": """
        %open = zext i32 %a0 to i64
        call void @sim.settle(i64 0, i64 %open)""",
    r"llvm\.mem(cpy|move)(\.inline)?\.p\d\.p\d\.i64": """
        %data = call ptr @sim.load(ptr %a1, i64 %a2, i64 1, i64 0)
        call void @sim.store(ptr %a0, i64 %a2, i64 1, i64 0, ptr %data)""",
    r"llvm\.memset(\.inline)?\.p\d\.i64": "call void @sim.fill(ptr %a0, i8 %a1, i64 %a2)",
    r"llvm\.prefetch(\.p\d)?": "",
    re.escape(POLL_MARK): """
        %flag = load volatile i1, ptr @sim.is_cancelled
        br i1 %flag, label %stop, label %go_on
        stop: call void @sim.end(ptr null)
        unreachable
        go_on:""",
}
"""The bodies that do not depend on the name."""

_RULES: dict[str, Rule] = {}


def body_of(name: str) -> list[str] | None:
    for pattern, rule in (_FIXED | _RULES).items():
        if match := re.fullmatch(pattern, name):
            return [rule] if isinstance(rule, str) else list(rule(*match.groups()))
    return None


def _rule(pattern: str) -> Callable[[Rule], Rule]:
    return lambda rule: _RULES.setdefault(pattern, rule)


def _nvvm(pattern: str) -> Callable[[Rule], Rule]:
    return _rule(_NVVM + pattern)


@_nvvm(r"shfl\.sync\.(up|down|bfly|idx)\.(i32|f32)")
def _shuffle(mode: str, suffix: str) -> Iterator[str]:
    type = "float" if suffix == "f32" else "i32"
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


@_rule(r"__nv_rsqrt(f?)")
def _reciprocal_root(suffix: str) -> Iterator[str]:
    type = "float" if suffix else "double"
    yield f"%root = call {type} @llvm.sqrt({type} %a0)"
    yield f"%result = fdiv {type} 1.0, %root"
