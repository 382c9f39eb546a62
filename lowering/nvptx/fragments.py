"""Rules for the ops of the tensor cores: `ldmatrix`, `mma.sync` and `wgmma`."""

from collections.abc import Iterable

from xdsl.ir import SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.elements import F16, F32
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.storage import stored_type
from xhlo.lowering.llvm.text import Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator

RULES = Rules()

_REGISTER_CLASSES = {"float": "f", "i32": "r", "i64": "l"}


def _words(buffer: SSAValue, start: Expr, count: int, t: Translator) -> list[Value]:
    """The addresses of a fragment's 32-bit words."""
    return [t.address(buffer, start + 4 * k // element_of(buffer).size) for k in range(count)]


def _load_words(buffer: SSAValue, start: Expr, count: int, t: Translator) -> list[Value]:
    return [t.code.load("i32", word, 4) for word in _words(buffer, start, count, t)]


def _load_sums(buffer: SSAValue, start: Expr, count: int, t: Translator) -> list[Value]:
    """They move in pairs, as skeletons read them, so that LLVM keeps them in registers."""
    type = stored_type(element_of(buffer))
    pairs = [t.code.load(type, word, 4, 2) for word in _words(buffer, start, count, t)[::2]]
    return [t.code.lane(pair, integer(k)) for pair in pairs for k in range(2)]


def _store_sums(sums: Values, buffer: SSAValue, start: Expr, t: Translator) -> None:
    for k in range(0, len(sums), 2):
        t.code.store(t.code.vector(sums[k : k + 2]), t.address(buffer, start + k), 4)


def _shared(buffer: SSAValue, start: Expr, t: Translator) -> Value:
    return t.code.cast("addrspacecast", t.address(buffer, start), "ptr addrspace(3)")


def _spelled(buffer: SSAValue) -> str:
    return "tf32" if element_of(buffer) is F32 else element_of(buffer).name


@RULES.of(loop.LoadMatricesOp)
def load_matrices(op: loop.LoadMatricesOp, t: Translator) -> None:
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' * op.transposed}.b16.p3"
    words = t.code.call_for([Value("i32", "")] * 4, name, [_shared(op.source, op.index[0], t)])
    for word, place in zip(words, _words(op.fragment, op.index[1], 4, t), strict=True):
        t.code.store(word, place, 4)


@RULES.of(loop.MmaOp)
def mma(op: loop.MmaOp, t: Translator) -> None:
    (i, j, k), element = op.index, element_of(op.lhs)
    operands = _load_words(op.lhs, i, 4, t) + _load_words(op.rhs, j, 2, t)
    types = ".".join(dict.fromkeys(map(_spelled, (op.lhs, op.rhs))))
    if element is F16:
        types, operands = "f32.f32", [t.code.cast("bitcast", x, "half", 2) for x in operands]
    name = f"llvm.nvvm.mma.m16n8k{loop.STEP_BYTES // element.size}.row.col.{types}"
    sums = _load_sums(op.sums, k, 4, t)
    _store_sums(t.code.call_for(sums, name, [*operands, *sums]), op.sums, k, t)


@RULES.of(loop.ProductsOp)
def products(op: loop.ProductsOp, t: Translator) -> None:
    _require_hopper(op, t)
    t.code.call("void", 0, "llvm.nvvm.wgmma.fence.sync.aligned", [])
    t.run(op.body)
    t.code.call("void", 0, "llvm.nvvm.wgmma.commit_group.sync.aligned", [])


@RULES.of(loop.GroupMmaOp)
def group_mma(op: loop.GroupMmaOp, t: Translator) -> None:
    (i, j, k), element, count = op.index, element_of(op.lhs), op.columns // 2
    is_held, total = op.lhs_is_fragment, element_of(op.sums)
    lhs = _load_words(op.lhs, i, 4, t) if is_held else [_descriptor(op.lhs, i, op.lhs_stride, t)]
    # Floats also take the sign of each operand, and 16-bit ones whether each is transposed.
    transposed = [op.lhs_stride != 0, op.rhs_stride != 0][is_held:]
    flags = [op.adds, *[True, True] * (total is F32), *transposed * (element.size == 2)]
    operands = [_descriptor(op.rhs, j, op.rhs_stride, t), *(integer(x, "i32") for x in flags)]
    names = [f"${n}" for n in range(2 * count, 2 * count + len(lhs) + len(operands))]
    shape = f"m64n{op.columns}k{loop.STEP_BYTES // element.size}"
    opcode = f"wgmma.mma_async.sync.aligned.{shape}.{total}.{_spelled(op.lhs)}.{_spelled(op.rhs)}"
    left = _braced(names[:4]) if is_held else names[0]
    text = ", ".join([_braced(f"${n}" for n in range(count)), left, *names[len(lhs) :]])
    unknown = [Value(stored_type(total), "undef")] * count
    sums = _load_sums(op.sums, k, count, t) if op.adds else unknown
    _store_sums(_inline(f"{opcode} {text};", sums, [*lhs, *operands], t), op.sums, k, t)


@RULES.of(loop.AwaitProductsOp)
def await_products(op: loop.AwaitProductsOp, t: Translator) -> None:
    """The sums pass through a wait, so that LLVM moves none of their readers before it."""
    _require_hopper(op, t)
    if not op.sums:
        t.code.call("void", 0, "llvm.nvvm.wgmma.wait_group.sync.aligned", [integer(op.pending)])
    for buffer in op.sums:
        sums = _load_sums(buffer, ZERO, count_of(buffer), t)
        text = f"wgmma.wait_group.sync.aligned {op.pending};"
        _store_sums(_inline(text, sums, [], t), buffer, ZERO, t)


def _require_hopper(op: loop.ProductsOp | loop.AwaitProductsOp, t: Translator) -> None:
    if not t.unit.target.has_warp_groups:
        raise InvalidProgramError(f"{op.name} needs the architecture sm_90a", place_of(op))


def _descriptor(buffer: SSAValue, start: Expr, stride: int, t: Translator) -> Value:
    """How `wgmma` names a matrix: its address and two strides in units of 16 bytes, and a mode."""
    code, between_lines = t.code, stride * element_of(buffer).size // 16
    between_eights, swizzled = 8 * loop.SWIZZLED_BYTES // 16, 1
    address = code.cast("ptrtoint", _shared(buffer, start - start.constant, t), "i32")
    low = code.binary("lshr", address, integer(4, "i32"))
    low = code.binary("and", low, integer(0x3FFF, "i32"))
    rest = (between_lines << 16) + start.constant * element_of(buffer).size // 16
    low = code.cast("zext", code.binary("add", low, integer(rest, "i32")), "i64")
    return code.binary("or", low, integer(between_eights << 32 | swizzled << 62))


def _braced(names: Iterable[str]) -> str:
    return f"{{{', '.join(names)}}}"


def _inline(text: str, updated: Values, operands: Values, t: Translator) -> Values:
    """An instruction that LLVM lacks. `updated` count first as its results, and then as inputs."""
    constraints = [f"={_REGISTER_CLASSES[x.scalar]}" for x in updated]
    constraints += map(str, range(len(updated)))
    constraints += [_REGISTER_CLASSES[x.scalar] if "%" in x.name else "n" for x in operands]
    assembly = f'asm sideeffect "{text}", "{",".join(constraints)},~{{memory}}"'
    return t.code.call_for(updated, Value("ptr", assembly), [*updated, *operands])
