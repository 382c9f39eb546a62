"""The attributes that several opcodes share, and that change how an instruction is carried out."""

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.elements import BF16, F32
from xhlo.frontend.effects import place_effects
from xhlo.frontend.harmless import require_order, require_supported
from xhlo.frontend.precision import ELEMENTARY, Accuracy, Algorithm, keep_requests, plain_precisions
from xhlo.frontend.text.instruction_import import InstructionImport, Value
from xhlo.frontend.text.rules.table import Rule
from xhlo.frontend.text.scanner import Scanner, token
from xhlo.frontend.text.shapes import Leaf, map_tree

_PRODUCTS = ("dot", "ragged-dot", "convolution")
_TOLERANCE = token(r"(atol|rtol|ulps)\s*=")


def obeying_requests(rule: Rule, b: InstructionImport) -> Value:
    """Applies the rule of an opcode, with the precision and on the device that are asked for."""
    if not b.instruction.attributes and b.opcode != "recv-done":
        return rule(b)
    last = b.block.last_op
    require_supported(b.unread)
    precision = ()
    for name in b.unread & {"operand_precision", "precision_config"}:
        precision = plain_precisions(b.attribute(name, lambda s: s.listed(s.name)))
    if b.opcode == "compare" and "type" in b.instruction.attributes and b.operands:
        require_order(b.text("type").upper(), element_of(b.array(b.operands[0])))
    if "result_accuracy" in b.unread and (function := ELEMENTARY.get(b.opcode.replace("-", "_"))):
        return _function(function, b)
    algorithm = b.attribute("algorithm", Scanner.name, "") if b.opcode in _PRODUCTS else ""
    algorithm = "" if algorithm == "unset" else algorithm.lower()
    value = _product(rule, b, algorithm) if algorithm else rule(b)
    keep_requests(last, b.block, precision, algorithm)
    # Once XLA has scheduled a module, its own branches have placed the effects.
    if (sharding := _sharding(b)) and b.importer.header("is_scheduled") != "true":
        shared = place_effects(last, b.block, sharding, {}, b.importer.is_partitioned)
        return map_tree(lambda leaf: shared.get(leaf, leaf), value)
    return value


def _product(rule: Rule, b: InstructionImport, name: str) -> Value:
    if len(b.operands) < 2:
        return rule(b)
    lhs, rhs = b.tensors(b.arrays()[:2])
    declared = None if b.shape is None else b.declared_array().type
    element = lhs.element if declared is None else element_of(declared)
    lhs, rhs, sums = Algorithm.named(name, lhs.element, rhs.element).prepare(lhs, rhs)
    if declared is None:
        lhs = lhs.convert(sums)  # An undeclared result has the type of `lhs`.
    else:
        b.shape = Leaf(tensor(shape_of(declared), sums))
    b.operands[:2] = lhs.value, rhs.value
    return b.convert(b.array(rule(b)), element)


def _function(function: type[hlo.UnaryOp], b: InstructionImport) -> Value:
    """As without an accuracy, a mix of bf16 and f32 works in f32."""
    (x,) = b.tensors(b.arrays(1))
    element = x.element if b.shape is None else element_of(b.declared_array().type)
    accuracy = b.attribute("result_accuracy", _read_accuracy)
    if {x.element, element} == {BF16, F32}:
        return accuracy.apply(function, x.convert(F32)).convert(element).value
    return accuracy.apply(function, x).value


def _read_accuracy(scanner: Scanner) -> Accuracy:
    """`{mode=highest}` or `{tolerance={atol=0,rtol=0,ulps=2}}`."""

    def bound() -> tuple[str, float]:
        return scanner.read(_TOLERANCE, "atol, rtol or ulps")[1], scanner.number()

    scanner.expect("{")
    if scanner.accept("mode"):
        scanner.expect("=")
        accuracy = Accuracy(scanner.name().upper())
    else:
        scanner.expect("tolerance", "=")
        accuracy = Accuracy("TOLERANCE", **dict(scanner.listed(bound)))
    scanner.expect("}")
    return accuracy


def _sharding(b: InstructionImport) -> str:
    """A message arrives at `recv-done`, which may leave its sharding to the `recv`."""
    starts = b.instruction.operands if b.opcode == "recv-done" else ()
    spans = (each.attributes.get("sharding") for each in (b.instruction, *starts))
    return next((b.importer.scanner.text[span] for span in spans if span), "")
