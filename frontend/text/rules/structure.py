"""The rules of the opcodes for tuples, tokens, calls and control flow."""

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.limits import MAX_EXPANSION, MAX_NESTING, check_limit
from xhlo.frontend.opcodes import COMPOSITES
from xhlo.frontend.text.instruction_import import (
    InstructionImport,
    Value,
    arranged,
    has_shape,
    shape_of_value,
    types_in,
)
from xhlo.frontend.text.notes import read_hints
from xhlo.frontend.text.rules.table import rule
from xhlo.frontend.text.scanner import Scanner
from xhlo.frontend.text.shapes import describe_shape, leaves, map_tree


def _measure(value: Value) -> tuple[int, int]:
    """The depth of a tree, and the number of its nodes."""
    if not isinstance(value, tuple):
        return 0, 1
    depths, sizes = zip((0, 1), *map(_measure, value), strict=True)
    return 1 + max(depths), sum(sizes)


@rule("tuple")
def make_tuple(b: InstructionImport) -> Value:
    if b.shape is None:
        depth, size = _measure(tuple(b.operands))
        check_limit("the nesting of tuples", depth, MAX_NESTING)
        check_limit("the size of a tuple", size, MAX_EXPANSION)
    return tuple(b.operands)


def item_of(b: InstructionImport, value: Value, index: int) -> Value:
    if not (isinstance(value, tuple) and 0 <= index < len(value)):
        b.fail(f"{describe_shape(shape_of_value(value))} has no element {index}")
    return value[index]


@rule("get-tuple-element")
def get_tuple_element(b: InstructionImport) -> Value:
    return item_of(b, b.values(1)[0], b.attribute("index", Scanner.integer))


def _require_alike(b: InstructionImport, what: str, first: Value, second: Value) -> None:
    if not has_shape(first, shape_of_value(second)):
        one, other = (describe_shape(shape_of_value(value)) for value in (first, second))
        b.fail(f"{what} differ: {one} and {other}")


@rule("tuple-select")
def tuple_select(b: InstructionImport) -> Value:
    pred, on_true, on_false = b.values(3)
    _require_alike(b, "the operands' shapes", on_true, on_false)

    def select(first: SSAValue, second: SSAValue) -> SSAValue:
        types = [tensor(shape_of(b.array(first)), element_of(b.array(pred)))]
        (mask,) = b.emit(hlo.BroadcastOp, b.array(pred), types=types)
        return b.emit(hlo.SelectOp, mask, first, second)[0]

    return arranged(map(select, leaves(on_true), leaves(on_false)), on_true)


@rule("copy")
def copy(b: InstructionImport) -> Value:
    def copied(leaf: SSAValue) -> SSAValue:
        is_array = leaf.type.name == "tensor"
        return b.emit(hlo.CopyOp, leaf, types=[leaf.type])[0] if is_array else leaf

    return map_tree(copied, *b.values(1))


@rule("domain")
def domain(b: InstructionImport) -> Value:
    return b.values(1)[0]


@rule("add-dependency")
def add_dependency(b: InstructionImport) -> Value:
    """Ops with effects keep their order anyway, and no other order can be seen."""
    return b.values(2)[0]


@rule("after-all")
def after_all(b: InstructionImport) -> Value:
    return b.emit(hlo.AfterAllOp, *leaves(tuple(b.operands)))[0]


@rule("opt-barrier")
def opt_barrier(b: InstructionImport) -> Value:
    (operand,) = b.values(1)
    return arranged(b.emit(hlo.OptBarrierOp, *leaves(operand)), operand)


@rule("call")
def call(b: InstructionImport) -> Value:
    computation = b.computation("to_apply")
    b.check_arguments(computation, b.operands)
    hints = read_hints(b.importer.scanner, b.instruction.attributes.get("frontend_attributes"))
    if kind := COMPOSITES.get(hints.get("composite.name", "")):
        return b.result(kind, *b.arrays())
    callee, shape = b.importer.function(computation)
    results = b.emit(hlo.CallOp, *leaves(tuple(b.operands)), types=types_in(shape), callee=callee)
    return arranged(results, shape)


@rule("fusion")
def fusion(b: InstructionImport) -> Value:
    kinds = {"kLoop": "given", "kInput": "given", "kOutput": "given", "kCustom": "custom"}
    if (kind := b.attribute("kind", Scanner.name)) not in kinds:
        b.fail(f"kind must be one of {', '.join(kinds)}")
    computation = b.computation("calls")
    b.check_arguments(computation, b.operands)
    body, root = b.region(computation)
    operands, types = leaves(tuple(b.operands)), [value.type for value in leaves(root)]
    results = b.emit(hlo.FusionOp, *operands, types=types, regions=[body], kind=kinds[kind])
    return arranged(results, root)


@rule("while")
def loop(b: InstructionImport) -> Value:
    (state,), computations = b.values(1), [b.computation(name) for name in ("condition", "body")]
    for computation in computations:
        b.check_arguments(computation, [state])
    (condition, verdict), (body, root) = map(b.region, computations)
    b.array(verdict)
    _require_alike(b, "the body's parameter and result", state, root)
    types = [value.type for value in leaves(state)]
    results = b.emit(hlo.WhileOp, *leaves(state), types=types, regions=[condition, body])
    return arranged(results, state)


@rule("conditional")
def conditional(b: InstructionImport) -> Value:
    if "branch_computations" in b.instruction.called:
        computations = b.computations("branch_computations")
    else:
        computations = b.computation("true_computation"), b.computation("false_computation")
    selector, *arguments = b.values(1 + len(computations))
    branches = [
        b.region(c, [argument]) for c, argument in zip(computations, arguments, strict=True)
    ]
    regions, roots = [region for region, _ in branches], [root for _, root in branches]
    for root in roots:
        _require_alike(b, "the branches' results", roots[0], root)
    types = [value.type for value in leaves(roots[0])]
    results = b.emit(hlo.ConditionalOp, b.array(selector), types=types, regions=regions)
    return arranged(results, roots[0])
