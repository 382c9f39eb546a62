"""What NVVM's intrinsics and libdevice's functions do, as LLVM IR that calls the simulator.

A rule takes the groups of its pattern and gives the body of a function. The parameters are `%a0`,
`%a1` and so on, and the result is `%result`. Inline PTX is named by its opcode, its arity
and the type of its first operand.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import TypeAlias

from xhlo.runtime.cuda.abi import DYNAMIC_SHARED, POLL_MARK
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
    rf"{_NVVM}(wgmma\.\w+\.sync\.aligned|fence\.proxy\.async\.shared_cta)": "",
    rf"{_NVVM}rcp\.approx\.ftz\.f": "%result = fdiv float 1.0, %a0",
    rf"{_NVVM}ff2bf16x2\.rn": """
        %low = insertelement <2 x float> poison, float %a1, i32 0
        %pair = insertelement <2 x float> %low, float %a0, i32 1
        %result = fptrunc <2 x float> %pair to <2 x bfloat>""",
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


_OPERANDS = {
    "f16": ("<8 x half>", "fpext", "<8 x float>"),
    "bf16": ("<8 x bfloat>", "fpext", "<8 x float>"),
    "tf32": ("<4 x i32>", "bitcast", "<4 x float>"),
    "s8": ("<16 x i8>", "sext", "<16 x i32>"),
    "u8": ("<16 x i8>", "zext", "<16 x i32>"),
}
"""How 16 bytes of each kind of the tensor cores' operands become numbers to multiply."""


def _widened(name: str, kind: str, pointer: str) -> Iterator[str]:
    narrow, opcode, wide = _OPERANDS[kind]
    yield f"{name}.bits = load {narrow}, ptr {pointer}, align 2"
    if kind == "tf32":
        yield f"{name}.cut = and {narrow} {name}.bits, splat (i32 -8192)"
    yield f"{name} = {opcode} {narrow} {name}.{'cut' if kind == 'tf32' else 'bits'} to {wide}"


def _exchanged(name: str, kind: str, word: int, four: str) -> Iterator[str]:
    """Four lanes in a row, from `four` on, hold half a row of A or half a column of B."""
    yield f"{name}.at = call ptr @sim.exchanged(i32 {word}, i32 {four})"
    yield from _widened(name, kind, f"{name}.at")


def _offered(words: Sequence[str]) -> Iterator[str]:
    """Also tells which of a fragment's rows this lane has, and the first of its two columns."""
    yield from (f"call void @sim.offer(i32 {k}, i32 {word})" for k, word in enumerate(words))
    yield """
        call i32 @sim.meet(i32 -1)
        %lane = call i32 @sim.lane()
        %row = lshr i32 %lane, 2
        %four = shl i32 %row, 2
        %pair = and i32 %lane, 3
        %column = shl i32 %pair, 1"""


def _sums(kind: str, starts: Sequence[str]) -> Iterator[str]:
    """Adds `%left{row}.{half}` times `%right{column}.{half}` to each sum of a lane."""
    wide = _OPERANDS[kind][2]
    scalar, f = ("float", "f") if "float" in wide else ("i32", "")
    for k, start in enumerate(starts):
        row, column, name = k // 2 % 2, k // 4 * 2 + k % 2, f"%part{k}"
        for half in range(2):
            yield f"{name}.{half} = {f}mul {wide} %left{row}.{half}, %right{column}.{half}"
        yield f"{name}.terms = {f}add {wide} {name}.0, {name}.1"
        zero = "float -0.0, " * bool(f)
        yield f"{name}.sum = call {scalar} @llvm.vector.reduce.{f}add({zero}{wide} {name}.terms)"
        yield f"{name} = {f}add {scalar} {start}, {name}.sum"
    yield from _structure(scalar, len(starts))


@_nvvm(r"mma\.m16n8k\d+\.row\.col\.(\w+)(?:\.(\w+))?")
def _multiply(lhs: str, rhs: str | None) -> Iterator[str]:
    # The variant for f16 is named after its sums.
    lhs, rhs, type = ("f16", "f16", "<2 x half>") if lhs == "f32" else (lhs, rhs or lhs, "i32")
    yield from (f"%word{k} = bitcast {type} %a{k} to i32" for k in range(6))
    yield from _offered([f"%word{k}" for k in range(6)])
    yield "%four0 = shl i32 %column, 2\n%four1 = add i32 %four0, 4"
    for k, half in product(range(2), repeat=2):
        yield from _exchanged(f"%left{k}.{half}", lhs, 2 * half + k, "%four")
        yield from _exchanged(f"%right{k}.{half}", rhs, 4 + half, f"%four{k}")
    yield from _sums(lhs, [f"%a{k}" for k in range(6, 10)])


@_rule(r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k\d+\.\w+\.(\w+)\.(\w+)\.(\d+)\.(\w+)")
def _multiply_as_group(columns: str, lhs: str, rhs: str, arity: str, type: str) -> Iterator[str]:
    """The product is complete at once, so an operand that is overwritten too soon goes unseen."""
    count, can_transpose = int(columns) // 2, lhs in ("f16", "bf16")
    rest = [f"%a{k}" for k in range(count, int(arity))]
    is_held = len(rest) > 3 + 2 * (type == "float") + 2 * can_transpose
    left, (right, adds, *flags) = rest[: 4 if is_held else 1], rest[4 if is_held else 1 :]
    flags = flags if can_transpose else ["0", "0"]

    def described(name: str, kind: str, line: str, half: int) -> Iterator[str]:
        descriptor, flag = (left[0], flags[-2]) if "left" in name else (right, flags[-1])
        where = f"i64 {descriptor}, i64 {name}.line, i64 {half}, i1 {name}.flag"
        yield f"{name}.line = zext i32 {line} to i64\n{name}.flag = trunc i32 {flag} to i1"
        yield f"call void @sim.read_described(ptr @{DYNAMIC_SHARED}, {where}, ptr %scratch)"
        yield from _widened(name, kind, "%scratch")

    yield "%scratch = alloca [16 x i8], align 16"
    yield from _offered(left if is_held else [])
    yield """
        %thread = load i32, ptr @sim.thread
        %warp = and i32 %thread, 96
        %first = lshr i32 %warp, 1
        %row0 = add i32 %first, %row
        %row1 = add i32 %row0, 8"""
    for k, half in product(range(2), repeat=2):
        name = f"%left{k}.{half}"
        held = _exchanged(name, lhs, 2 * half + k, "%four")
        yield from held if is_held else described(name, lhs, f"%row{k}", half)
    for k in range(count // 2):
        yield f"%column{k} = add i32 %column, {k // 2 * 8 + k % 2}"
        for half in range(2):
            yield from described(f"%right{k}.{half}", rhs, f"%column{k}", half)
    yield f"%adds = trunc i32 {adds} to i1"
    for k in range(count):
        yield f"%start{k} = select i1 %adds, {type} %a{k}, {type} zeroinitializer"
    yield from _sums(lhs, [f"%start{k}" for k in range(count)])


@_rule(r"wgmma\.wait_group\.sync\.aligned\.(\d+)\.(\w+)")
def _await_products(count: str, type: str) -> Iterator[str]:
    yield from (f"%part{k} = bitcast {type} %a{k} to {type}" for k in range(int(count)))
    yield from _structure(type, int(count))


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
