"""Rules for the ops of the tensor cores: `ldmatrix` and `mma.sync`."""

from xhlo.dialects import loop
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import BF16
from xhlo.lowering.llvm.text import Value, Values, integer
from xhlo.lowering.llvm.translator import Rules, Translator

RULES = Rules()


def _address(op: loop.IndexingOp, operand: int, t: Translator, shift: int = 0) -> Value:
    return t.address(op.inputs[operand], op.index[operand] + shift)


def _four(scalar: str, intrinsic: str, arguments: Values, t: Translator) -> Values:
    return t.code.call_for([Value(scalar, "")] * 4, f"llvm.nvvm.{intrinsic}", arguments)


@RULES.of(loop.LoadMatricesOp)
def load_matrices(op: loop.LoadMatricesOp, t: Translator) -> None:
    row = t.code.cast("addrspacecast", _address(op, 0, t), "ptr addrspace(3)")
    name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * op.transposed}.b16.p3"
    for k, pair in enumerate(_four("i32", name, [row], t)):
        t.code.store(pair, _address(op, 1, t, 2 * k), 4)


@RULES.of(loop.MmaOp)
def mma(op: loop.MmaOp, t: Translator) -> None:
    """Accumulators move in pairs, as skeletons read them, so that LLVM keeps them in registers."""
    code = t.code
    is_bf16 = element_of(op.lhs) is BF16
    name, scalar, count = ("bf16", "i32", 0) if is_bf16 else ("f32.f32", "half", 2)
    operands = [
        code.cast("bitcast", code.load("i32", _address(op, side, t, k), 4), scalar, count)
        for side, size in enumerate((8, 4))
        for k in range(0, size, 2)
    ]
    places = {k: _address(op, 2, t, k) for k in (0, 2)}
    pairs = [code.load("float", place, 4, 2) for place in places.values()]
    sums = [code.lane(pair, integer(k)) for pair in pairs for k in range(2)]
    sums = _four("float", f"mma.m16n8k16.row.col.{name}", [*operands, *sums], t)
    for k, place in places.items():
        code.store(code.vector(sums[k : k + 2]), place, 4)
